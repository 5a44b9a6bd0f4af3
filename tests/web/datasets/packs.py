"""A pack that no revision refers to, as a rolled-back import leaves it."""

import numpy as np

from classifier_core.datasets import Picture
from classifier_core.datasets.pixels.store import PackWriter


def write_foreign_pack(store):
    image = Picture.from_array(np.full((8, 8), 7, np.uint8))
    with PackWriter(store) as pack:
        pack.add_image(image)
        pack.commit([image.digest])
    return image.digest
