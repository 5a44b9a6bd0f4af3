"""The patch pipeline's settings as sentences for a paper's methods section."""

from classifier_core.classifiers.catalogue import CLASSIFIER_TITLES
from classifier_core.features.patches import load_descriptor
from classifier_core.formatting import format_list
from classifier_core.methods.patches.settings import PatchSettings


def describe_pipeline(settings: PatchSettings) -> str:
    steps = (_describe_features, _describe_selection, _describe_classifiers, _describe_decision)
    return " ".join(filter(None, (step(settings) for step in steps)))


def _describe_features(settings: PatchSettings) -> str:
    size, regions = settings.image_size, []
    if settings.whole_image:
        regions.append("the whole image")
    if settings.patch_sizes:
        patches = f"non-overlapping patches of {format_list(settings.patch_sizes)} pixels"
        if settings.pyramid_levels > 1:
            patches += (
                f" from each level of a {settings.pyramid_levels}-level average-pooled pyramid"
            )
        regions.append(patches)
    descriptors = format_list(load_descriptor(name).title for name in settings.descriptors)
    widths = format_list(f"{width:,}" for width in settings.compute_layer_widths())
    layers = "one layer for each patch size, with " if len(settings.patch_sizes) > 1 else ""
    return (
        f"Images were converted to grey and resized to {size} × {size} pixels. We applied "
        f"{descriptors} to {format_list(regions)}, giving {layers}{widths} features."
    )


def _describe_selection(settings: PatchSettings) -> str:
    """Describe only the stages that ran: a layer within ``max_features`` is not narrowed."""
    widths, limit = settings.compute_layer_widths(), settings.max_features
    pairs = "all" if settings.nca_solver == "full" else "sampled"
    nca = (
        "neighbourhood component analysis (NCA; stochastic gradient descent on "
        f"{pairs} pairs of images)"
    )
    best = f"kept the best {limit:,}" + (" where there were more" if min(widths) <= limit else "")
    stages = []
    if max(widths) > limit and "chi-square" in settings.selector:
        stages.append(f"a chi-square test {best}")
    if max(widths) > limit and settings.selector == "nca":
        stages.append(f"{nca} {best}")
    if "inca" in settings.selector:
        min_count, max_count = min(settings.min_features, *widths), min(limit, max(widths))
        stages.append(
            f"{nca} ranked them, and the number kept ({min_count:,} to {max_count:,}) was the "
            "one with the lowest cross-validated error of a nearest-neighbour classifier (INCA)"
        )
    scope = "In each layer, features" if len(settings.patch_sizes) > 1 else "Features"
    return f"{scope} were min-max scaled, and {'; then '.join(stages) or 'all were kept'}."


def _describe_classifiers(settings: PatchSettings) -> str:
    names = ", ".join(CLASSIFIER_TITLES[kind] for kind in settings.classifiers)
    subject = (
        "The classifiers ({}) were" if len(settings.classifiers) > 1 else "The classifier ({}) was"
    )
    if not settings.tuning_evaluations:
        return f"{subject.format(names)} trained with the fixed settings of {settings.title}."
    per_second = " per second" if settings.tuning_per_second else ""
    return (
        f"{subject.format(names)} tuned by Bayesian optimisation (expected improvement{per_second} "
        f"plus, at most {settings.tuning_evaluations} evaluations)."
    )


def _describe_decision(settings: PatchSettings) -> str:
    if settings.uses_voting:
        return (
            "The predictions were combined by iterative majority voting, and the best single "
            "result or vote on the inner folds decided."
        )
    if len(settings.list_layers()) * len(settings.classifiers) > 1:
        return "The one that scored best on the inner folds decided."
    return ""
