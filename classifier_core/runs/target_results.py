"""Score what only some runs have: ordinal grades, findings and held-out sites."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from classifier_core.arrays import Array
from classifier_core.datasets.patient_ids import count_patients
from classifier_core.evaluation import scoring
from classifier_core.evaluation.held_out import HeldOutPredictions
from classifier_core.evaluation.ordinal import estimate_weighted_kappa
from classifier_core.evaluation.performance import estimate_auc
from classifier_core.inference.findings import MultiLabelCalibrator
from classifier_core.inference.target import (
    FindingScore,
    FindingScores,
    OrdinalScores,
    SiteScore,
    SiteScores,
    Target,
)
from classifier_core.methods.base import MethodOutput
from classifier_core.reporting.report import Report
from classifier_core.reporting.tables import save_csv
from classifier_core.runs.cohort import read_column
from classifier_core.runs.combining import list_dataset_names
from classifier_core.runs.directory import RunDirectory
from classifier_core.runs.flow import build_flow
from classifier_core.runs.pooling import PooledFolds
from classifier_core.runs.targets import UNKNOWN


def add_target_results(
    run: RunDirectory,
    report: Report,
    pooled: PooledFolds,
    final: dict[str, Any],
    output_directory: Path,
) -> dict[str, dict[str, Array]]:
    """Add the cohort, the target and their scores to ``report``.

    Returns each finding's probabilities by subset, "validation" or "test"; empty without findings.
    """
    partition, target = run.partition, run.target
    held_out = run.as_held_out(pooled.output.labels, pooled.decisions.probabilities)
    report.target, report.ordinal = target, score_grades(target, held_out)
    report.cohort.flow, report.cohort.datasets = build_flow(run), list_dataset_names(run.dataset)
    if (test := final["test"]) is not None:
        report.test_ordinal = score_grades(target, run.as_held_out(test.labels, np.empty(0), True))
    probabilities: dict[str, Array] = {}
    by_subset = {}
    if target and target.findings:
        by_subset["validation"] = probabilities
        for fold in np.unique(run.folds):
            is_fold = run.folds == fold
            for name, values in _predict_findings(pooled, pooled.output, fold).items():
                probabilities.setdefault(name, np.empty(len(values)))[is_fold] = values[is_fold]
        path = output_directory / "findings.csv"
        report.findings = _write_findings(run, partition.training, probabilities, path)
        if test is not None:
            by_subset["test"] = _predict_findings(pooled, test)
            path = path.with_stem("test-findings")
            report.test_findings = _write_findings(run, partition.test, by_subset["test"], path)
    if run.settings.leave_one_out_by:
        column = read_column(run.snapshot, run.settings.leave_one_out_by)
        values_by_fold = dict(
            zip(run.folds, (column.values[row] for row in partition.training), strict=True)
        )
        sites = [
            _score_site(run, held_out, probabilities, fold, str(value))
            for fold, value in sorted(values_by_fold.items())
        ]
        report.sites = SiteScores(column=column.name, per_site=sites)
    return by_subset


def score_grades(target: Target | None, held_out: HeldOutPredictions) -> OrdinalScores | None:
    """Return the agreement of the grades, or None unless ``target`` is ordinal."""
    if not (target and target.grades):
        return None
    # A grade that only the test set has is no class, but it keeps its position on the scale.
    positions = np.array([target.grades.index(name) for name in held_out.classes])
    truth, predicted = positions[held_out.truth], positions[held_out.predicted]
    return OrdinalScores(
        quadratic_kappa=estimate_weighted_kappa(truth, predicted, held_out.groups, power=2),
        linear_kappa=estimate_weighted_kappa(truth, predicted, held_out.groups, power=1),
        within_one_grade=scoring.estimate_fraction(np.abs(truth - predicted) <= 1, held_out.groups),
    )


def score_findings(
    states: Array, probabilities: Mapping[str, Array], groups: Array
) -> FindingScores:
    """Score ``probabilities`` against ``states``, as ``read_findings`` returns them."""
    scores = []
    for (name, values), state in zip(probabilities.items(), states.T, strict=True):
        is_known, is_present = state != UNKNOWN, state == 1
        score = FindingScore(
            name=name,
            images=int(is_known.sum()),
            positive_images=int(is_present.sum()),
            positive_groups=len(np.unique(groups[is_present])),
            auc=estimate_auc(is_present[is_known], values[is_known], groups[is_known]),
        )
        scores.append(score)
    aucs = [score.auc.value for score in scores if score.auc.value is not None]
    return FindingScores(per_finding=scores, macro_auc=float(np.mean(aucs)) if aucs else None)


def _predict_findings(
    pooled: PooledFolds, output: MethodOutput, without_fold: int | None = None
) -> dict[str, Array]:
    calibrator = pooled.fit_calibrator(without_fold)
    assert isinstance(calibrator, MultiLabelCalibrator)
    return calibrator.predict_findings(output)


def _write_findings(
    run: RunDirectory, rows: Array, probabilities: Mapping[str, Array], path: Path
) -> FindingScores:
    """Write each finding's truth and probability for the dataset's ``rows``, and score them."""
    states, items = run.finding_states[rows], run.get_items(rows)
    columns: dict[str, list[Any]] = {
        "file": [item.file for item in items],
        "group": [item.group for item in items],
    }
    for (name, values), state in zip(probabilities.items(), states.T.tolist(), strict=True):
        columns[f"has_{name}"] = ["" if value == UNKNOWN else value for value in state]
        columns[f"p_{name}"] = values.tolist()
    save_csv(path, list(columns), zip(*columns.values(), strict=True))
    return score_findings(states, probabilities, run.partition.groups[rows])


def _score_site(
    run: RunDirectory,
    pooled: HeldOutPredictions,
    finding_probabilities: Mapping[str, Array],
    fold: int,
    value: str,
) -> SiteScore:
    is_site, fitted_rows = run.folds == fold, run.select_fitting_rows(fold)
    arrays = (pooled.truth, pooled.groups, run.folds, pooled.predicted, pooled.probabilities)
    held_out = HeldOutPredictions(pooled.classes, *(array[is_site] for array in arrays))
    findings = None
    if finding_probabilities:
        findings = score_findings(
            run.finding_states[run.partition.training[is_site]],
            {name: values[is_site] for name, values in finding_probabilities.items()},
            held_out.groups,
        )
    unseen = np.setdiff1d(held_out.truth, run.partition.labels[fitted_rows])
    return SiteScore(
        value=value,
        score=scoring.score_held_out(held_out),
        patient_count=count_patients(run.get_items(run.partition.training[is_site])) or None,
        binary=scoring.score_binary(held_out, run.positive_class, None, held_out.predicted, None),
        ordinal=score_grades(run.target, held_out),
        findings=findings,
        unseen_classes=[pooled.classes[index] for index in unseen],
        withheld_images=int((~is_site).sum()) - len(fitted_rows),
    )
