"""The papers' feature extractors, beside Pillow, scikit-image and scipy."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import PIL.Image
from joblib import Parallel, delayed
from scipy import ndimage
from skimage.feature import graycomatrix, graycoprops, hog, local_binary_pattern
from skimage.filters import threshold_otsu
from skimage.morphology import disk, white_tophat

from benchmarks.harness import PEER_HEADINGS, Row, Table, choose_size, compare_times, measure_time
from benchmarks.inputs import PHOTOGRAPH_SIZE, extract_features, load_labelled_images
from classifier_core.arrays import Array, Image
from classifier_core.features.descriptors.lbp import BIN_LOOKUP
from classifier_core.features.descriptors.lpq import build_lpq_filters
from classifier_core.methods.base import Method
from classifier_core.methods.mscs.method import Mscs
from classifier_core.methods.patches.pfp_lhcinca import PfpLhcinca
from classifier_core.methods.patches.swin_lbp import SwinLbp
from classifier_core.parallel import count_cores

#: The peers are timed on fewer images, as they are slower.
IMAGE_COUNT, PEER_IMAGE_COUNT = choose_size((1000, 160), smoke=(8, 2))


def measure_extractors() -> Table:
    yield PEER_HEADINGS
    cells, scans = (
        load_labelled_images(n, IMAGE_COUNT)[0] for n in ("urine-cells", "fetal-planes")
    )
    shape = (4, *choose_size(PHOTOGRAPH_SIZE, smoke=(300, 400)), 3)
    photographs = list(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    notes = "Pillow, scikit-image's codes once, and `bincount` for each layer."
    yield _compare_extractors(SwinLbp(), _extract_peer_swin_lbp, "urine cell", cells, notes)
    notes = "Colour noise; nearly all of the time is grey conversion and resizing. Pillow."
    kind = "12-megapixel photograph"
    yield _compare_extractors(SwinLbp(), _extract_peer_swin_lbp, kind, photographs, notes)
    notes = "Pillow, scikit-image's HOG, and LPQ by scipy once for each level."
    yield _compare_extractors(PfpLhcinca(), _extract_peer_pfp, "fetal scan", scans, notes)
    notes = "Pillow, scikit-image with a decomposed disk, and scipy, with and without the stretch."
    yield _compare_extractors(Mscs(), _extract_peer_mscs, "urine cell", cells, notes)


def _compare_extractors(
    method: Method,
    extract_peer: Callable[[Image], Array],
    image_kind: str,
    images: Sequence[Image],
    notes: str,
) -> Row:
    """The peer gets the faster of processes and threads, without their start-up."""
    seconds = measure_time(lambda: extract_features(method, images), 3) / len(images)
    sample, peer_times = images[:PEER_IMAGE_COUNT], []
    for backend in ("processes", "threads"):
        with Parallel(count_cores(), prefer=backend) as parallel:
            peer_times.append(measure_time(lambda: parallel(map(delayed(extract_peer), sample)), 2))
    title = f"{method.title} features, per {image_kind}"
    return compare_times(title, seconds, min(peer_times) / len(sample), notes)


def _resize_with_pillow(image: Image, side: int) -> Array:
    grey = PIL.Image.fromarray(image).convert("L")
    return np.asarray(grey.resize((side, side), PIL.Image.Resampling.BICUBIC))


@cache
def _build_patch_index(size: int, side: int) -> tuple[Array, Array]:
    """Return each pixel's patch index and histogram weight."""
    patch, offset = np.divmod(np.arange(size), side)
    window = (1 - abs((offset + 0.5) / side - 0.5)) * (offset > 0) * (offset < side - 1)
    return (patch[:, None] * (size // side) + patch).ravel(), np.outer(window, window).ravel()


def _extract_peer_swin_lbp(image: Image) -> Array:
    codes = local_binary_pattern(_resize_with_pillow(image, 240), 8, 1).astype(np.uint8)
    bins = BIN_LOOKUP[codes.ravel()]
    grids = []
    for side in (240, 30, 40, 48, 60, 80, 120):
        patch, weights = _build_patch_index(240, side)
        votes = np.bincount(59 * patch + bins, weights, 59 * (240 // side) ** 2).reshape(-1, 59)
        grids.append(votes / np.linalg.norm(votes, axis=1, keepdims=True))
    return np.concatenate(grids, dtype=np.float32)


def _extract_peer_pfp(image: Image) -> Array:
    level = _resize_with_pillow(image, 256).astype(float)
    grids = []
    for size in (256, 128, 64, 32, 16):
        responses = (
            ndimage.correlate(level, weights.reshape(3, 3)) for weights in build_lpq_filters()
        )
        codes = np.packbits([response > 1e-9 for response in responses], 0, "little").ravel()
        patch, weights = _build_patch_index(size, 16)
        counts = np.bincount(256 * patch + codes, weights > 0, size**2).reshape(-1, 256)
        # This is faster than one call for the level, three quarters of whose blocks are unwanted.
        tiles = level.reshape(-1, 16, size // 16, 16).swapaxes(1, 2).reshape(-1, 16, 16)
        grids.append(np.hstack([counts, [hog(tile, 9, (8, 8), (2, 2)) for tile in tiles]]))
        level = level.reshape(-1, 2, size // 2, 2).mean(axis=(1, 3))
    return np.concatenate(grids, dtype=np.float32)


def _extract_peer_mscs(image: Image) -> Array:
    grey = PIL.Image.fromarray(image).convert("L")
    plain = _compute_peer_mscs_features(grey)
    low, high = grey.getextrema()
    if high in (low, 255):
        return np.stack([plain, plain])
    stretched = grey.point(np.interp(np.arange(256), (low, high), (low, 255)).round().tolist())
    return np.stack([plain, _compute_peer_mscs_features(stretched)])


@cache
def _build_disk() -> object:
    return disk(32, decomposition="sequence")


def _compute_peer_mscs_features(grey: PIL.Image.Image) -> Array:
    cell = white_tophat(
        np.array(grey.resize((64, 64), PIL.Image.Resampling.BICUBIC)), _build_disk()
    )
    unit, foreground = cell / 255, cell > threshold_otsu(cell)
    deviation, area = unit.std(ddof=1), foreground.sum()
    pairs = graycomatrix(cell >> 5, [1], [0], 8, normed=True)
    codes = local_binary_pattern(cell, 8, 1)[1:-1, 1:-1].astype(np.intp)
    spectrum = np.abs(np.fft.fft(np.bincount(codes.ravel(), minlength=256) / codes.size))
    sums, differences = unit[::2] + unit[1::2], unit[::2] - unit[1::2]
    bands = [
        half[:, ::2] + sign * half[:, 1::2] for sign in (1, -1) for half in (sums, differences)
    ]
    return np.hstack(
        [
            (
                deviation,
                area,
                deviation / max(area, 1),
                ndimage.label(foreground, np.ones((3, 3)))[1],
            ),
            *(graycoprops(pairs, p)[0] for p in ("contrast", "correlation", "ASM", "homogeneity")),
            np.linalg.eigvalsh(np.cov(spectrum.reshape(16, 16).T))[:-7:-1],
            [np.mean(band**2) / 4 for band in bands],
            np.linalg.eigvalsh(np.cov(unit.T))[:-7:-1],
        ]
    )
