"""The extractor interface: images in, named blocks of features out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import numpy as np

from classifier_core.arrays import Array, Image
from classifier_core.format_migrations import FormatError
from classifier_core.serialization import check_fields


class Extractor(ABC):
    """Maps an image to named 1-D feature blocks, which are cached on disk under ``key``."""

    #: Models record ``version`` under this name. If it is empty, the class name is used.
    name: ClassVar[str] = ""
    #: Raise it whenever the output changes: models fitted with another version are then refused.
    version: ClassVar[int] = 1

    @property
    def block_names(self) -> Sequence[str] | None:
        """The blocks that it returns, which ``run_extractors`` checks unless this is None."""
        return None

    def get_name(self) -> str:
        return self.name or type(self).__name__

    @property
    @abstractmethod
    def key(self) -> str:
        """Its name and every setting that changes the output. The cache adds a hash of the code."""

    @property
    def reduction(self) -> Callable[[Image], Image] | None:
        """An idempotent first step, computed once for all extractors that have an equal one."""
        return None

    @abstractmethod
    def extract_features(self, image: Image) -> Mapping[str, Array]:
        """Return one 1-D array per block. It must be thread-safe."""

    def extract_all(self, images: Sequence[Image]) -> dict[str, Array]:
        """Return blocks of shape (n_images, n_features), for a small batch of images."""
        rows = [self.extract_features(image) for image in images]
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def run_extractors(
    extractors: Sequence[Extractor], images: Sequence[Image]
) -> list[dict[str, Array]]:
    """Return each extractor's blocks for a small batch of images, sharing equal reductions."""
    reduced = {
        reduce: [reduce(image) for image in images] if reduce else images
        for reduce in {extractor.reduction for extractor in extractors}
    }
    outputs = [extractor.extract_all(reduced[extractor.reduction]) for extractor in extractors]
    for extractor, blocks in zip(extractors, outputs, strict=True):
        if (block_names := extractor.block_names) is not None:
            check_fields(f"The output of extractor {extractor.get_name()!r}", blocks, block_names)
    return outputs


def get_extractor_versions(extractors: Sequence[Extractor]) -> dict[str, int]:
    return {extractor.get_name(): extractor.version for extractor in extractors}


def check_extractor_versions(
    extractors: Sequence[Extractor], recorded: Mapping[str, int], subject: str
) -> None:
    """Raise ``FormatError``, naming ``subject``, unless each has its ``recorded`` version."""
    for name, version in get_extractor_versions(extractors).items():
        if recorded.get(name) != version:
            used = f"with version {recorded[name]} of" if name in recorded else "without"
            raise FormatError(
                f"{subject} was fitted {used} the extractor {name!r}, and version {version} is "
                "installed. Install the version that it was fitted with, or train again."
            )
