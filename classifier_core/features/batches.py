"""The base class of extractors that are vectorised over images."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from classifier_core.arrays import Array, Image
from classifier_core.features.extractor import Extractor
from classifier_core.parallel import split_range


class BatchExtractor(Extractor):
    """Processes several images per numpy call, to reduce interpreter overhead."""

    #: Small enough for the working arrays to stay in the CPU cache.
    batch_size = 32

    @abstractmethod
    def extract_batch(self, images: Sequence[Image]) -> dict[str, Array]:
        """Return blocks of shape (n_images, n_features). No row may depend on other images."""

    def extract_features(self, image: Image) -> Mapping[str, Array]:
        return {name: block[0] for name, block in self.extract_batch([image]).items()}

    def extract_all(self, images: Sequence[Image]) -> dict[str, Array]:
        parts = [
            self.extract_batch(images[rows]) for rows in split_range(len(images), self.batch_size)
        ]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
