"""Follow classes through the renames and merges between two states of a dataset."""

from collections.abc import Collection

from classifier_core.datasets.dataset import Dataset
from classifier_core.evaluation.class_mapping import infer_class_mapping


def map_class_names(
    earlier: Dataset, later: Dataset, relabelled_ids: Collection[str] = ()
) -> dict[str, str]:
    """Map each class of ``earlier`` to its name in ``later``.

    A class follows its images, so no edit history is needed. It keeps its name if the label
    sources differ; otherwise ``infer_class_mapping`` decides.

    Parameters
    ----------
    relabelled_ids : collection of str
        The images that were relabelled individually. They count only for a class without others.
    """
    mapping = {name: name for name in earlier.classes}
    if earlier.import_report.label_from != later.import_report.label_from:
        return mapping
    later_labels = {item.id: item.label for item in later.items + later.excluded_items}
    pairs: dict[bool, list[tuple[str, str]]] = {False: [], True: []}
    for item in earlier.items:
        if item.label and (label := later_labels.get(item.id)):
            pairs[item.id in relabelled_ids].append((item.label, label))
    return mapping | infer_class_mapping(pairs[True]) | infer_class_mapping(pairs[False])
