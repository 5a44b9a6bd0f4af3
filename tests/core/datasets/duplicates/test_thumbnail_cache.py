"""An import's thumbnails are returned exactly, within a limit on their size."""

import numpy as np
from numpy.testing import assert_array_equal

from classifier_core.datasets.duplicates.spectra import Thumbnail
from classifier_core.datasets.duplicates.thumbnail_cache import ThumbnailCache
from classifier_core.datasets.pixels.store import PackWriter
from classifier_core.images.picture import Picture


def test_thumbnails_are_kept_exactly_up_to_the_limit():
    generator = np.random.default_rng(0)
    cache = ThumbnailCache(max_bytes=10_000_000)
    thumbnails = [
        Thumbnail.from_image(Picture.from_array(generator.random((128, 130)))) for _ in range(160)
    ]
    for index, thumbnail in enumerate(thumbnails):
        cache.add_thumbnail(str(index), thumbnail)
        assert_array_equal(cache.load_thumbnail("0").grey, thumbnails[0].grey)
    cached_count = 10_000_000 // (128 * 128 * 4)
    loaded = cache.load_thumbnail(str(cached_count - 1))
    assert_array_equal(loaded.grey, thumbnails[cached_count - 1].grey)
    assert (loaded.width, loaded.height) == (130, 128)
    assert cache.load_thumbnail(str(cached_count)) is None


def test_the_search_for_duplicates_decodes_no_image_again(factory, monkeypatch):
    monkeypatch.setattr(PackWriter, "load_reduced", None)
    images = factory.generator.integers(0, 256, (6, 64, 64), np.uint8)
    files = {f"a/{index}.png": factory.encode_image(each) for index, each in enumerate(images)}
    files["b/copy.jpg"] = factory.encode_image(images[0], "JPEG", quality=90)
    assert factory.read_dataset(files).build_summary()["copies"] == [["a/0.png", "b/copy.jpg"]]
