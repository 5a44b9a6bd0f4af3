"""The ablations of each paper, and the comparison of all methods."""

from collections.abc import Callable

from classifier_core.methods import BUILT_IN_METHODS, METHODS
from classifier_core.runs.experiments.design import Ablation, Design

ALL_METHODS = "all"


def _add_swin_lbp_ablations(design: Design) -> None:
    from classifier_core.classifiers.catalogue import CLASSIFIER_TITLES

    descriptors = [
        design.add_variant(
            f"{name.upper()} alone", descriptors=[name], patch_sizes=[], whole_image=True
        )
        for name in ("lbp", "hog", "lpq")
    ]
    design.ablations["descriptors"] = Ablation(
        title="Accuracy by descriptor", variants=[design.reference_name, *descriptors]
    )
    # The paper compares classifiers on the fourth of its six layers.
    sizes = design.reference.options["patch_sizes"]
    layer = sizes[len(sizes) // 2 :][:1]
    layer_title = f"{layer[0]} px patches" if layer else "whole image"
    classifiers = [
        design.add_variant(
            f"{CLASSIFIER_TITLES[name]}, {layer_title}", patch_sizes=layer, classifiers=[name]
        )
        for name in ("svm", "network", "knn", "discriminant")
    ]
    design.ablations["classifiers"] = Ablation(title="Accuracy by classifier", variants=classifiers)
    fold_counts = [
        design.add_variant(f"{count} paper folds", paper_folds=count) for count in (3, 5, 10)
    ]
    design.ablations["fold-counts"] = Ablation(
        title="Accuracy by fold count", variants=fold_counts, plots_parts=True
    )


def _add_pfp_lhcinca_ablations(design: Design) -> None:
    from classifier_core.classifiers.catalogue import CLASSIFIER_TITLES

    options = design.reference.options
    # With one layer, each classifier is a part of the reference, and needs no fit of its own.
    has_one_layer = len(options["patch_sizes"]) <= 1
    classifiers = {
        name: design.add_variant(CLASSIFIER_TITLES[name], part=CLASSIFIER_TITLES[name])
        if has_one_layer
        else design.add_variant(CLASSIFIER_TITLES[name], classifiers=[name])
        for name in options["classifiers"]
    }
    design.ablations["classifiers"] = Ablation(
        title="Accuracy by classifier", variants=[design.reference_name, *classifiers.values()]
    )
    if "knn" in classifiers and options["tuning_evaluations"]:
        untuned = design.add_variant("kNN, untuned", classifiers=["knn"], tuning_evaluations=0)
        design.ablations["tuning"] = Ablation(
            title="Accuracy with and without tuning", variants=[classifiers["knn"], untuned]
        )


def _add_mscs_ablations(design: Design) -> None:
    from classifier_core.methods.mscs.method import STAGE_1_PARTS, STAGE_2_PARTS

    learners = [design.add_variant(part, part=part) for part in (*STAGE_1_PARTS, *STAGE_2_PARTS)]
    design.ablations["stages"] = Ablation(
        title="Accuracy by stage and learner", variants=[design.reference_name, *learners]
    )


def _add_all_methods(design: Design) -> None:
    others = [
        design.add_variant(METHODS[name].title, method=name)
        for name in BUILT_IN_METHODS
        if name != design.reference.method
    ]
    design.title = "All methods"
    design.ablations["methods"] = Ablation(
        title="Accuracy by method", variants=[design.reference_name, *others], pairwise=True
    )


#: Each preset's description, and the function that adds its variants to a design.
PRESETS: dict[str, tuple[str, Callable[[Design], None]]] = {
    "swin-lbp": (
        "Each descriptor alone, four classifiers on one layer, and 3, 5 and 10 folds.",
        _add_swin_lbp_ablations,
    ),
    "pfp-lhcinca": (
        "Each of the five classifiers, and kNN with and without tuning.",
        _add_pfp_lhcinca_ablations,
    ),
    "mscs": ("Each learner of stages 1 and 2, against the vote.", _add_mscs_ablations),
    ALL_METHODS: ("The four methods, each against every other.", _add_all_methods),
}
