"""What a user asks of an experiment: a preset, settings to vary, and a number of seeds."""

from typing import Any, Self, get_origin

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator
from pydantic.fields import FieldInfo

from classifier_core.methods import METHODS
from classifier_core.methods.base import is_internal_field
from classifier_core.runs.experiments.design import Ablation, Design, Variant
from classifier_core.runs.experiments.presets import ALL_METHODS, PRESETS
from classifier_core.runs.settings import RunSettings

MAX_SEEDS, MAX_VARIANTS = 20, 32
#: The other run settings select the images, or act only on the stored model and its thresholds.
_VARIABLE_RUN_SETTINGS = ("method", "folds", "leave_one_group_out", "paper_folds")


class ExperimentSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    preset: str | None = Field(
        default=None,
        description="A method, for the ablations of its paper, or `all` for every method.",
    )
    vary: dict[str, list[JsonValue]] = Field(
        default_factory=dict,
        description="The values to try for each setting or option. One changes at a time.",
    )
    seeds: int = Field(
        default=3,
        ge=1,
        le=MAX_SEEDS,
        title="Seeds",
        description="How many times each variant is validated, each time on other folds.",
    )
    settings: RunSettings = Field(
        default_factory=RunSettings,
        description="The reference run, which the variants modify. Its seed is the first.",
    )

    @model_validator(mode="before")
    @classmethod
    def _set_method_from_preset(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("preset") in list(METHODS):
            settings = values.get("settings", {})
            if isinstance(settings, dict):
                return values | {"settings": {"method": values["preset"]} | settings}
        return values

    @model_validator(mode="after")
    def _validate_design(self) -> Self:
        if self.preset not in (None, ALL_METHODS, *METHODS):
            choices = ", ".join([*METHODS, ALL_METHODS])
            raise ValueError(f"There is no preset {self.preset!r}. Choose from {choices}.")
        if self.preset not in (None, ALL_METHODS, self.settings.method):
            raise ValueError(
                f"preset={self.preset} contradicts method={self.settings.method}. Omit the method."
            )
        if self.settings.seed + self.seeds > 2**31:
            raise ValueError(f"seed={self.settings.seed} is too large; use seed + seeds <= 2**31.")
        self.build_design()
        return self

    def build_design(self) -> Design:
        method, first_seed = self.settings.build_method(), self.settings.seed
        design = Design(
            title=method.title,
            seeds=list(range(first_seed, first_seed + self.seeds)),
            variants={method.title: Variant(settings=self.settings.with_explicit_options())},
        )
        if self.preset in PRESETS:
            design.title = f"{method.title} ablations"
            PRESETS[self.preset][1](design)
        for setting, values in self.vary.items():
            _add_varied_setting(design, setting, values)
        return design


def list_variable_settings(method: str) -> dict[str, FieldInfo]:
    """Return the options of ``method`` and the run settings that an experiment can vary."""
    run_fields = {name: RunSettings.model_fields[name] for name in _VARIABLE_RUN_SETTINGS}
    options = METHODS[method].model_fields
    return {
        name: each for name, each in options.items() if not is_internal_field(each)
    } | run_fields


def _add_varied_setting(design: Design, setting: str, values: list[JsonValue]) -> None:
    fields = list_variable_settings(design.reference.method)
    if setting not in fields:
        raise ValueError(
            f"{setting!r} is not a setting that changes the scores of {design.reference_name} on "
            f"the same images. Vary one of {', '.join(fields)}."
        )
    if not values or len(design.variants) + len(values) > MAX_VARIANTS:
        raise ValueError(
            f"{setting} has {len(values):,} values. Give at least one, and at most "
            f"{MAX_VARIANTS} variants in all."
        )
    field, names = fields[setting], [design.reference_name]
    title = field.title or setting
    for value in values:
        if get_origin(field.annotation) is tuple and not isinstance(value, list):
            # As text, a list is comma-separated, so that one value is a list of one.
            parts = [] if value == "none" else str(value).split(",")
            value = [part.strip() for part in parts]
        text = (", ".join(map(str, value)) or "none") if isinstance(value, list) else value
        names.append(design.add_variant(f"{title}: {text}", None, **{setting: value}))
    design.ablations[f"vary-{setting}".replace("_", "-")] = Ablation(
        title=f"Accuracy by setting: {title}", variants=list(dict.fromkeys(names))
    )
