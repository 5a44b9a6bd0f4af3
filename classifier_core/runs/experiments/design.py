"""An experiment's variants, and the ablations in which they are compared."""

from itertools import combinations
from typing import Any

from pydantic import BaseModel

from classifier_core.format_migrations import FORMAT_VERSION
from classifier_core.runs.settings import InvalidSettingError, RunSettings


class Variant(BaseModel):
    settings: RunSettings
    #: The layer, classifier or stage whose predictions are scored; None for the method's own.
    part: str | None = None

    def get_validation_key(self) -> str:
        """Return a key that is equal for variants whose validation fits are equal."""
        return self.settings.model_dump_json(exclude={"paper_folds"})

    def get_paper_key(self) -> str:
        """Return a key that is equal for variants whose paper-protocol fits are equal."""
        return self.settings.model_dump_json(exclude={"folds", "leave_one_group_out"})


class Ablation(BaseModel):
    """Variants that share a figure. Each is compared with the first, unless ``pairwise``."""

    title: str
    variants: list[str]
    pairwise: bool = False
    #: Whether a second figure shows the paper-protocol accuracy of each layer and vote.
    plots_parts: bool = False


class Design(BaseModel):
    """``design.json`` in an experiment's directory."""

    format_version: int = FORMAT_VERSION
    title: str
    seeds: list[int]
    #: By name. The first is the reference, of which the others are modifications.
    variants: dict[str, Variant] = {}
    #: By the file name of the figure.
    ablations: dict[str, Ablation] = {}

    @property
    def reference_name(self) -> str:
        return next(iter(self.variants))

    @property
    def reference(self) -> RunSettings:
        return self.variants[self.reference_name].settings

    def add_variant(self, name: str, part: str | None = None, **changes: Any) -> str:
        """Add the reference with ``changes`` to its settings or options, and return its name.

        If an equal variant exists, that one's name is returned and nothing is added.
        """
        try:
            settings = self.reference.override(changes).with_explicit_options()
        except InvalidSettingError as error:
            raise ValueError(f"The variant “{name}” is invalid. {error.reason}") from error
        variant = Variant(settings=settings, part=part)
        for existing_name, existing in self.variants.items():
            if existing == variant:
                return existing_name
        if name in self.variants:
            raise ValueError(f"Two different variants have the name “{name}”. Remove one.")
        self.variants[name] = variant
        return name

    def list_comparisons(self) -> list[tuple[str, str]]:
        """Return the (baseline, variant) pairs whose validation scores can differ."""
        pairs: dict[frozenset[str], tuple[str, str]] = {}
        for ablation in self.ablations.values():
            for baseline, name in combinations(dict.fromkeys(ablation.variants), 2):
                first, second = self.variants[baseline], self.variants[name]
                if (ablation.pairwise or baseline == ablation.variants[0]) and (
                    first.get_validation_key() != second.get_validation_key()
                    or first.part != second.part
                ):
                    pairs.setdefault(frozenset((baseline, name)), (baseline, name))
        return list(pairs.values())
