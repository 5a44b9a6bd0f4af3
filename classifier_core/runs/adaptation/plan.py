"""Turn a base model and a site's dataset into the labels and settings of a run."""

from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from classifier_core.datasets.ambiguities import reject_ambiguities
from classifier_core.datasets.dataset import Dataset
from classifier_core.datasets.tables.columns import canonicalize_heading
from classifier_core.errors import UntrainableError
from classifier_core.evaluation.class_mapping import match_classes
from classifier_core.inference.adaptation import AdaptationChanges
from classifier_core.inference.card import Card
from classifier_core.methods import ADAPTED_METHOD
from classifier_core.runs.formats import AdaptationRequest, BaseModelFile
from classifier_core.runs.settings import RunSettings
from classifier_core.runs.targets import apply_target


@dataclass(frozen=True)
class AdaptationPlan:
    """The arguments of ``Run.create``."""

    dataset: Dataset
    settings: RunSettings
    base: BaseModelFile


def plan_adaptation(
    model_path: Path, card: Card, dataset: Dataset, *, pretrained: bool | None = None, seed: int = 0
) -> AdaptationPlan:
    """Plan the adaptation of the model at ``model_path``, whose deployed card is ``card``.

    ``pretrained`` is Fusion's option. Raises ``UntrainableError`` or ``ModelFileError``.
    """
    from classifier_core.inference.model_file import load_training_signature

    reject_ambiguities(dataset.ambiguities)
    dataset = apply_model_classes(card, dataset)
    if len(dataset.classes) < 2:
        raise UntrainableError(
            f"Adaptation needs labels of two classes or more, and these images have "
            f"{len(dataset.classes)}. Label a few images of each of: {', '.join(card.classes)}."
        )
    if set(dataset.classes).isdisjoint(card.classes):
        raise UntrainableError(
            f"No image has one of the model's classes ({', '.join(card.classes)}). "
            "Rename the dataset's classes to match."
        )
    # The base model's scores on its own training patients would inflate the validation.
    fingerprints, groups = load_training_signature(model_path)[0], dataset.compute_linked_groups()
    is_labelled = np.array([item.label is not None for item in dataset.items])
    is_identical = fingerprints.find_identical(dataset.items)
    is_seen = is_labelled & np.isin(groups, groups[is_identical])
    is_seen[is_labelled] |= fingerprints.find_duplicates(
        dataset.store, list(compress(dataset.items, is_labelled))
    )
    remaining = replace(
        dataset,
        items=list(compress(dataset.items, ~is_seen)),
        excluded_items=[*dataset.excluded_items, *compress(dataset.items, is_seen)],
    )
    classes = remaining.classes
    if is_seen.any() and len(classes) < 2:
        remedy = ", or adapt the model that this one was adapted from" if card.adaptation else ""
        raise UntrainableError(
            f"The model was trained on {is_seen.sum():,} of the {is_labelled.sum():,} labelled "
            f"images, or on their patients. Label images of other patients{remedy}."
        )
    changes = AdaptationChanges(
        dropped_classes=[name for name in card.classes if name not in classes],
        added_classes=[name for name in classes if name not in card.classes],
        seen_count=int(is_seen.sum()),
        drops_detector=card.fields is not None and not dataset.fields,
        drops_screening=bool(card.screening or (card.binary and card.binary.cut_off is not None)),
    )
    target = None if changes.added_classes or changes.dropped_classes else card.target
    request = AdaptationRequest(changes=changes, target=target, intended_use=card.intended_use)
    settings = _build_settings(card, changes, classes, pretrained, seed)
    return AdaptationPlan(remaining, settings, BaseModelFile(model_path, request))


def apply_model_classes(card: Card, dataset: Dataset) -> Dataset:
    """Return ``dataset`` with its labels derived, merged and spelt as the model's classes are."""
    if target := card.target:
        if target.findings:
            raise UntrainableError(
                "A model of several findings cannot be adapted. Train on both sites' images."
            )
        headings = map(canonicalize_heading, dataset.columns)
        if target.column and canonicalize_heading(target.column) not in headings:
            target = target.model_copy(update={"column": None})
        dataset = apply_target(dataset, target) if target.column or dataset.classes else dataset
    indices = match_classes(card.classes, dataset.classes)
    items = [
        replace(item, label=card.classes[indices[item.label]]) if item.label in indices else item
        for item in dataset.items
    ]
    return replace(dataset, items=items)


def _build_settings(
    card: Card, changes: AdaptationChanges, classes: list[str], pretrained: bool | None, seed: int
) -> RunSettings:
    options = {"base_method": card.method, "base_options": card.options, "pretrained": pretrained}
    if card.options.get("pretrained") is True:
        if pretrained is False:
            raise UntrainableError("The model uses a pretrained network, so its adaptation must.")
        names = ("pretrained", "backbone", "view_side")
        options |= {name: card.options[name] for name in names if name in card.options}
    is_binary = len(classes) == 2 and not changes.added_classes
    grades = card.target.grades if card.target and not changes.added_classes else []
    return RunSettings().override(
        {
            "method": ADAPTED_METHOD,
            "options": options,
            "seed": seed,
            "target_error": card.abstention.target_error,
            "positive_class": card.binary.positive_class if card.binary and is_binary else None,
            "grades": [name for name in grades if name in classes],
            "find_objects": card.fields is not None,
        }
    )
