"""Sentences about a result, shared by the pages, the commands and the downloaded report."""

import re

from classifier_core.evaluation.analyses import Analyses
from classifier_core.evaluation.intervals import Interval
from classifier_core.evaluation.prediction_sets import PredictionSets
from classifier_core.evaluation.scores import Binary, Diagnostic, Score
from classifier_core.evaluation.screening import COHORT_SIZE, Screening
from classifier_core.formatting import format_exact_percent, format_list
from classifier_core.inference.provenance import Cohort
from classifier_core.reporting import label_provenance
from classifier_core.reporting.report import Report
from classifier_core.text import format_count

SYNTHETIC_WARNING = "The images were synthetic, so these scores say nothing about real ones."
#: Shown in place of an interval that too few independent patients or images lie behind.
NO_INTERVAL = "sample too small"
#: What one group is, by a word in the name of the column that the groups came from.
_UNIT_NOUNS = {
    "patient": ("patient", "subject", "participant", "person", "dicom"),
    **{noun: (noun,) for noun in ("lesion", "specimen", "slide", "sample", "eye", "clip")},
}

#: A class is named as weak if its coverage is below this fraction of the overall coverage, or its
#: error rate is more than twice the target.
_MIN_RELATIVE_COVERAGE = 0.5


def format_percent(fraction: float | None, digits: int = 1) -> str:
    """Format ``fraction``. Only exact values are shown as 0% or 100%: 0.9999 is ">99.9%"."""
    if fraction is None:
        return "–"
    text, resolution = f"{100 * fraction:.{digits}f}", 10.0**-digits
    if 0 < fraction < 1 and float(text) in (0, 100):
        return f"<{resolution:g}%" if fraction < 0.5 else f">{100 - resolution:g}%"
    return f"{text}%"


def format_interval(interval: Interval | None) -> str:
    return NO_INTERVAL if interval is None else " to ".join(map(format_percent, interval))


def format_balanced_accuracy(score: Score) -> str:
    """Format the balanced accuracy, as in "87.0% (95% interval 80.1% to 92.3%)"."""
    interval = score.intervals["balanced_accuracy"]
    uncertainty = (
        f"95% interval {format_interval(interval)}"
        if interval
        else f"{NO_INTERVAL} for an interval"
    )
    return f"{format_percent(score.balanced_accuracy)} ({uncertainty})"


def format_prevalence(fraction: float) -> str:
    """Format ``fraction`` with three significant digits, since a prevalence can be very low."""
    return f"{100 * fraction:.3g}%"


def get_unit_noun(report: Analyses, plural: bool = False) -> str:
    """Return the readers' word for one group: "patient" only if the data say that it is one."""
    words = re.findall(r"[a-z]+", report.group_from.lower())
    suffix = "s" if plural else ""
    for noun, keywords in _UNIT_NOUNS.items():
        if any(word in (key, f"{key}s", f"{key}id") for word in words for key in keywords):
            return noun + suffix
    return f"patient{suffix} or specimen{suffix}"


def format_fact_heading(heading: str) -> str:
    """Return a heading of ``FitDetails.facts``, translating one that only stored reports have."""
    return "Reference images kept in the model" if heading == "Landmarks" else heading


def describe_missing_ids(report: Report) -> str:
    """Return a clause on how many images named a patient, for a report that is not grouped."""
    if not report.images_with_patient_id:
        return "no patients were named"
    return (
        f"only {report.images_with_patient_id:,} of the {report.validation.images:,} images had a "
        "patient id"
    )


def build_headline(report: Report) -> str:
    score = label_provenance.get_headline_score(report)
    images = "held-out images"
    if label_provenance.is_test_headline(report):
        images = label_provenance.describe_test_headline(report)
        images += "," * report.grouped
    elif report.grouped:
        images = "images"
    if report.grouped:
        images += f" from new {get_unit_noun(report, plural=True)}"
    percentage = format_percent(score.balanced_accuracy, 0)
    sentences = [
        f"Right on {percentage} of {images}, averaged over classes.",
        _describe_headline_limits(report, score),
        "" if report.grouped else _describe_ungrouped_score(report),
    ]
    return " ".join(filter(None, sentences))


def _describe_headline_limits(report: Report, score: Score) -> str:
    if label_provenance.is_test_headline(report):
        absent = [f"“{row.name}”" for row in score.per_class if not row.images]
        return f"It has no image of {format_list(absent, 'or')}: label more." if absent else ""
    if label_provenance.describe_validation_bias(report):
        return (
            "The labels came from selected images or accepted suggestions, so this score is "
            "biased: score the model on a random sample that is labelled without suggestions."
        )
    return ""


def _describe_ungrouped_score(report: Report) -> str:
    remedy = (
        "give every image one"
        if report.images_with_patient_id
        else "add a label table with a patient column"
    )
    return (
        f"{describe_missing_ids(report).capitalize()}, so the score is per image and may flatter: "
        f"{remedy}."
    )


def describe_missed_sensitivity(binary: Binary | None) -> str:
    """Return a sentence if the measured sensitivity is below its target, or else ""."""
    if binary is None or binary.at_target is None or binary.target_sensitivity is None:
        return ""
    sensitivity = binary.at_target.sensitivity.value
    if sensitivity is None or sensitivity >= binary.target_sensitivity:
        return ""
    return (
        f"The target of {format_exact_percent(binary.target_sensitivity)} sensitivity was missed: "
        f"the stored cut-off gave {format_percent(sensitivity)}."
    )


def describe_target_sensitivity(report: Report) -> list[str]:
    """Return sentences on the stored cut-off's results, if the run had a target sensitivity."""
    sentences = []
    if (binary := report.binary) and binary.at_target and binary.target_sensitivity:
        sentences += [
            f"The stored model's cut-off for {format_exact_percent(binary.target_sensitivity)} "
            f"sensitivity to {binary.positive_class} was chosen on the pooled validation "
            f"predictions, where it gave {_describe_diagnostic(binary.at_target)}.",
            describe_missed_sensitivity(binary),
            "Balanced accuracy is given for the method's own decision, without that cut-off.",
        ]
    if (binary := report.test_binary) and binary.at_target:
        sentences += [
            f"On the test set, that cut-off gave {_describe_diagnostic(binary.at_target)}.",
            describe_missed_sensitivity(binary),
        ]
    return list(filter(None, sentences))


def describe_external_diagnostic(binary: Binary | None) -> list[str]:
    """Return sentences on the deployed rule's sensitivity and specificity on another dataset."""
    if binary is None:
        return []
    diagnostic = _describe_diagnostic(binary.at_target or binary.decision)
    sentences = [f"For {binary.positive_class}, the model had {diagnostic}."]
    return list(filter(None, [*sentences, describe_missed_sensitivity(binary)]))


def _describe_diagnostic(diagnostic: Diagnostic) -> str:
    return (
        f"a sensitivity of {format_percent(diagnostic.sensitivity.value)} and a specificity of "
        f"{format_percent(diagnostic.specificity.value)}"
    )


def describe_paper_protocol(report: Report) -> str:
    reason = "settings are chosen on the very images that are scored"
    if report.grouped:
        reason = f"one patient's images fall on both sides of a fold, and {reason}"
    note = f"For comparison with the literature only. It tends to be higher because {reason}."
    return f"{note} {describe_unconverged(report)}".strip()


def describe_unconverged(report: Report) -> str:
    """Name the parts that did not converge under the paper protocol; "" if all did."""
    if not report.paper_unconverged:
        return ""
    return (
        "Under the paper protocol, the SVM solver stopped at its step limit without converging "
        f"in: {'; '.join(report.paper_unconverged)}."
    )


def describe_screening(screening: Screening) -> str:
    """Describe a screening rule's validation and its effect at the clinic's prevalence."""
    effect = screening.effect
    sensitivity, specificity = (
        f"{format_percent(estimate.value)} (95% interval {format_interval(estimate.interval)})"
        for estimate in (screening.sensitivity, screening.specificity)
    )
    return (
        f"The model screens for {screening.positive_name}, with a target sensitivity of "
        f"{format_exact_percent(screening.target_sensitivity)}. On folds that did not set the "
        f"cut-off, sensitivity was {sensitivity} and specificity {specificity}. Of "
        f"{COHORT_SIZE:,} patients at a prevalence of {format_prevalence(screening.prevalence)}, "
        f"it would refer {effect.true_positives + effect.false_positives:,}, of whom "
        f"{effect.true_positives:,} are positive, and miss {effect.false_negatives:,}."
    )


def describe_prediction_sets(sets: PredictionSets | None) -> str:
    """Describe the sets' size and lowest coverage; "" for a model that has no sets."""
    if sets is None:
        return ""
    sentences = sets.describe_never_excluded()
    if not all(row.never_excluded for row in sets.per_class):
        lowest = min(row.coverage.value or 0 for row in sets.per_class if row.group_count)
        sentences.insert(
            0,
            f"On average, {sets.mean_size:.1f} of the {len(sets.per_class)} classes are not ruled "
            f"out. Each true class stayed in at least {format_percent(lowest)} of the time "
            f"(target {format_exact_percent(sets.target_coverage)}).",
        )
    return " ".join(sentences)


def describe_decision_rule(report: Report) -> str:
    """Describe the rule that decides the stored model's results."""
    if report.screening:
        return describe_screening(report.screening)
    return f"{report.no_screening_reason or ''} {_describe_operating_point(report)}".strip()


def describe_abstention(report: Report) -> str:
    """Return ``describe_decision_rule``, and the note on biased labels if one is due."""
    rule = describe_decision_rule(report)
    return f"{rule} {label_provenance.describe_validation_bias(report)}".strip()


def _describe_operating_point(report: Report) -> str:
    point = report.abstention.operating_point
    target = format_exact_percent(point.target_error)
    if not point.reachable:
        return (
            f"The target of {target} error is out of reach, so every answer will be “unsure”. "
            "Add patients, try another method, or allow a higher error."
        )
    if not point.answered_count:
        return (
            f"The target of {target} error is met only with all folds together, so no fold is left "
            "to test the thresholds on. Add patients, or allow a higher error."
        )
    note = (
        f"To keep its error under {target}, the model answers "
        f"{format_percent(point.answered, 0)} of images and is wrong on "
        f"{format_percent(point.error)} of those ({point.wrong_count:,} of "
        f"{point.answered_count:,}; 95% interval {format_interval(point.error_interval)})"
        f"{', measured on folds that did not set the thresholds' if point.per_label else ''}."
    )
    return f"{note} {describe_weak_classes(report)}".strip()


def describe_weak_classes(report: Report) -> str:
    """Name the true classes that are answered much less often, or much less well; else ""."""
    point = report.abstention.operating_point
    weak = [
        f"{row.name} ({format_percent(row.answered, 0)} answered"
        + (")" if row.error is None else f", {format_percent(row.error, 0)} of those wrong)")
        for row in point.per_class
        if row.answered < _MIN_RELATIVE_COVERAGE * point.answered
        or (row.error or 0) > 2 * point.target_error
    ]
    return f"It does much worse on {'; '.join(weak)}." if weak else ""


def describe_cohort_edits(cohort: Cohort) -> list[str]:
    sentences = [
        f"The class {sources[0]} was renamed {name}."
        if len(sources) == 1
        else f"The classes {format_list(sources)} were merged into {name}."
        for name, sources in cohort.class_sources.items()
    ]
    if excluded := cohort.excluded_classes:
        noun = "class" if len(excluded) == 1 else "classes"
        images = format_count(cohort.excluded_class_image_count, "image")
        sentences.append(f"We excluded the {noun} {format_list(excluded)} ({images}).")
    if margins := cohort.margins:
        sides = format_list(
            f"{side} {format_exact_percent(margins[side])}"
            for side in ("left", "top", "right", "bottom")
            if margins[side]
        )
        action = "blanked" if margins["blank"] else "cropped"
        sentences.append(f"The margins of each image ({sides}) were {action}.")
    return sentences
