"""Pool the validation folds, and fit calibration and thresholds to their predictions."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from classifier_core.arrays import Array
from classifier_core.evaluation.abstention import Abstention
from classifier_core.evaluation.held_out import HeldOutPredictions
from classifier_core.evaluation.screening import Screening, ScreeningError
from classifier_core.inference.calibration import CalibrationData, Calibrator, Decisions
from classifier_core.inference.decision_rule import DecisionRule
from classifier_core.inference.screening import build_screening_curve
from classifier_core.methods.base import FitDetails, MethodOutput
from classifier_core.parallel import map_in_threads
from classifier_core.runs.directory import RunDirectory
from classifier_core.runs.finding_calibration import add_finding_calibrations
from classifier_core.runs.stages import FOLD, format_step_name


def _encode_values(values: Sequence[Hashable]) -> Array:
    """Replace each value with its index among the distinct values, in order of appearance."""
    indices: dict[Hashable, int] = {}
    return np.array([indices.setdefault(value, len(indices)) for value in values], np.int32)


class PooledFolds:
    """The out-of-fold outputs of a run, in the order of its training rows.

    Feature selection and tuning never saw these scores, so calibration is fitted on them: on all
    folds for the stored model, and on the other folds for each fold's reported probabilities.
    """

    def __init__(self, run: RunDirectory) -> None:
        self._run = run
        self.truth = run.partition.labels[run.partition.training]
        self._groups = run.partition.groups[run.partition.training]
        self._rows = [np.flatnonzero(run.folds == fold) for fold in np.unique(run.folds)]
        self._fold_outputs: list[MethodOutput] = []
        self.details: list[FitDetails] = []
        for fold in range(len(self._rows)):
            output = run.load_output(format_step_name(FOLD, fold))
            self._fold_outputs.append(output["prediction"])
            self.details.append(FitDetails.model_validate(output["details"]))
        self.output = MethodOutput.merge_outputs(self._fold_outputs, self._rows)

    def _select_rows(self, fold: int | None) -> Array:
        return np.flatnonzero(self._run.folds != fold)

    def fit_calibrator(self, without_fold: int | None = None) -> Calibrator:
        rows, settings = self._select_rows(without_fold), self._run.settings
        name = self._run.positive_class
        positive = None if name is None else self._run.partition.classes.index(name)
        scores = self.output.scores[rows]
        target, groups = settings.target_sensitivity, self._groups[rows]
        calibrator = Calibrator.fit(scores, self.truth[rows], positive, target, groups)
        return add_finding_calibrations(self._run, calibrator, self.output, rows)

    def fit_stored_calibrator(self, without_fold: int | None = None) -> Calibrator:
        """Return ``fit_calibrator`` with the data from which a screening rule is set."""
        rows, calibrator = self._select_rows(without_fold), self.fit_calibrator(without_fold)
        items = self._run.get_training_items()
        data = CalibrationData(
            self.truth[rows],
            self._groups[rows],
            self._run.folds[rows],
            self.output.labels[rows],
            calibrator.predict_labels(self.output).probabilities[rows],
            specimens=_encode_values([items[row].group for row in rows]),
            digests=_encode_values([items[row].digest for row in rows]),
        )
        return replace(calibrator, data=data)

    def fit_screening(self, calibrator: Calibrator) -> Screening | None:
        """Return the rule for the run's target sensitivity, if any. Raises ``ScreeningError``."""
        name, target = self._run.positive_class, self._run.settings.target_sensitivity
        if name is None or target is None:
            return None
        curve = build_screening_curve(self._run.partition.classes, calibrator, [name])
        return curve.find_point(target)

    @cached_property
    def decisions(self) -> Decisions:
        def predict_fold(fold: int) -> Decisions:
            return self.fit_calibrator(fold).predict_labels(self._fold_outputs[fold])

        fold_decisions = map_in_threads(predict_fold, range(len(self._fold_outputs)))
        order = np.argsort(np.concatenate(self._rows))
        return Decisions(
            np.concatenate([decisions.labels for decisions in fold_decisions])[order],
            np.concatenate([decisions.probabilities for decisions in fold_decisions])[order],
        )

    def measure_abstention(self, without_fold: int | None = None) -> Abstention:
        rows = self._select_rows(without_fold)
        held_out = HeldOutPredictions(
            self._run.partition.classes,
            self.truth[rows],
            self._groups[rows],
            self._run.folds[rows],
            self.decisions.labels[rows],
            self.decisions.probabilities[rows],
        )
        target_error = self._run.settings.target_error
        return Abstention.from_held_out(held_out, held_out.predicted, target_error)

    def fit_decision_rule(self, calibrator: Calibrator, without_fold: int) -> DecisionRule:
        """Return the rule of a model that was fitted without a fold, with no prediction sets."""
        abstention = self.measure_abstention(without_fold).find_rule()
        try:
            screening = self.fit_screening(calibrator)
        except ScreeningError:
            screening = None
        return DecisionRule(self._run.partition.classes, abstention, screening=screening)
