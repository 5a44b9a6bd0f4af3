"""Summarize each extractor's output on fixed images, so that a change to it can be detected."""

import numpy as np

from classifier_core.features.extractor import run_extractors
from classifier_core.inference.pipeline import list_extractors
from classifier_core.methods import METHODS

#: Fixed and small. Together they use every descriptor.
METHOD_OPTIONS = {
    "fusion": {},
    "mscs": {},
    "swin-lbp": {"image_size": 48, "patch_sizes": [12, 24]},
    "pfp-lhcinca": {"image_size": 64, "pyramid_levels": 2},
}
#: Processors round differently.
TOLERANCE = 2e-3
PROJECTION_COUNT = 4


def generate_noise(seed, shape):
    # Unlike Generator, RandomState gives the same numbers in every numpy release.
    return np.random.RandomState(seed).standard_normal(shape)


def build_images():
    """Return a colour, a dim grey and a float32 image."""
    row, column, channel = np.ogrid[:90, :110, :3]
    blob = 150 * np.exp(-((row - 40) ** 2 + (column - 60) ** 2) / 900)
    pixels = 50 + blob + 20 * np.sin(0.5 * row + 0.3 * column + channel)
    pixels = np.clip(pixels + 8 * generate_noise(0, pixels.shape), 0, 255)
    grey = pixels[..., 0]
    return [pixels.astype(np.uint8), (grey.T / 2).astype(np.uint8), grey.astype(np.float32)]


def summarize_block(block):
    """Return the shape and dtype of ``block``, its norm, and random projections of it."""
    # Logarithmic, so that features of small magnitude count as much as large ones.
    values = np.arcsinh(1000 * block.astype(np.float64)).ravel()
    norm = np.linalg.norm(values)
    projections = generate_noise(1, (PROJECTION_COUNT, len(values))) @ values / norm
    summary = [round(float(value), 5) for value in (np.log(norm), *projections)]
    return [f"{block.dtype}[{block.shape[1]}]", *summary]


def summarize_extractors():
    """Return ``{"name version": {block: summary}}``."""
    summaries = {}
    for method, options in METHOD_OPTIONS.items():
        extractors = list_extractors(METHODS[method](**options))
        outputs = run_extractors(extractors, build_images())
        for extractor, blocks in zip(extractors, outputs, strict=True):
            summaries.setdefault(f"{extractor.name} {extractor.version}", {}).update(
                {name: summarize_block(block) for name, block in blocks.items() if block.size}
            )
    return summaries


def list_changed_blocks(recorded, actual):
    """Return the names of the blocks whose summaries differ between two runs of one extractor."""
    return [
        name
        for name in sorted(recorded | actual)
        if name not in recorded
        or name not in actual
        or recorded[name][0] != actual[name][0]
        or not np.allclose(recorded[name][1:], actual[name][1:], rtol=0, atol=TOLERANCE)
    ]
