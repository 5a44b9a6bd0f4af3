"""The classes that clinicians gave to the objects of a whole field, and the resulting counts."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypedDict


class ObjectReview(TypedDict):
    #: A class of the model, or ``NONE_OF_THESE``.
    label: str
    user_id: int


def format_box_key(box: Sequence[int]) -> str:
    """Return an object's key in ``Case.object_reviews``. Unlike an index, it survives a recount."""
    return ",".join(map(str, box))


def parse_box_key(key: str) -> tuple[int, int, int, int]:
    x0, y0, x1, y1 = map(int, key.split(","))
    return x0, y0, x1, y1


def iterate_reviewed_objects(
    objects: Iterable[dict[str, Any]], reviews: Mapping[str, ObjectReview] | None
) -> Iterator[dict[str, Any]]:
    """Yield each of the model's ``objects`` with the keys "correction" and "final_label"."""
    for detected in objects:
        review = (reviews or {}).get(format_box_key(detected["box"]))
        correction = review["label"] if review else None
        yield detected | {"correction": correction, "final_label": correction or detected["label"]}


def count_object_labels(
    labels: Iterable[str | None], classes: Iterable[str]
) -> tuple[dict[str, int], int]:
    """Return the count of each of ``classes``, and the number of objects without a label."""
    counts = Counter(labels)
    return {name: counts[name] for name in classes}, counts[None]
