"""The random sample of images that is labelled without suggestions, and scored on."""

import hashlib
from math import ceil

import numpy as np

from classifier_core.arrays import Array
from classifier_core.datasets.dataset import Dataset, Item

TEST_FRACTION = 0.2


def is_test_item(item: Item) -> bool:
    return item.split == "test" or item.provenance == "random"


def select_test_sample(dataset: Dataset, seed: int = 0) -> Array:
    """Return the rows of ``dataset.items`` that are held out for scoring, in random order.

    They are the linked groups of the dataset's own test split, or else a random
    ``TEST_FRACTION`` of the groups. A hash decides for each group, so added images do not change
    the sample. A group with a label from the sample always stays in it.
    """
    items, groups = dataset.items, dataset.compute_linked_groups().tolist()
    own_split = {
        group
        for group, item in zip(groups, items, strict=True)
        if item.split == "test" and item.provenance != "random"
    }
    sampled = (own_split or _sample_groups(dataset, groups, seed)) | {
        group for group, item in zip(groups, items, strict=True) if item.provenance == "random"
    }
    rows = [row for row, group in enumerate(groups) if group in sampled]
    rows.sort(key=lambda row: _draw_uniform(items[row].id, seed))
    return np.array(rows, dtype=np.int64)


def _sample_groups(dataset: Dataset, groups: list[int], seed: int) -> set[int]:
    # The smallest key represents a group. The smallest draw would favour large groups.
    keys: dict[int, str] = {}
    for group, item in zip(groups, dataset.items, strict=True):
        key = f"group {item.group}" if item.group else f"image {item.digest}"
        keys[group] = min(keys.get(group, key), key)
    draws = {group: _draw_uniform(key, seed) for group, key in keys.items()}
    count = sum(draw < TEST_FRACTION for draw in draws.values())
    # With few groups, chance could otherwise select none of them, or most.
    count = min(max(count, ceil(len(draws) * TEST_FRACTION / 2)), len(draws) // 2)
    return set(sorted(draws, key=draws.__getitem__)[:count])


def _draw_uniform(key: str, seed: int) -> float:
    digest = hashlib.sha256(f"{seed} {key}".encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:6]) / 2**48
