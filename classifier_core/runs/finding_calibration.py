"""Calibrate the findings of a multi-label run on its out-of-fold output."""

from classifier_core.arrays import Array
from classifier_core.classifiers.logistic_calibration import LogisticCalibration
from classifier_core.inference.calibration import Calibrator
from classifier_core.inference.findings import MultiLabelCalibrator, get_finding_scores
from classifier_core.methods.base import MethodOutput
from classifier_core.runs.directory import RunDirectory
from classifier_core.runs.targets import UNKNOWN


def _fit_calibrations(
    run: RunDirectory, output: MethodOutput, rows: Array
) -> dict[str, LogisticCalibration]:
    """Fit each finding's calibration on ``rows`` of ``output``, where that finding is known."""
    assert run.target
    training, calibrations = run.partition.training, {}
    groups = run.partition.groups[training]
    for name, states in zip(run.target.findings, run.finding_states[training].T, strict=True):
        known_rows = rows[states[rows] != UNKNOWN]
        scores = get_finding_scores(output, name)[known_rows]
        calibrations[name] = LogisticCalibration.fit(scores, states[known_rows], groups[known_rows])
    return calibrations


def add_finding_calibrations(
    run: RunDirectory, calibrator: Calibrator, output: MethodOutput, rows: Array
) -> Calibrator:
    """Extend ``calibrator``, which was fitted on ``rows`` of ``output``, in a multi-label run."""
    if not ((target := run.target) and target.findings):
        return calibrator
    return MultiLabelCalibrator(
        calibrator.calibration,
        findings=_fit_calibrations(run, output, rows),
        implied_class=run.partition.classes.index(target.finding_classes[0]),
        implying_findings=[target.main_finding] if target.main_finding else target.findings,
    )
