"""The methods and results of a run as manuscript text, by subheading."""

from itertools import chain

from classifier_core.evaluation.intervals import MIN_GROUPS
from classifier_core.evaluation.scores import Binary, Estimate, Score
from classifier_core.formatting import format_exact_percent, format_list
from classifier_core.inference.provenance import FlowStep
from classifier_core.methods import describe_method
from classifier_core.reporting import label_provenance, wording
from classifier_core.reporting.analyses.exhibits import format_estimate
from classifier_core.reporting.analyses.sections import list_report_sections
from classifier_core.reporting.report import Report
from classifier_core.reporting.targets import describe_study, describe_target_results
from classifier_core.reporting.wording import format_percent
from classifier_core.text import format_count

#: Sentences by subheading.
Sections = dict[str, list[str]]

DATA, MODEL, VALIDATION, STATISTICS = "Data", "Model", "Validation", "Statistical analysis"
FLOW, PERFORMANCE = "Images and exclusions", "Performance"
DECISION_RULE, PAPER_PROTOCOL = "The stored model's decision rule", "Comparison with the literature"
_CI = "95% CI "
NESTED_VALIDATION = (
    "Scaling, feature selection, tuning and every other choice of the method that uses labels "
    "were repeated inside each training fold."
)
DECISION_NOTE = (
    "Sensitivity and specificity are those of the method's own decision, which is not a "
    "probability cut-off of 0.5; probabilities were calibrated to the classes' frequencies."
)
#: Sentences for the methods paragraph, by the heading in ``FitDetails.facts``.
_FACT_TEMPLATES = {
    "Features kept": "The stored model kept these numbers of features ({}).",
    "Weight of each block": "The stored model weighted the blocks as follows: {}.",
    "Intensity groups": "The stored model was fitted on {}.",
}


def list_citations(report: Report) -> tuple[str, ...]:
    _, citations = describe_method(report.method, report.settings["options"])
    return (
        *citations,
        "Clopper CJ, Pearson ES. The use of confidence or fiducial limits illustrated in the case "
        "of the binomial. Biometrika 26, 404-413 (1934).",
    )


def build_methods_sections(report: Report) -> Sections:
    """Describe what the run did. Numbers in brackets refer to ``list_citations``."""
    description, citations = describe_method(report.method, report.settings["options"])
    references = ", ".join(str(number + 1) for number in range(len(citations)))
    return _drop_empty(
        {
            DATA: [
                *_describe_data(report),
                *describe_study(report),
                *wording.describe_cohort_edits(report.cohort),
                *describe_manual_edits(report),
            ],
            MODEL: [
                f"The method was {report.title}{f' [{references}]' if references else ''}.",
                description,
                *_describe_sampling(report),
                *_describe_stored_fit(report),
            ],
            VALIDATION: [*_describe_validation(report), *describe_history(report)],
            STATISTICS: _describe_statistics(report, interval_reference=len(citations) + 1),
            "Further analyses": [section.method for section in list_report_sections(report)],
        }
    )


def build_results_sections(report: Report) -> Sections:
    """State what the run measured."""
    analyses: Sections = {}
    for section in list_report_sections(report):
        analyses.setdefault(section.title.removesuffix(": test set"), []).append(section.result)
    return _drop_empty(
        {
            FLOW: [_describe_flow_step(report, step) for step in report.cohort.flow],
            PERFORMANCE: _describe_performance(report),
            **analyses,
            DECISION_RULE: [
                describe_threshold(report),
                *wording.describe_target_sensitivity(report),
                wording.describe_prediction_sets(report.prediction_sets),
                *_describe_verdicts(report),
                label_provenance.describe_validation_bias(report),
            ],
            PAPER_PROTOCOL: [
                f"With {report.paper_folds} random folds of images and choices made on all images, "
                "as is common in the literature, accuracy was "
                f"{format_percent(report.paper_protocol.accuracy)}.",
                "That protocol is optimistic, and does not estimate performance on new data.",
            ],
        }
    )


def build_methods_paragraph(report: Report) -> str:
    return " ".join(chain.from_iterable(build_methods_sections(report).values()))


def build_results_paragraph(report: Report) -> str:
    return " ".join(chain.from_iterable(build_results_sections(report).values()))


def _drop_empty(sections: Sections) -> Sections:
    return {
        key: non_empty
        for key, texts in sections.items()
        if (non_empty := list(filter(None, texts)))
    }


def _describe_data(report: Report) -> list[str]:
    score = report.validation
    classes = "; ".join(f"{row.name}: {row.images:,}" for row in score.per_class)
    images = format_count(score.images, "image")
    task = f"classify {images} into {len(report.classes)} classes ({classes})"
    if report.findings:
        task = f"predict {len(report.findings.per_finding)} findings in {images} ({classes})"
    sentences = [f"We used Patchlens {report.provenance.versions['patchlens']} to {task}."]
    if report.synthetic:
        sentences.append(wording.SYNTHETIC_WARNING)
    return sentences


def _describe_flow_step(report: Report, step: FlowStep) -> str:
    images = format_count(step.count, "image")
    if step.patient_count:
        units = wording.get_unit_noun(report, plural=step.patient_count > 1)
        images += f" from {step.patient_count:,} {units}"
    reasons = "; ".join(
        f"{each.reason[0].lower()}{each.reason[1:]}, n = {each.count:,}" for each in step.exclusions
    )
    excluded_count = sum(each.count for each in step.exclusions)
    return {
        "files": "",
        "images": f"The data held {images}.",
        "cohort": reasons and f"We excluded {excluded_count:,} ({reasons}), which left {images}.",
        "validation": f"Cross-validation used {images}.",
        "test": f"The test set had {images}.",
    }[step.stage]


def _describe_sampling(report: Report) -> list[str]:
    settings = [tuning.settings for tuning in report.details.tuning.values()]
    templates = {
        "sample": "Each SVM was trained on a random sample of {:,} of its training images, in "
        "which only the largest classes were thinned.",
        "rows_per_member": "Each SVM was the average of several, trained on samples of {:,} images "
        "that together held every training image, and that favoured the smallest classes.",
    }
    return [
        template.format(size)
        for key, template in templates.items()
        for size in {each[key] for each in settings if key in each}
    ]


def _describe_stored_fit(report: Report) -> list[str]:
    """State what the fit on all training images chose, which the settings alone do not say."""
    facts = report.details.facts
    sentences = [
        template.format(facts[heading].rstrip("."))
        for heading, template in _FACT_TEMPLATES.items()
        if heading in facts
    ]
    if len(report.parts) > 1 and report.details.chosen:
        sentences.append(f"The stored model's decision is that of “{report.details.chosen}”.")
    return sentences


def describe_folds(report: Report) -> str:
    scheme = f"stratified {report.folds}-fold cross-validation"
    units = [wording.get_unit_noun(report)] if report.grouped else []
    if report.folds == report.validation.groups:
        scheme = "leave-one-cluster-out cross-validation"
    units += ["DICOM study"] if report.cohort.has_dicom_studies else []
    units += ["source file", "set of duplicate images"]
    caveat = f"; {wording.describe_missing_ids(report)}, so the score is per image"
    if report.sites:
        return (
            f"Performance was estimated by holding out each value of “{report.sites.column}” in "
            f"turn (seed {report.settings['seed']}). No {format_list(units, 'or')} was both "
            f"trained on and scored in one fit{'' if report.grouped else caveat}."
        )
    return (
        f"Performance was estimated by {scheme} (seed {report.settings['seed']}), keeping each "
        f"{format_list(units)} in one fold, which gave "
        f"{format_count(report.validation.groups, 'independent cluster')} of images"
        f"{'' if report.grouped else caveat}."
    )


def describe_test_set(report: Report) -> str:
    """Say how the test set was chosen; "" if there is none."""
    if not report.test:
        return ""
    column, values = report.settings["test_column"], report.settings["test_values"]
    origin = f"{column}: {', '.join(values)}" if column else "the dataset's own split"
    if (labels := report.provenance.labels) and labels.random_in_test:
        sample = "a random sample, labelled without suggestions"
        is_whole = labels.random_in_test == report.test.images
        origin = sample if is_whole else f"{origin}, and {labels.random_in_test:,} from {sample}"
    return (
        f"A further {format_count(report.test.images, 'image')} ({origin}) formed a test set that "
        "was never trained on, and was scored by the model fitted on all other images."
    )


def _describe_validation(report: Report) -> list[str]:
    return [
        describe_folds(report),
        NESTED_VALIDATION,
        "Probabilities were calibrated by a logistic map fitted on the other folds' predictions.",
        "Prediction sets came from class-conditional conformal prediction, calibrated by cluster "
        "on the other folds."
        if report.prediction_sets
        else "",
        "An object detector was trained inside the same folds." if report.fields else "",
        describe_test_set(report),
        label_provenance.describe_validation_bias(report),
    ]


def _describe_statistics(report: Report, interval_reference: int) -> list[str]:
    measure = "balanced accuracy, the mean sensitivity of the classes,"
    if report.findings:
        measure = "each finding's area under the ROC curve"
    scored = "the held-out predictions of all folds pooled"
    if label_provenance.is_test_headline(report):
        scored = "the test set"
    return [
        f"The primary measure was {measure} on {scored}, with the image as the unit of analysis.",
        DECISION_NOTE,
        "The area under the ROC curve (AUC) is that of the calibrated probability."
        if report.binary
        else "",
        "Unless stated otherwise, confidence intervals (CI) are Clopper-Pearson intervals "
        f"[{interval_reference}] generalised to clusters: cluster-jackknife variance, with one "
        "worst-case cluster added for each bound.",
        f"A measure that rests on fewer than {MIN_GROUPS} clusters has no interval.",
        "The intervals describe the sampling of the scored images, and not the variation from "
        "training again.",
    ]


def _format_balanced_accuracy(score: Score) -> str:
    return format_estimate(score.get_estimate("balanced_accuracy"), label=_CI)


def _describe_score(opening: str, score: Score, binary: Binary | None) -> list[str]:
    sentences = [f"{opening}, balanced accuracy was {_format_balanced_accuracy(score)}."]
    if binary:
        positive_count = round(binary.prevalence * score.images)
        sentences.append(
            f"For {binary.positive_class} ({positive_count:,} of {score.images:,} images, "
            f"{format_percent(binary.prevalence)}), the AUC was "
            f"{format_estimate(binary.auc, 'decimal', _CI)}, sensitivity "
            f"{format_estimate(binary.decision.sensitivity, label=_CI)} and specificity "
            f"{format_estimate(binary.decision.specificity, label=_CI)}."
        )
    return sentences


def _describe_performance(report: Report) -> list[str]:
    sentences = _describe_score("In cross-validation", report.validation, report.binary)
    if report.test:
        opening = f"On the test set of {format_count(report.test.images, 'image')}"
        test = _describe_score(opening, report.test, report.test_binary)
        is_first = label_provenance.is_test_headline(report)
        sentences = test + sentences if is_first else sentences + test
    if report.findings:
        classes = "The other results are for “{}” against “{}”.".format(*report.classes)
        sentences = [*describe_target_results(report), classes, *sentences]
    else:
        sentences += describe_target_results(report)
    if report.fields:
        target = report.training_target_error or report.abstention.target_error
        sentences.append(
            "On held-out fields, detection and labelling together reached an F1 of "
            f"{format_percent(report.fields.labelled.f1)} at a target error of "
            f"{format_exact_percent(target)}."
        )
    return sentences


def _describe_verdicts(report: Report) -> list[str]:
    if not report.per_group:
        return []
    is_maximum = report.verdicts and report.verdicts.rule.aggregation == "max"
    return [
        f"With one verdict per {wording.get_unit_noun(report)}, from the "
        f"{'maximum' if is_maximum else 'mean'} probabilities of its "
        "distinct images, with a minimum count and a threshold set on the other folds, balanced "
        f"accuracy was {_format_balanced_accuracy(report.per_group)}; "
        f"{report.groups_without_verdict or 0:,} of {report.per_group.images:,} had no "
        "verdict and counted as wrong.",
        f"Another {report.mixed_group_count:,} had several classes, and were left out."
        if report.mixed_group_count
        else "",
    ]


def describe_threshold(report: Report) -> str:
    if report.screening:
        return wording.describe_screening(report.screening)
    point = report.abstention.operating_point
    target = f"a target error of {format_exact_percent(point.target_error)}"
    if report.training_target_error is not None:
        target += f" (changed from {format_exact_percent(report.training_target_error)} afterwards)"
    if not point.reachable:
        return f"No confidence threshold met {target}, so the model abstains on every image."
    counts = f"{point.answered_count:,} of {point.image_count:,} images"
    if point.answered_count:
        error = Estimate(value=point.error, interval=point.error_interval)
        counts += (
            f", {point.wrong_count:,} wrongly, an error of {format_estimate(error, label=_CI)}"
        )
    outcome = f"it answered {counts}. {wording.describe_weak_classes(report)}".strip()
    if point.per_label:
        return (
            f"For {target}, the model abstains below a confidence threshold for each predicted "
            f"class. With thresholds chosen on the other folds' predictions, {outcome}"
        )
    return (
        f"For {target}, the model abstains below a confidence of "
        f"{format_exact_percent(point.thresholds[0] or 0)}, chosen on the pooled predictions; "
        f"{outcome}"
    )


def describe_manual_edits(report: Report) -> list[str]:
    history = report.provenance.history
    sentences = label_provenance.describe_label_sources(report)
    if history.files_rejected:
        sentences.append(f"{format_count(history.files_rejected, 'file')} could not be read.")
    if excluded_count := history.images_left_out - report.cohort.excluded_class_image_count:
        sentences.append(f"We excluded {format_count(excluded_count, 'image')} by hand.")
    if relabelled_count := report.cohort.relabelled_count:
        sentences.append(f"We relabelled {format_count(relabelled_count, 'image')} by hand.")
    return sentences


def describe_history(report: Report) -> list[str]:
    """State the runs and edits that preceded this run. They are recorded only on the site."""
    history = report.provenance.history
    sentences: list[str] = []
    if history.runs_tried is None:
        return sentences
    if report.format_version == 1:
        # Format 1 gave the same number to all runs that were started together.
        sentences.append(f"Up to then, {format_count(history.runs_tried, 'run')} had been started.")
    else:
        batch = f", one of {history.batch_size} started together" if history.batch_size > 1 else ""
        sentences.append(f"This was run number {history.runs_tried} on this dataset{batch}.")
    edits = f"changed {format_count(history.labels_changed, 'label')}"
    if history.images_excluded_after_result is not None:
        edits += f" and excluded {format_count(history.images_excluded_after_result, 'image')}"
    return [*sentences, f"After seeing a result, we {edits}."]
