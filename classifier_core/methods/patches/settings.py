"""The patch pipeline's settings, and their validation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal, Self, TypeVar

from pydantic import AfterValidator, Field, model_validator

from classifier_core.classifiers.catalogue import ClassifierName
from classifier_core.classifiers.voting import MIN_VOTERS
from classifier_core.features.descriptors.tiling import MIN_PATCH_SIDE
from classifier_core.features.patches import (
    BUILT_IN_DESCRIPTORS,
    Grid,
    find_descriptor_plugins,
    load_descriptor,
)
from classifier_core.methods.base import Method
from classifier_core.plugins import PluginError

T = TypeVar("T")

if TYPE_CHECKING:
    DescriptorName = str
else:
    # Names only: a plug-in is imported when it is chosen, and may itself import this module.
    DescriptorName = Literal[*BUILT_IN_DESCRIPTORS, *find_descriptor_plugins()]

#: Five times the feature count of PFP-LHCINCA.
MAX_TOTAL_FEATURES = 500_000
#: The maximum width of a layer when ``selector`` is "none".
MAX_UNSELECTED_FEATURES = 20_000


def _remove_duplicates(values: tuple[T, ...]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(values))


def _validate_descriptors(names: tuple[str, ...]) -> tuple[str, ...]:
    try:
        for name in names:
            load_descriptor(name)
    except PluginError as error:
        raise ValueError(str(error)) from error
    return names


ImageSize = Annotated[
    int,
    Field(
        ge=16,
        le=1024,
        title="Image size",
        description="Each image is made grey, and resized to a square with sides of this many "
        "pixels.",
    ),
]
PatchSizes = Annotated[
    tuple[Annotated[int, Field(ge=MIN_PATCH_SIDE, le=1024)], ...],
    Field(
        max_length=12,
        title="Patch sizes",
        description="Each size, in pixels, makes a layer with its own selection and classifiers. "
        "Give none to describe only the whole image.",
    ),
    AfterValidator(_remove_duplicates),
]
PyramidLevels = Annotated[
    int,
    Field(
        ge=1,
        le=8,
        title="Pyramid levels",
        description="Patches are also cut from copies of the image at half the size, a quarter, "
        "and so on. 1 means the image alone.",
    ),
]
WholeImage = Annotated[
    bool,
    Field(
        title="Describe the whole image",
        description="Each layer begins with the descriptors of the whole image.",
    ),
]
Descriptors = Annotated[
    tuple[DescriptorName, ...],
    Field(
        min_length=1,
        title="Descriptors",
        description="Values for each patch: "
        + "; ".join(f"{each.length} of {each.title}" for each in BUILT_IN_DESCRIPTORS.values())
        + "."
        + "".join(f" Also the {plugin}." for plugin in find_descriptor_plugins().values()),
    ),
    AfterValidator(_validate_descriptors),
    AfterValidator(_remove_duplicates),
]
Selector = Annotated[
    Literal["none", "chi-square", "nca", "inca", "chi-square+inca"],
    Field(
        title="Feature selector",
        description="Chi-square and NCA keep a fixed number of features. INCA ranks by NCA, and "
        "keeps the number that gives the lowest error.",
    ),
]
MaxFeatures = Annotated[
    int,
    Field(
        ge=1,
        le=5000,
        title="Features to keep",
        description="In each layer. For INCA, this is the most that it may keep.",
    ),
]
MinFeatures = Annotated[
    int,
    Field(
        ge=1,
        le=5000,
        title="Fewest features for INCA",
        description="Where INCA's search begins. The other selectors ignore it.",
    ),
]
NcaSolver = Annotated[
    Literal["budget", "full"],
    Field(
        title="NCA solver",
        description="The budget compares samples of the images. The full solver compares all "
        "pairs, which takes far longer on thousands of images.",
    ),
]
Classifiers = Annotated[
    tuple[ClassifierName, ...],
    Field(min_length=1, title="Classifiers", description="Each one is trained on each layer."),
    AfterValidator(_remove_duplicates),
]
TuningEvaluations = Annotated[
    int,
    Field(
        ge=0,
        le=100,
        title="Tuning evaluations",
        description="How many settings Bayesian tuning tries for each classifier. With 0, the "
        "paper's settings are used.",
    ),
]
TuningPerSecond = Annotated[
    bool,
    Field(
        title="Tune for improvement per second",
        description="Favours settings that train quickly. Timing varies, so a run with this on "
        "cannot be repeated exactly.",
    ),
]
Voting = Annotated[
    bool,
    Field(
        title="Majority voting",
        description="The best 3, 4, … layers and classifiers also vote, and the best result "
        "decides. Otherwise, or with fewer than 3 of them, the best single one does.",
    ),
]


class PatchSettings(Method):
    """The settings of the pipeline. Each preset supplies the defaults."""

    image_size: ImageSize
    patch_sizes: PatchSizes
    pyramid_levels: PyramidLevels
    whole_image: WholeImage
    descriptors: Descriptors
    selector: Selector
    max_features: MaxFeatures
    min_features: MinFeatures = 100
    nca_solver: NcaSolver = "budget"
    classifiers: Classifiers
    tuning_evaluations: TuningEvaluations
    tuning_per_second: TuningPerSecond = False
    voting: Voting

    def list_layers(self) -> dict[str, list[Grid]]:
        """Return each layer's grids by title. A layer has its own selection and classifiers."""
        whole = self._list_whole_image_grids()
        layers = {
            f"{side} px patches": list(dict.fromkeys(whole + self._list_patch_grids(side)))
            for side in self.patch_sizes
        }
        return layers or {"Whole image": whole}

    def list_grids(self) -> list[Grid]:
        """Return the distinct grids of all layers."""
        return list(dict.fromkeys(grid for grids in self.list_layers().values() for grid in grids))

    def compute_layer_widths(self) -> list[int]:
        return [sum(grid.feature_count for grid in grids) for grids in self.list_layers().values()]

    @property
    def uses_voting(self) -> bool:
        """Whether ``voting`` is on and there are at least ``MIN_VOTERS`` members."""
        return self.voting and len(self.list_layers()) * len(self.classifiers) >= MIN_VOTERS

    def describe_voting_problem(self) -> str:
        """Return why a new run cannot hold a vote among its classifiers, or "" if it can.

        It is no validator, because stored models with these settings must load.
        """
        # Choosing fewer layers of a method that votes by default is no request for a vote.
        is_default = type(self).model_fields["voting"].default and len(self.classifiers) == 1
        if not self.voting or self.uses_voting or is_default:
            return ""
        result_count = len(self.list_layers()) * len(self.classifiers)
        return (
            f"Majority voting needs at least {MIN_VOTERS} results, one from each classifier on "
            f"each layer, and {result_count} cannot form a majority. Add a classifier or a patch "
            "size, or turn voting off (--no-voting)."
        )

    def _list_whole_image_grids(self) -> list[Grid]:
        size = self.image_size
        names = self.descriptors if self.whole_image else ()
        return [Grid(name, size, load_descriptor(name).tile_side or size) for name in names]

    def _list_patch_grids(self, side: int) -> list[Grid]:
        levels = [self.image_size >> halvings for halvings in range(self.pyramid_levels)]
        return [Grid(name, level, side) for level in levels for name in self.descriptors]

    @model_validator(mode="after")
    def _validate_tiling(self) -> Self:
        size, levels = self.image_size, self.pyramid_levels
        if not self.patch_sizes and not self.whole_image:
            raise ValueError("Nothing is described. Give a patch size, or use the whole image.")
        for side in self.patch_sizes:
            if size % (step := side * 2 ** (levels - 1)):
                where = f" at all {levels} pyramid levels" if levels > 1 else ""
                raise ValueError(
                    f"Patches of {side} pixels do not tile an image of {size}{where}. Choose "
                    f"another patch size, or an image size that is a multiple of {step}."
                )
        for grid in self._list_whole_image_grids():
            if size % grid.side:
                raise ValueError(
                    f"{grid.descriptor.upper()} reads the whole image in tiles of {grid.side} "
                    f"pixels. Choose an image size that is a multiple of {grid.side}."
                )
        return self

    @model_validator(mode="after")
    def _validate_feature_counts(self) -> Self:
        if (total := sum(grid.feature_count for grid in self.list_grids())) > MAX_TOTAL_FEATURES:
            raise ValueError(
                f"These settings give {total:,} features an image, and the limit is "
                f"{MAX_TOTAL_FEATURES:,}. Choose larger patches, or a smaller image."
            )
        if (
            self.selector == "none"
            and (widest := max(self.compute_layer_widths())) > MAX_UNSELECTED_FEATURES
        ):
            raise ValueError(
                f"A layer has {widest:,} features, and a classifier takes at most "
                f"{MAX_UNSELECTED_FEATURES:,}. Choose a feature selector, or larger patches."
            )
        if "inca" in self.selector and self.min_features > self.max_features:
            raise ValueError(
                f"INCA cannot keep at least {self.min_features} features and at most "
                f"{self.max_features}. Lower the fewest, or raise the features to keep."
            )
        return self
