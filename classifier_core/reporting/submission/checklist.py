"""A reporting checklist on the topics of CLAIM 2024 and TRIPOD+AI, in our own words.

It states only what the run recorded. Everything else is a request to the author.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from classifier_core.formatting import format_list
from classifier_core.methods.base import ResultTable
from classifier_core.reporting import paragraphs
from classifier_core.reporting.analyses.sections import list_sections
from classifier_core.reporting.report import Report
from classifier_core.reporting.study import Study
from classifier_core.reporting.submission.word import format_placeholder
from classifier_core.reporting.targets import describe_study
from classifier_core.reporting.wording import (
    describe_cohort_edits,
    describe_missing_ids,
    get_unit_noun,
)
from classifier_core.text import format_count

INTRODUCTION = (
    "These topics follow CLAIM 2024 and TRIPOD+AI, in other words and in another order. This is "
    "not either guideline's official form: use it to complete the one that your journal asks for. "
    "Plain text comes from the run's record. Highlighted text is what the software cannot know."
)


class Topic(NamedTuple):
    title: str
    #: What the run recorded, and what the author must add. Either may be empty.
    record: str
    request: str = ""

    @property
    def status(self) -> str:
        if not self.record:
            return "For the author"
        return "Partly filled in" if self.request else "Filled in"


def build_checklist(
    report: Report, study: Study, references: Mapping[str, str]
) -> dict[str, ResultTable]:
    """Return a table for each part of a manuscript.

    ``references`` gives the number, such as "Table 1", of each table and figure by its file name.
    """

    def format_references(*names: str) -> str:
        numbers = [references[name] for name in names if name in references]
        return f"See {format_list(numbers)}." if numbers else ""

    parts = {
        "Title, abstract and introduction": _FRONT_TOPICS,
        "Methods: data": list(_list_data_topics(report, study, format_references("flow.pdf"))),
        "Methods: model and analysis": list(_list_analysis_topics(report)),
        "Results": [
            Topic("Numbers included and excluded", format_references("flow.pdf")),
            Topic(
                "Characteristics of each data partition",
                format_references("characteristics.csv"),
                "add clinical characteristics that the label table lacks",
            ),
            Topic(
                "Performance, with uncertainty",
                format_references("finding-scores.csv", "performance.csv", "grades.csv", "roc.pdf"),
            ),
            Topic("Calibration", format_references("calibration.pdf", "reliability.pdf")),
            _build_optional_topic(
                "Performance in subgroups",
                format_references("forest-plot.pdf", "test-forest-plot.pdf"),
                "no subgroup was scored; add that analysis, or say why not",
            ),
            _build_optional_topic(
                "Variation between sites",
                format_references("sites.csv"),
                "sites were not held out in turn; say whether the data have several",
            ),
            _build_optional_topic(
                "Clinical usefulness",
                format_references("decision-curve.pdf", "test-decision-curve.pdf"),
                "no decision curve was computed; say whether one applies",
            ),
            Topic(
                "Errors",
                format_references("validation-confusion.csv", "test-confusion.csv"),
                "review the misclassified images in predictions.csv, and describe them",
            ),
        ],
        "Discussion and declarations": list(_list_closing_topics(report, study)),
    }
    return {
        part: ResultTable(
            title=part,
            columns=["Topic", "Status", "Content"],
            rows=[[topic.title, topic.status, _format_content(topic)] for topic in topics],
        )
        for part, topics in parts.items()
    }


def _format_content(topic: Topic) -> str:
    return f"{topic.record} {topic.request and format_placeholder(topic.request)}".strip()


def _build_optional_topic(title: str, record: str, request_if_absent: str) -> Topic:
    return Topic(title, record, "" if record else request_if_absent)


def _join_sentences(sentences: Sequence[str]) -> str:
    return " ".join(filter(None, sentences))


_FRONT_TOPICS = [
    Topic("Title", "", "name the kind of model, the population and the condition"),
    Topic("Abstract", "", "summarise the design, data, methods, results and conclusion"),
    Topic("Background", "", "give the clinical problem, existing models and known inequalities"),
    Topic("Intended use", "", "say who would use the model, for whom, and at what point of care"),
    Topic("Objectives", "", "state the aims and hypotheses"),
]


def _list_data_topics(report: Report, study: Study, flow_reference: str) -> Iterator[Topic]:
    names = study.origin.dataset_name
    yield Topic("Design", "", "say whether data were collected prospectively, and how sampled")
    yield Topic(
        "Source, setting and dates",
        names and f"The dataset was named “{names}”.",
        "give the centres, the level of care, the dates, and any earlier use of these data",
    )
    yield Topic(
        "Eligibility and target",
        _join_sentences([*describe_study(report), flow_reference]),
        "give the criteria that applied before the files were uploaded, and any treatments",
    )
    sizes = format_list(dict.fromkeys(f"{w} × {h}" for w, h in study.size_range), "to")
    yield Topic(
        "Image acquisition",
        f"The scored images measured {sizes} pixels.",
        "give the devices and the protocol",
    )
    yield Topic("De-identification", "", "say how images and tables were de-identified")
    yield Topic(
        "Preparation",
        _join_sentences(
            [*describe_cohort_edits(report.cohort), *paragraphs.describe_manual_edits(report)]
        )
        or "No class was renamed or excluded, and no margin was removed, in this software.",
        "describe any selection, cropping or processing before the upload",
    )
    column = report.target and report.target.column
    findings = report.target.findings if report.target else []
    noun = "findings" if findings else "classes"
    has_own_labels = not (column or (report.target and report.target.has_finding_columns))
    yield Topic(
        "Reference standard",
        f"The {noun} were {format_list(findings or report.classes)}."
        + (f" Labels were read from {study.label_source}." if has_own_labels else ""),
        "define each class, and justify how the truth was established",
    )
    yield Topic(
        "Annotators",
        "",
        "give their number, qualifications, tools, blinding and agreement",
    )
    yield Topic(
        "Missing data",
        "Images without a label were excluded. Table 1 counts missing values of the metadata.",
        "give the reasons, and account for patients without an image",
    )
    counts = "; ".join(f"{row.name}: {row.images:,}" for row in report.validation.per_class)
    yield Topic(
        "Sample size",
        f"Cross-validation used {format_count(report.validation.images, 'image')} ({counts})."
        + (f" The test set had {report.test.images:,}." if report.test else ""),
        "explain how this size was arrived at, and why it suffices",
    )
    if report.grouped:
        unit = get_unit_noun(report)
        yield Topic(
            "Independence of the partitions",
            f"No {unit} was scored by a fit that had been trained on it. Identifiers were read "
            f"from {study.group_source}.",
            "" if unit == "patient" else "say what they identify; can one patient have several?",
        )
    else:
        yield Topic(
            "Independence of the partitions",
            f"Partitions are by image: {describe_missing_ids(report)}.",
            "say whether one patient can have several images; if so, the scores are optimistic",
        )


def _list_analysis_topics(report: Report) -> Iterator[Topic]:
    methods = paragraphs.build_methods_sections(report)
    analyses = {section.name: section.method for section in list_sections(report)}
    yield Topic(
        "Partitions",
        _join_sentences([paragraphs.describe_folds(report), paragraphs.describe_test_set(report)]),
    )
    yield Topic(
        "Model, initialisation and training",
        f"{report.title}, {'with' if report.pretrained else 'without'} a pretrained network. See "
        "Methods, “Model”. The image is its only input.",
        "say why this method was chosen",
    )
    yield Topic(
        "Selection of the final model",
        _join_sentences([paragraphs.NESTED_VALIDATION, *paragraphs.describe_history(report)]),
        "report other methods or settings that were tried"
        + ("" if report.provenance.history.runs_tried else ", which this run did not record"),
    )
    yield Topic(
        "Class imbalance",
        "Balanced accuracy weights the classes equally. " + paragraphs.DECISION_NOTE,
        "say whether the classes' frequencies are those of the intended population",
    )
    yield Topic(
        "Output and thresholds",
        f"The model gives a probability for each {'finding and ' * bool(report.findings)}class. "
        + paragraphs.describe_threshold(report),
        "justify the target, and say whether it was set before seeing results",
    )
    yield Topic("Measures and uncertainty", _join_sentences(methods[paragraphs.STATISTICS]))
    yield Topic(
        "Fairness",
        analyses.get("subgroups", ""),
        "say which groups matter, whether they were prespecified, and what was done for them",
    )
    yield _build_optional_topic(
        "Comparison with readers or simpler models",
        analyses.get("comparators", ""),
        "this run had no comparator; add one, or say why not",
    )
    yield Topic(
        "External testing",
        f"Each value of “{report.sites.column}” was held out in turn." if report.sites else "",
        "say whether any scored images came from another institution or period, and how they "
        "differ. Validations on other datasets have their own reports, and are not included here",
    )
    yield Topic("Robustness and explanations", "", "report any such analysis; this run has none")
    versions = report.provenance.versions
    yield Topic("Software", "; ".join(f"{name} {version}" for name, version in versions.items()))


def _list_closing_topics(report: Report, study: Study) -> Iterator[Topic]:
    warnings = "; ".join(study.audit_warnings)
    yield Topic("Interpretation", "", "relate the results to the aims and to earlier studies")
    yield Topic(
        "Limitations",
        warnings and f"The dataset's audit warned: {warnings}.",
        "discuss bias, sample size and generalisability",
    )
    yield Topic("Use in practice", "", "cover poor images, users' expertise and the next steps")
    yield Topic("Ethics", "", "name the committee, and the consent or its waiver")
    yield Topic("Protocol and registration", "", "say where they are, or that there are none")
    yield Topic("Patient and public involvement", "", "describe it, or say that there was none")
    yield Topic("Funding and interests", "", "give the funders, their role, and any conflicts")
    yield Topic(
        "Availability of data, code and model",
        f"The data's SHA-256 fingerprint is {report.provenance.fingerprint}. The directory "
        "reproduce/ has the settings. The model file is not in this package.",
        "say what can be obtained, where, and on what terms",
    )
