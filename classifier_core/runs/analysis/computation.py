"""Compute the analyses that a request names from scored images."""

import math
import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from classifier_core.datasets.metadata import parse_values
from classifier_core.datasets.tables.columns import is_subject_heading
from classifier_core.evaluation import clinical_utility, subgroups, units
from classifier_core.evaluation.analyses import Analyses
from classifier_core.evaluation.analysis_settings import AnalysisError, AnalysisRequest
from classifier_core.evaluation.calibration_curve import CalibrationCurve
from classifier_core.evaluation.comparators import Comparator, build_comparator
from classifier_core.evaluation.intervals import MIN_GROUPS
from classifier_core.evaluation.metadata_baseline import score_metadata_baseline
from classifier_core.evaluation.performance import (
    estimate_auc,
    measure_performance,
    select_rows,
    sum_positive_probabilities,
)
from classifier_core.evaluation.screening import merge_classes
from classifier_core.evaluation.verdicts import NO_LABEL
from classifier_core.reporting.scored_images import ScoredImages
from classifier_core.reporting.wording import get_unit_noun
from classifier_core.runs.analysis_columns import find_heading, find_subgroup_column
from classifier_core.text import parse_boolean, quote_names

#: The columns that get subgroups without being asked for.
_DEMOGRAPHIC_HEADING = re.compile(r"(patient.?)?(age|sex|gender|race|ethnicity)(\W.*|_.*)?", re.I)
_BINARY_CALLS = {"yes": True, "positive": True, "no": False, "negative": False}
_NO_POSITIVE_CLASS = "This needs positive classes: choose them, and leave at least one out."


def compute_analyses(scored: ScoredImages, request: AnalysisRequest) -> Analyses:
    """Return the analyses of ``request``, and those that need no setting.

    One that the data cannot support is replaced by its reason, in ``analysis_notes``.

    Raises
    ------
    AnalysisError
        If ``request`` names an unknown class.
    """
    names = list(dict.fromkeys(request.positive_class or scored.positive_classes))
    if unknown := [name for name in names if name not in scored.classes]:
        raise AnalysisError(
            f"There is no class “{unknown[0]}”. The classes: {quote_names(scored.classes, 20)}."
        )
    if len(names) == len(scored.classes):
        raise AnalysisError("Every class is positive. Leave at least one out.")
    request = request.model_copy(update={"positive_class": tuple(names)})
    return _Analyser(scored, request).compute_analyses()


def list_default_subgroup_columns(scored: ScoredImages) -> list[str]:
    """Return the marked and the demographic columns that have more than one value."""
    return [
        heading
        for heading, values in scored.columns.items()
        if (heading in scored.marked_columns or _DEMOGRAPHIC_HEADING.fullmatch(heading))
        and scored.column_kinds[heading] != "text"
        and len(set(values)) > 1
    ]


class _Analyser:
    def __init__(self, scored: ScoredImages, request: AnalysisRequest) -> None:
        self._scored, self._request, self._held_out = scored, request, scored.held_out
        self._positives = [scored.classes.index(name) for name in request.positive_class]
        #: The predictions as the rest (0) and the positive classes (1), if there are any.
        self._merged, self._merged_positives = self._held_out, self._positives
        if self._positives:
            self._merged = merge_classes(self._held_out, request.positive_class)
            self._merged_positives = [1]
        self._result = Analyses(
            analysis_settings=request,
            group_from=scored.group_from,
            deployed_aggregation=scored.aggregation,
            has_validation_folds=scored.folds is not None,
        )

    def compute_analyses(self) -> Analyses:
        scored, request, result = self._scored, self._request, self._result
        result.overall = self._measure_subgroup("All", range(len(scored.files)))
        for text in request.by or list_default_subgroup_columns(scored):
            with self._record_failure("subgroups", text):
                self._add_subgroups(*find_subgroup_column(text, scored.columns))
        for name in (None, *dict.fromkeys(request.score_by)):
            with self._record_failure("unit_scores", f"By {name or get_unit_noun(result)}"):
                result.unit_scores.append(self._score_units(name))
        for name in dict.fromkeys(request.readers):
            with self._record_failure("comparators", name):
                result.comparators.append(self._compare_column(find_heading(name, scored.columns)))
        if request.baseline_columns:
            with self._record_failure("comparators", "Without the image"):
                headings = [find_heading(n, scored.columns) for n in request.baseline_columns]
                result.metadata_baseline = score_metadata_baseline(
                    self._merged,
                    self._merged_positives,
                    {heading: scored.parse_column(heading) for heading in headings},
                )
        if self._positives or request.prevalence:
            with self._record_failure("decision_curve", "Net benefit and predictive values"):
                self._add_clinical_utility()
        return result

    @contextmanager
    def _record_failure(self, field: str, subject: str) -> Iterator[None]:
        try:
            yield
        except AnalysisError as error:
            note = f"{subject}: not computed. {error}"
            self._result.analysis_notes.setdefault(field, []).append(note)

    def _measure_subgroup(self, value: str, rows: Sequence[int]) -> subgroups.Subgroup:
        patients = self._scored.patients
        result = subgroups.measure_subgroup(self._held_out, self._positives, patients, value, rows)
        for name, states in self._scored.finding_states.items():
            known_rows = [row for row in rows if states[row] is not None]
            probabilities = self._scored.finding_probabilities[name]
            result.finding_aucs[name] = estimate_auc(
                np.array([states[row] for row in known_rows], bool),
                np.array([probabilities[row] for row in known_rows]),
                self._held_out.groups[known_rows],
            )
        return result

    def _add_subgroups(self, heading: str, cut_points: list[float]) -> None:
        if cut_points and self._scored.column_kinds[heading] != "number":
            raise AnalysisError("Cut points need a column of numbers.")
        assignment = subgroups.assign_subgroups(self._scored.parse_column(heading), cut_points)
        self._result.subgroups[heading] = [
            self._measure_subgroup(value, rows) for value, rows in assignment.items()
        ]

    def _list_unit_ids(self, heading: str | None) -> Sequence[Hashable | None]:
        scored, patients = self._scored, self._scored.patients
        if heading is None:
            if patients is None:
                raise AnalysisError(
                    f"{len(scored.files) - scored.patient_id_count:,} of {len(scored.files):,} "
                    "images have no patient or specimen id."
                )
            return patients
        values = scored.columns[heading]
        if patients and not is_subject_heading(heading):
            # "left", or lesion 1, names a different unit in each patient.
            return [
                (p, value) if value else None for p, value in zip(patients, values, strict=True)
            ]
        if (count := len(set(values) - {""})) < MIN_GROUPS:
            raise AnalysisError(
                f"Its {count} values do not identify a unit, and there are no patient ids to "
                "combine them with."
            )
        return [value or None for value in values]

    def _score_units(self, name: str | None) -> units.UnitScore:
        scored = self._scored
        heading = None if name is None else find_heading(name, scored.columns)
        unit_ids = self._list_unit_ids(heading)
        rows = units.group_unit_rows(unit_ids, scored.digests)
        if all(len(unit) == 1 for unit in rows):
            raise AnalysisError("Each has one image, so the scores are those of the images.")
        score = units.score_units(
            self._held_out, self._positives, rows, heading, unit_ids.count(None)
        )
        if rule := scored.verdict_rule:
            outcomes = np.array(scored.outcomes)
            labels = np.where(outcomes == "answered", scored.deployed, NO_LABEL)
            score.verdicts = units.count_verdicts(
                self._held_out, rows, rule, labels, outcomes == "unfamiliar"
            )
        return score

    def _map_calls(self, texts: set[str]) -> dict[str, int]:
        """Return the index among the merged classes for those of ``texts`` that are a call."""
        scored, positives = self._scored, self._request.positive_class
        names = scored.class_aliases | {name: name for name in scored.classes}
        folded = {text.casefold(): name for text, name in names.items()}
        by_name, by_boolean = {}, {}
        for text in texts:
            if (name := names.get(text) or folded.get(text.casefold())) in scored.classes:
                by_name[text] = int(name in positives) if positives else scored.classes.index(name)
            is_positive = _BINARY_CALLS.get(text.casefold(), parse_boolean(text))
            if positives and is_positive is not None:
                by_boolean[text] = int(is_positive)
        # Never both: with the classes 1 and 2, a column of 0 and 1 would have no positive call.
        return by_boolean if len(by_boolean) > len(by_name) else by_name

    def _compare_column(self, heading: str) -> Comparator:
        texts, positives = self._scored.columns[heading], self._merged_positives
        distinct = set(texts) - {""}
        indices = self._map_calls(distinct)
        if len(indices) == len(distinct):
            rows = np.flatnonzero(list(map(bool, texts)))
            calls = np.array([indices[texts[row]] for row in rows])
            return build_comparator(heading, select_rows(self._merged, rows), positives, calls)
        if self._scored.column_kinds[heading] != "number":
            unknown = quote_names(sorted(distinct - indices.keys()))
            raise AnalysisError(
                f"These values are not classes: {unknown}. A column must hold class names, or, "
                "with positive classes, yes and no, 1 and 0, or a score. Leave unread images blank."
            )
        if not positives:
            raise AnalysisError(_NO_POSITIVE_CLASS)
        numbers = parse_values("number", texts)
        values = np.array([math.nan if number is None else number for number in numbers], float)
        rows = np.isfinite(values)
        if len(np.unique(self._merged.truth[rows])) < 2:
            raise AnalysisError("An AUC needs a score for both positive and negative images.")
        held_out = select_rows(self._merged, rows)
        return build_comparator(heading, held_out, positives, values=values[rows])

    def _add_clinical_utility(self) -> None:
        scored, result, positives = self._scored, self._result, self._positives
        if not positives:
            raise AnalysisError(_NO_POSITIVE_CLASS)
        is_positive = self._merged.truth == 1
        if is_positive.all() or not is_positive.any():
            raise AnalysisError("They need both positive and negative images.")
        inputs = is_positive, sum_positive_probabilities(self._merged, [1]), self._merged.groups
        result.decision_curve = clinical_utility.compute_decision_curve(*inputs)
        result.calibration_curve = CalibrationCurve.from_probabilities(*inputs)
        if (prevalence := self._request.prevalence) is None:
            return
        decisions = {False: scored.predicted}
        has_deployed_positives = set(self._request.positive_class) == set(scored.positive_classes)
        if scored.has_target_sensitivity and has_deployed_positives:
            # An external validation's predictions are already those of the cut-off.
            decisions = {} if scored.deployed == scored.predicted else decisions
            decisions[True] = scored.deployed
        for at_target, labels in decisions.items():
            held_out = replace(self._held_out, predicted=np.array(labels))
            performance = measure_performance(held_out, positives)
            sensitivity, specificity = map(performance.get_estimate, ("sensitivity", "specificity"))
            result.predictive_values.append(
                clinical_utility.compute_predictive_values(
                    sensitivity, specificity, prevalence, at_target
                )
            )
