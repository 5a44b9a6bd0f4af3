import numpy as np
import pytest
from numpy.testing import assert_array_equal
from skimage.measure import block_reduce

from classifier_core.features.descriptors.hog import compute_hog
from classifier_core.features.patches import (
    BUILT_IN_DESCRIPTORS,
    Grid,
    PatchExtractor,
    build_pyramid,
)

IMAGE = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)


def test_each_pyramid_level_holds_the_exact_block_averages():
    for halvings, level in enumerate(build_pyramid(IMAGE, 5)):
        assert_array_equal(level, block_reduce(IMAGE, 2**halvings, np.mean))
        assert level.mean(dtype=float) == IMAGE.mean()


def test_an_image_that_cannot_be_halved_is_refused():
    with pytest.raises(ValueError, match="halved 2 times"):
        build_pyramid(IMAGE[:30], 3)


def test_a_column_is_traced_back_to_its_patch_and_bin():
    grid = Grid("hog", level=32, side=8)
    block = PatchExtractor(64, [grid]).extract_features(IMAGE)[grid.name]
    row, col, bin_index = grid.locate_features(np.array(6 * 36 + 5))
    assert (len(block), row, col, bin_index) == (grid.feature_count, 1, 2, 5)
    assert block[6 * 36 + 5] == compute_hog(build_pyramid(IMAGE, 2)[1][8:16, 16:24])[0][0, 5]


def test_the_cache_key_follows_the_settings_but_not_their_order():
    a, b = Grid("lbp", 32, 8), Grid("lbp", 32, 16)
    assert PatchExtractor(32, [a, b]).key == PatchExtractor(32, [b, a]).key
    settings = [(32, [a]), (64, [a]), (32, [b]), (32, [a, b]), (32, [Grid("lpq", 32, 8)])]
    assert len({PatchExtractor(*setting).key for setting in settings}) == len(settings)


@pytest.mark.parametrize("descriptor", BUILT_IN_DESCRIPTORS)
def test_an_image_has_the_same_features_alone_as_in_a_batch(descriptor):
    rng = np.random.default_rng(0)
    images = [rng.integers(0, 256, (20 + n, 50 - n, 3), np.uint8) for n in range(11)]
    extractor = PatchExtractor(32, [Grid(descriptor, level, 8) for level in (32, 16)])
    batch_blocks = extractor.extract_all(images)
    for row, image in enumerate(images):
        for name, block in extractor.extract_features(image).items():
            assert (block == batch_blocks[name][row]).all()
