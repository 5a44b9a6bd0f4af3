"""Sentences on how a run's labels were obtained, and which scores that biases."""

from classifier_core.evaluation.scores import Score
from classifier_core.formatting import format_list
from classifier_core.inference.card import Card
from classifier_core.reporting.report import Report
from classifier_core.text import format_count


def is_test_headline(result: Report | Card) -> bool:
    return bool(result.test and (labels := result.provenance.labels) and labels.is_test_headline)


def get_headline_score(result: Report | Card) -> Score:
    """Return the score to quote: the test set's if the training labels are a biased sample."""
    return result.test if result.test and is_test_headline(result) else result.validation


def describe_label_sources(report: Report) -> list[str]:
    if not (labels := report.provenance.labels):
        return []
    counts = {
        "imported": labels.imported,
        "entered without a suggestion for a random sample of the images": labels.random,
        "entered for images selected by active learning or by the labeller": labels.entered,
        "accepted from a model's suggestion": labels.accepted,
    }
    clauses = [f"{n:,} {'was' if n == 1 else 'were'} {text}" for text, n in counts.items() if n]
    sentences = [f"Of the labels, {format_list(clauses)}."]
    if labels.undecided:
        images = format_count(labels.undecided, "image")
        sentences.append(f"The labeller could not classify {images}, which we did not use.")
    return sentences


def describe_validation_bias(result: Report | Card) -> str:
    """Return which figures the labelling biases, or "" if it biases none."""
    if not ((labels := result.provenance.labels) and labels.is_biased):
        return ""
    causes = "Selected images are not a random sample"
    if labels.accepted:
        causes += ", and accepting a model's labels or corrections inflates a model's score"
    outcome = (
        "only the test set's scores are unbiased"
        if is_test_headline(result)
        else "no independently labelled test set was scored, so no estimate is unbiased"
    )
    return (
        f"{causes}. Cross-validation, and the calibration, abstention and prediction sets derived "
        f"from it, may therefore be biased: {outcome}."
    )


def describe_test_headline(report: Report) -> str:
    """Say which images the headline describes, if they are the test set."""
    assert report.test
    assert report.provenance.labels
    images = format_count(report.test.images, "image")
    if report.provenance.labels.random_in_test == report.test.images:
        return f"a random sample of {images}, labelled without suggestions"
    return f"a test set of {images}, labelled without suggestions"
