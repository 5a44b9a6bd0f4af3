"""Check a dataset for leakage and other causes of inflated scores."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from classifier_core.datasets.audit_issues import MAX_LISTED, AuditIssue
from classifier_core.datasets.checks.confounders import find_confounders
from classifier_core.datasets.dataset import Dataset, Item, WholeField, sort_naturally
from classifier_core.datasets.patient_ids import count_patients
from classifier_core.datasets.scan import Scan
from classifier_core.text import format_count, quote_names

#: With fewer groups than folds, some fold cannot test the class at all.
FEW_GROUPS_THRESHOLD = 5
_MAX_IMAGES_PER_SET = 8


def audit_dataset(dataset: Dataset, scan: Scan) -> Iterator[AuditIssue]:
    """Yield the issues about duplicates, splits, group counts, bit depths and confounders."""
    linked_groups = dataset.compute_linked_groups()
    yield from _check_duplicates(dataset)
    yield from _check_split_leakage(dataset)
    yield from _check_group_counts(dataset, linked_groups.tolist())
    yield from _check_bit_depths(dataset)
    yield from find_confounders(dataset, scan, linked_groups)


def _check_duplicates(dataset: Dataset) -> Iterator[AuditIssue]:
    sets = dataset.copies
    if conflicting := [items for items in sets if len({i.label for i in items} - {None}) > 1]:
        yield AuditIssue(
            "copies-labelled-differently",
            "warning",
            f"{format_count(len(conflicting), 'picture')} with more than one label",
            "Copies of the same picture are in different classes, so at least one label is "
            "wrong. Relabel them or leave them out.",
            len(conflicting),
            _select_examples(conflicting),
        )
    if crossing := [items for items in sets if _crosses_split(items)]:
        yield AuditIssue(
            "copies-cross-split",
            "warning",
            f"{format_count(len(crossing), 'test image')} with a copy among the training images",
            "The training copies are left out of training, so the test score stays honest. "
            "Published scores on this split may be too high.",
            len(crossing),
            _select_examples(crossing),
        )
    if shared := [items for items in sets if count_patients(items) > 1]:
        yield AuditIssue(
            "copies-under-several-patients",
            "warning",
            f"{format_count(len(shared), 'picture')} filed under more than one patient",
            "Either a file is misfiled, or one person has two ids. These patients share a fold, "
            "so the score stays honest, but check the ids and leave out the misfiled copy. If "
            "two differing pictures only look alike, tick one and press “Not a copy”.",
            len(shared),
            _select_examples(shared),
        )
    harmless = [items for items in sets if count_patients(items) <= 1]
    if identical := [items for items in harmless if len({i.digest for i in items}) == 1]:
        yield AuditIssue(
            "copies",
            "note",
            f"{format_count(len(identical), 'set')} of identical copies",
            "Their pixels are exactly equal. Each set stays in one fold.",
            len(identical),
            _select_examples(identical),
        )
    if altered := [items for items in harmless if len({i.digest for i in items}) > 1]:
        yield AuditIssue(
            "copies-altered",
            "note",
            f"{format_count(len(altered), 'set')} of re-saved or altered copies",
            "They are re-saved, resized, cropped, brightened, mirrored or rotated. Each set stays "
            "in one fold. If two only look alike, tick one and press “Not a copy”.",
            len(altered),
            _select_examples(altered),
        )
    fields = defaultdict(list)
    for field in dataset.fields:
        fields[field.copy_set].append(field.file)
    if copied := [" = ".join(files) for key, files in fields.items() if key and len(files) > 1]:
        yield AuditIssue(
            "copied-fields",
            "note",
            f"{format_count(len(copied), 'set')} of copied fields",
            "The objects of each set stay in one fold, so nothing needs doing.",
            len(copied),
            names=copied[:MAX_LISTED],
        )


def _check_split_leakage(dataset: Dataset) -> Iterator[AuditIssue]:
    groups = defaultdict(list)
    for item in dataset.items:
        groups[item.group].append(item)
    crossing = [group for group, items in groups.items() if group and _crosses_split(items)]
    if crossing:
        yield AuditIssue(
            "groups-cross-split",
            "warning",
            f"{format_count(len(crossing), 'group')} in both the training and the test split",
            "Their training images are left out of training, so the test score stays honest. To "
            "use every image, ignore the split and rely on the grouped folds.",
            len(crossing),
            names=sort_naturally(crossing)[:MAX_LISTED],
            fix={"use_split": False},
            fix_title="Ignore the split",
        )


def _check_group_counts(dataset: Dataset, linked_groups: list[int]) -> Iterator[AuditIssue]:
    pairs = zip(dataset.items, linked_groups, strict=True)
    seen = {(item.label, group) for item, group in pairs if item.split != "test"}
    counts = Counter(label for label, _ in seen)
    if small_classes := [name for name in dataset.classes if counts[name] <= FEW_GROUPS_THRESHOLD]:
        single = [name for name in small_classes if counts[name] < 2]
        consequence = (
            f"Training needs two in each class, which {quote_names(single)} lacks."
            if single
            else "Their scores will say little about new patients."
        )
        yield AuditIssue(
            "few-groups",
            "warning",
            f"{format_count(len(small_classes), 'class rests', 'classes rest')} on very few groups",
            f"{FEW_GROUPS_THRESHOLD} or fewer independent patients, specimens or images "
            f"stand behind each. {consequence} Add more, merge the class, or leave it out.",
            len(small_classes),
            names=[
                f"{name}: {format_count(counts[name], 'group')}"
                for name in small_classes[:MAX_LISTED]
            ],
        )


def _check_bit_depths(dataset: Dataset) -> Iterator[AuditIssue]:
    depths = Counter(item.depth for item in dataset.items)
    if len(depths) > 1:
        yield AuditIssue(
            "mixed-depths",
            "warning",
            "The images differ in bit depth",
            "Images are compared by their pixel values, and exact 16-bit or floating-point "
            "exports of 8-bit images count as those. Training stops if the values are on "
            "different scales, such as 8-bit beside 12-bit.",
            len(depths),
            names=[f"{depth}: {format_count(n, 'image')}" for depth, n in sorted(depths.items())],
        )


def _crosses_split(images: Iterable[Item | WholeField]) -> bool:
    return len({image.split == "test" for image in images}) > 1


def _select_examples(sets: list[list[Item]]) -> list[list[str]]:
    """Return up to ``_MAX_IMAGES_PER_SET`` files per set, with each label, split and group."""
    examples = []
    for items in sets[:MAX_LISTED]:
        kinds = {(item.label, item.split): item.file for item in reversed(items)}
        groups = {item.group: item.file for item in reversed(items)}
        files = dict.fromkeys([*kinds.values(), *groups.values(), *(item.file for item in items)])
        examples.append(sorted(list(files)[:_MAX_IMAGES_PER_SET]))
    return examples
