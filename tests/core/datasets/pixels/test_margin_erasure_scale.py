"""Erasing the margins does not change what a model with those margins sees."""

import numpy as np
import pytest

from classifier_core.datasets import PixelStore, read_dataset
from classifier_core.datasets.choices import Choices
from classifier_core.images.margins import Margins
from classifier_core.inference.preprocessing import Preprocessor


@pytest.mark.parametrize("blank", [False, True])
@pytest.mark.parametrize(
    ("dtype", "low", "high"), [("u1", 90, 200), ("u2", 2000, 3000), ("f4", -900, 400)]
)
def test_prepared_images_are_equal_with_and_without_erasure(factory, dtype, low, high, blank):
    margins = Margins(left=0.1, top=0.25, blank=blank)
    source = factory.write_zip(
        {
            f"{label}/{index}.tif": factory.encode_image(
                factory.generator.uniform(low, high, (32, 32)).astype(dtype), "TIFF"
            )
            for label in "ab"
            for index in range(3)
        }
    )
    stores = [PixelStore(factory.allocate_path()) for _ in range(2)]
    stores[1].write_erased_margins(margins)
    prepared = []
    for store in stores:
        dataset = read_dataset(source, store, choices=Choices(margins=margins))
        preparation = Preprocessor.fit(dataset, dataset.items)
        prepared.append(
            [preparation.apply(store.load_image(item.digest)) for item in dataset.items]
        )
    assert np.array_equal(*prepared)
    assert np.ptp(stores[1].load_image(dataset.items[0].digest).pixels[:8]) == 0
