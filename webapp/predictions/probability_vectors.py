"""A binary copy of a case's probabilities, which a verdict reads many times faster than JSON."""

import struct
from collections.abc import Mapping
from typing import Any

from django.db import models

#: The numpy type of the values, which are in the order of the sorted class names.
VECTOR_DTYPE = "<f8"


def pack_probabilities(probabilities: Mapping[str, float] | None) -> bytes | None:
    if not probabilities:
        return None
    return struct.pack(f"<{len(probabilities)}d", *map(probabilities.get, sorted(probabilities)))


class ProbabilityVectorField(models.BinaryField):
    """A column that is filled from ``probabilities`` on each ``save`` and ``bulk_create``."""

    def pre_save(self, model_instance: Any, add: bool) -> bytes | None:
        vector = pack_probabilities(model_instance.probabilities)
        setattr(model_instance, self.attname, vector)
        return vector
