import pytest

from classifier_core.classifiers.base import Tuning
from classifier_core.reporting.paragraphs import build_methods_paragraph
from classifier_core.reporting.wording import format_percent


@pytest.mark.parametrize(
    ("fraction", "digits", "text"),
    [(0.997, 0, ">99%"), (1, 0, "100%"), (0.0002, 1, "<0.1%"), (0, 1, "0.0%"), (0.871, 0, "87%")],
)
def test_a_fraction_is_never_rounded_to_all_or_to_nothing(fraction, digits, text):
    assert format_percent(fraction, digits) == text


def test_the_methods_paragraph_says_when_an_svm_saw_only_a_sample(example_run):
    report = example_run.load_report()
    assert "random sample" not in build_methods_paragraph(report)
    tuning = dict.fromkeys(["30 px", "60 px"], Tuning(settings={"sample": 20_000}))
    details = report.details.model_copy(update={"tuning": tuning})
    paragraph = build_methods_paragraph(report.model_copy(update={"details": details}))
    assert paragraph.count("random sample of 20,000") == 1
