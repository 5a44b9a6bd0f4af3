"""Test whether image size, brightness, file type or border alone predicts the class."""

from collections.abc import Iterator

import numpy as np

from classifier_core.arrays import Array
from classifier_core.datasets.audit_issues import AuditIssue
from classifier_core.datasets.dataset import Dataset, Item
from classifier_core.datasets.scan import Scan
from classifier_core.images.margins import Margins

_SAMPLE_SIZE = 1_200
_MIN_IMAGES_PER_CLASS = 5
_MAX_CLASSES = 200
#: Thresholds on (score - chance) / (1 - chance) for a note and for a warning.
_NOTE_THRESHOLD, _WARNING_THRESHOLD = 0.25, 0.6
#: The score must also exceed chance by this many standard errors.
_MIN_Z_SCORE = 3.0

_MESSAGES = {
    "size": (
        "Image size",
        "That is fair if the objects really differ in size, but not if the classes were cropped "
        "or exported differently.",
    ),
    "brightness": (
        "Brightness",
        "That is fair if brightness belongs to the finding, but not if the classes were taken "
        "with different settings.",
    ),
    "file-type": (
        "File type",
        "The classes seem to come from different sources, which a model can learn in place of "
        "the finding. Export them all in the same way.",
    ),
    "border": (
        "The border",
        "Look there for text, rulers, frames or a background that differs by class, and crop or "
        "blank the margins if you find any.",
    ),
}


def find_confounders(dataset: Dataset, scan: Scan, linked_groups: Array) -> Iterator[AuditIssue]:
    """Yield an issue for each confounder that predicts the class, leaving one group out.

    ``linked_groups`` has shape (n_items,), as returned by ``Dataset.compute_linked_groups``.
    """
    rows, labels = _sample_rows(dataset, linked_groups)
    n_classes = len(set(labels.tolist()))
    if n_classes < 2:
        return
    items, groups = [dataset.items[row] for row in rows], linked_groups[rows]
    chance = 1 / n_classes
    per_class = np.array([len(set(groups[labels == label])) for label in range(n_classes)])
    standard_error = np.sqrt(chance * (1 - chance) * (1 / per_class).sum()) / n_classes
    for kind, features in _extract_confounder_features(items, scan, dataset.margins).items():
        score = _compute_balanced_accuracy(features, labels, groups)
        gain = (score - chance) / (1 - chance)
        if gain >= _NOTE_THRESHOLD and score - chance >= _MIN_Z_SCORE * standard_error:
            name, advice = _MESSAGES[kind]
            is_warning = gain >= _WARNING_THRESHOLD
            yield AuditIssue(
                f"shortcut-{kind}",
                "warning" if is_warning else "note",
                f"{name} alone {'predicts' if is_warning else 'hints at'} the class",
                f"With nothing else, it is right on {score:.0%} of images from other groups "
                f"(balanced accuracy), where guessing gives {chance:.0%}. {advice}",
            )


def _sample_rows(dataset: Dataset, linked_groups: Array) -> tuple[Array, Array]:
    """Return (rows, labels) of a sample per class. Items are in digest order, hence shuffled."""
    names = [name for name, count in dataset.class_counts.items() if count >= _MIN_IMAGES_PER_CLASS]
    rows_by_class: dict[str | None, list[int]] = {name: [] for name in names[:_MAX_CLASSES]}
    max_per_class = max(_MIN_IMAGES_PER_CLASS, _SAMPLE_SIZE // max(1, len(rows_by_class)))
    for row, item in enumerate(dataset.items):
        if item.label in rows_by_class and len(rows_by_class[item.label]) < max_per_class:
            rows_by_class[item.label].append(row)
    classes = [rows for rows in rows_by_class.values() if len(set(linked_groups[rows])) > 1]
    labels = np.repeat(np.arange(len(classes)), [len(rows) for rows in classes] or 0)
    return np.array([row for rows in classes for row in rows], dtype=int), labels


def _extract_confounder_features(
    items: list[Item], scan: Scan, margins: Margins
) -> dict[str, Array]:
    sketches = scan.sketches[[scan.row_by_digest[item.digest] for item in items]].astype(np.float32)
    x0, y0, x1, y1 = margins.compute_inner_box(*sketches.shape[:0:-1])
    # Exclude sketch pixels that the margin covers only in part.
    x0, y0 = x0 + bool(margins.left), y0 + bool(margins.top)
    x1, y1 = x1 - bool(margins.right), y1 - bool(margins.bottom)
    inside = sketches[:, y0 : max(y1, y0 + 1), x0 : max(x1, x0 + 1)]
    edges = [inside[:, 0], inside[:, -1], inside[:, :, 0], inside[:, :, -1]]
    file_types = {image.name: image.file_type for image in scan.images}
    kinds = np.unique([file_types[i.source] + i.depth for i in items], return_inverse=True)[1]
    return {
        "size": np.log([(item.width, item.height) for item in items]),
        "brightness": inside.mean(axis=(1, 2))[:, None],
        "file-type": np.eye(kinds.max() + 1)[kinds],
        "border": np.hstack(edges),
    }


def _compute_balanced_accuracy(features: Array, labels: Array, groups: Array) -> float:
    """Return the leave-one-group-out balanced accuracy of a Parzen classifier."""
    features = features.astype(np.float64) - features.mean(axis=0)
    # Scale by the within-class deviation, so that a small constant mark outweighs a noisy border.
    within_class_std = np.mean(
        [features[labels == label].std(axis=0) for label in set(labels.tolist())], 0
    )
    if within_class_std.max() == 0 and features.std(axis=0).max() < 1e-9:
        return 0.0
    features /= within_class_std + 0.05 * within_class_std.mean() + 1e-6
    squares = (features**2).sum(axis=1)
    # Squared distances up to a constant per row, computed in place to avoid allocations.
    distances = features @ (-2 * features.T)
    distances += squares
    allowed = groups[:, None] != groups
    distances[~allowed] = np.inf
    distances -= distances.min(axis=1, keepdims=True)
    bandwidth = np.quantile(distances[::4][allowed[::4]], 0.02) + 1e-3
    members = np.eye(labels.max() + 1)[labels]
    distances *= -1 / bandwidth
    kernel = np.exp(np.maximum(distances, -50, out=distances), out=distances)
    kernel *= allowed
    group_numbers = np.unique(groups, return_inverse=True)[1]
    in_own_group = np.zeros_like(members)
    np.add.at(in_own_group, group_numbers, members)
    votes = kernel @ members / (members.sum(axis=0) - in_own_group[group_numbers])
    # Tied classes share the credit, so a constant feature scores chance.
    is_maximum = votes >= votes.max(axis=1, keepdims=True) * (1 - 1e-6)
    credit = is_maximum[np.arange(len(labels)), labels] / is_maximum.sum(axis=1)
    return float(np.mean(np.bincount(labels, credit) / np.bincount(labels)))
