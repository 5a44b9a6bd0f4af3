"""Synthetic fluorescence-like cells, to try the product without any data.

The patterns are loosely those of HEp-2 nuclei. They are drawn, not photographed, and say nothing
about real staining. Each specimen has its own brightness, focus, cell size and grain, so a
score on unseen specimens is lower than one on random folds, as it is with real data.
"""

import csv
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from classifier_core.arrays import Array

Random = np.random.Generator

_FIELD_WIDTH, _FIELD_HEIGHT = 480, 360
_GRID_CELL_WIDTH = 80


@dataclass(frozen=True)
class _Specimen:
    is_dim: bool
    brightness: float
    background: float
    blur: float
    radius: float
    grain: float
    contrast: float

    @classmethod
    def sample_parameters(cls, generator: Random, is_dim: bool) -> "_Specimen":
        return cls(
            is_dim=is_dim,
            brightness=generator.uniform(38, 60) if is_dim else generator.uniform(120, 210),
            background=generator.uniform(4, 12),
            blur=generator.uniform(0.5, 1.3),
            radius=generator.uniform(19, 26),
            grain=generator.uniform(0.8, 1.3),
            contrast=generator.uniform(0.55, 1.1),
        )


def _generate_smooth_noise(generator: Random, radial: Array, size: float) -> Array:
    noise = gaussian_filter(generator.standard_normal(radial.shape), size)
    return noise / noise.std()


def _render_spots(generator: Random, radial: Array, count: int, size: float) -> Array:
    points = np.zeros(radial.shape)
    indices = generator.choice(np.flatnonzero(radial < 0.8), count, replace=False)
    points.flat[indices] = generator.uniform(0.6, 1.0, count)
    return np.minimum(gaussian_filter(points, size) * 2 * np.pi * size**2, 1.1)


def _render_homogeneous(generator: Random, radial: Array, grain: float) -> Array:
    return 0.75 + 0.06 * _generate_smooth_noise(generator, radial, 2.0 * grain)


def _render_speckled(generator: Random, radial: Array, grain: float) -> Array:
    return 0.62 + 0.17 * _generate_smooth_noise(generator, radial, 1.2 * grain)


def _render_nucleolar(generator: Random, radial: Array, grain: float) -> Array:
    return 0.25 + 0.9 * _render_spots(generator, radial, int(generator.integers(2, 7)), 3.0 * grain)


def _render_centromere(generator: Random, radial: Array, grain: float) -> Array:
    return 0.2 + 1.1 * _render_spots(
        generator, radial, int(generator.integers(20, 45)), 1.0 * grain
    )


def _render_membrane(generator: Random, radial: Array, grain: float) -> Array:
    rim = np.exp(-(((radial - 0.9) / (0.13 * grain)) ** 2))
    return 0.45 + 0.45 * rim + 0.05 * _generate_smooth_noise(generator, radial, 2.0 * grain)


#: Each maps the radial distance (1 at the edge of the nucleus) to a staining intensity.
PATTERNS: dict[str, Callable[[Random, Array, float], Array]] = {
    "centromere": _render_centromere,
    "homogeneous": _render_homogeneous,
    "membrane": _render_membrane,
    "nucleolar": _render_nucleolar,
    "speckled": _render_speckled,
}


def write_example(
    folder: Path | str, seed: int = 0, specimens_per_class: int = 6, cells_per_specimen: int = 12
) -> Path:
    """Write class directories of synthetic cells, and ``labels.csv``. Every third specimen is dim.

    Returns
    -------
    Path
        The output directory, ready for ``read_dataset``.
    """
    folder, generator = Path(folder), np.random.default_rng(seed)
    rows = [("file", "label", "specimen", "intensity")]
    for index, pattern in enumerate(PATTERNS):
        for number in range(specimens_per_class):
            specimen = _Specimen.sample_parameters(generator, is_dim=number % 3 == 2)
            name = f"synthetic{index * specimens_per_class + number + 1:02}"
            for cell in range(cells_per_specimen):
                file = f"{pattern}/{name}_{cell + 1:02}.png"
                _write_noisy_image(
                    generator, _render_cell(generator, pattern, specimen), specimen, folder / file
                )
                rows.append(
                    (file, pattern, name, "intermediate" if specimen.is_dim else "positive")
                )
    _write_table(folder / "labels.csv", rows)
    return folder


def write_example_fields(
    output_directory: Path | str,
    seed: int = 0,
    specimens: int = 6,
    fields_per_specimen: int = 2,
    cells_per_field: int = 14,
) -> Path:
    """Write synthetic fields of up to 24 cells of mixed patterns, with YOLO boxes.

    Returns
    -------
    Path
        The output directory, ready for ``read_dataset``.
    """
    output_directory, generator = Path(output_directory), np.random.default_rng(seed)
    (output_directory / "labels").mkdir(parents=True, exist_ok=True)
    (output_directory / "classes.txt").write_text("\n".join(PATTERNS) + "\n")
    rows = [("file", "specimen")]
    for number in range(specimens):
        specimen = _Specimen.sample_parameters(generator, is_dim=number % 3 == 2)
        name = f"synthetic{number + 1:02}"
        for index in range(fields_per_specimen):
            stem = f"{name}_field{index + 1}"
            intensity, boxes = _render_field(generator, specimen, cells_per_field)
            _write_noisy_image(
                generator, intensity, specimen, output_directory / "images" / f"{stem}.png"
            )
            (output_directory / "labels" / f"{stem}.txt").write_text("".join(boxes))
            rows.append((f"images/{stem}.png", name))
    _write_table(output_directory / "specimens.csv", rows)
    return output_directory


def _render_cell(generator: Random, pattern: str, specimen: _Specimen) -> Array:
    """Return the intensity of one nucleus, about 0 to 1, in its bounding square."""
    radius = specimen.radius * generator.uniform(0.88, 1.12)
    aspect_ratio, angle = generator.uniform(0.72, 1.0), generator.uniform(0, np.pi)
    half = int(radius) + 5
    y, x = np.mgrid[-half:half, -half:half] + generator.uniform(-1, 2, (2, 1, 1))
    major = x * np.cos(angle) + y * np.sin(angle)
    minor = y * np.cos(angle) - x * np.sin(angle)
    radial = np.hypot(major, minor / aspect_ratio) / radius
    radial *= 1 + 0.03 * np.cos(3 * np.arctan2(minor, major) + generator.uniform(0, 2 * np.pi))
    staining = PATTERNS[pattern](generator, radial, specimen.grain)
    staining = (
        0.5
        + specimen.contrast * (staining - 0.5)
        + 0.04 * _generate_smooth_noise(generator, radial, 3)
    )
    inside = np.clip((1.04 - radial) / 0.08, 0, 1)
    return np.maximum(staining, 0) * inside * generator.uniform(0.8, 1.1)


def _render_field(
    generator: Random, specimen: _Specimen, cell_count: int
) -> tuple[Array, list[str]]:
    """Return the intensity of a field, and a YOLO line for each of its cells."""
    intensity = np.zeros((_FIELD_HEIGHT, _FIELD_WIDTH))
    columns, rows = _FIELD_WIDTH // _GRID_CELL_WIDTH, _FIELD_HEIGHT // _GRID_CELL_WIDTH
    slot_height = _FIELD_HEIGHT // rows
    boxes = []
    for slot in generator.permutation(columns * rows)[:cell_count]:
        class_index = int(generator.integers(len(PATTERNS)))
        cell = _render_cell(generator, list(PATTERNS)[class_index], specimen)
        side = len(cell)
        x = slot % columns * _GRID_CELL_WIDTH + generator.integers(_GRID_CELL_WIDTH - side + 1)
        y = slot // columns * slot_height + generator.integers(slot_height - side + 1)
        intensity[y : y + side, x : x + side] += cell
        box = np.array([x + side / 2, y + side / 2, side, side]) / (intensity.shape[::-1] * 2)
        boxes.append(f"{class_index} {' '.join(f'{fraction:.6f}' for fraction in box)}\n")
    return intensity, boxes


def _write_noisy_image(
    generator: Random, intensity: Array, specimen: _Specimen, path: Path
) -> None:
    """Apply blur, gain and shot noise to ``intensity``, and save it as a green PNG."""
    photons = gaussian_filter(intensity, specimen.blur) * specimen.brightness + specimen.background
    green = photons + generator.standard_normal(intensity.shape) * (1.5 + 0.35 * np.sqrt(photons))
    colour = np.clip(green[..., None] * (0.12, 1.0, 0.2), 0, 255)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.rint(colour).astype(np.uint8)).save(path, compress_level=1)


def _write_table(path: Path, rows: Iterable[Iterable[str]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
