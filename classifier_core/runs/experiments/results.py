"""The ``report`` step of an experiment: score every variant and seed, and write the files."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from classifier_core.arrays import Array
from classifier_core.datasets.patient_ids import has_patient_ids
from classifier_core.evaluation import metrics
from classifier_core.evaluation.intervals import GroupedCounts
from classifier_core.evaluation.repeats import RepeatedScore
from classifier_core.progress import Progress
from classifier_core.reporting.experiment_files import write_experiment_files
from classifier_core.reporting.experiment_report import (
    AblationResult,
    ExperimentReport,
    PairedDifference,
    SeedResult,
    VariantResult,
)
from classifier_core.reporting.tables import save_csv
from classifier_core.runs.experiments.directory import ExperimentDirectory


@dataclass
class _Predictions:
    """The held-out labels of one variant and seed, for the experiment's training rows."""

    folds: Array
    validation: Array
    paper: Array
    paper_parts: dict[str, Array] = field(default_factory=dict)


def write_results(experiment: ExperimentDirectory, directory: Path, progress: Progress) -> None:
    predictions = _pool_predictions(experiment)
    directory.mkdir(exist_ok=True)
    write_experiment_files(_build_report(experiment, predictions), directory, progress)
    classes, items = experiment.partition.classes, experiment.get_training_items()
    save_csv(
        directory / "predictions.csv",
        ["variant", "seed", "file", "label", "group", "fold", "predicted", "paper_predicted"],
        (
            [name, seed, item.file, item.label, item.group, fold + 1, classes[own], classes[paper]]
            for name, by_seed in predictions.items()
            for seed, each in by_seed.items()
            for item, fold, own, paper in zip(
                items, each.folds, each.validation, each.paper, strict=True
            )
        ),
    )


def _pool_predictions(experiment: ExperimentDirectory) -> dict[str, dict[int, _Predictions]]:
    """Return the predictions by variant, then by seed."""
    pooled: dict[str, dict[int, _Predictions]] = defaultdict(dict)
    for name in experiment.design.variants:
        for seed in experiment.design.seeds:
            folds = experiment.assign_variant_folds(name, seed)
            pooled[name][seed] = _Predictions(folds, np.empty_like(folds), np.empty_like(folds))
    for step, group in experiment.fit_steps.items():
        for name, output in experiment.load_fit_output(step).items():
            predictions = pooled[name][group.seed]
            if group.fold is None:
                predictions.paper, predictions.paper_parts = output["labels"], output["parts"]
            else:
                predictions.validation[predictions.folds == group.fold] = output["labels"]
    return pooled


def _build_report(
    experiment: ExperimentDirectory, predictions: dict[str, dict[int, _Predictions]]
) -> ExperimentReport:
    design, partition = experiment.design, experiment.partition
    truth, groups = partition.labels[partition.training], partition.groups[partition.training]

    def count_by_group(labels: Array) -> GroupedCounts:
        return GroupedCounts(truth, labels, groups, len(partition.classes))

    def score_seed(seed: int, each: _Predictions) -> SeedResult:
        counts = count_by_group(each.validation)
        return SeedResult(
            seed=seed,
            balanced_accuracy=counts.compute_balanced_accuracy().value,
            paper_accuracy=np.mean(each.paper == truth),
            accuracy=counts.compute_accuracy().value,
            macro_f1=counts.compute_macro_average(metrics.compute_f1_scores).value,
            paper_balanced_accuracy=metrics.compute_balanced_accuracy(truth, each.paper),
            paper_parts={name: np.mean(part == truth) for name, part in each.paper_parts.items()},
        )

    scores = {
        name: RepeatedScore(
            [
                count_by_group(each.validation).compute_balanced_accuracy()
                for each in by_seed.values()
            ]
        )
        for name, by_seed in predictions.items()
    }
    comparisons, differences = design.list_comparisons(), []
    for baseline, name in comparisons:
        gap, interval = scores[name].compute_difference(scores[baseline], len(comparisons))
        differences.append(
            PairedDifference(variant=name, baseline=baseline, gap=gap, interval=interval)
        )
    return ExperimentReport(
        title=design.title,
        seeds=design.seeds,
        image_count=len(truth),
        group_count=len(np.unique(groups)),
        grouped=has_patient_ids(experiment.get_training_items()),
        synthetic=experiment.synthetic,
        variants=[
            VariantResult(
                name=name,
                settings=variant.settings.model_dump(mode="json"),
                part=variant.part,
                interval=scores[name].compute_interval(),
                results=[score_seed(seed, each) for seed, each in predictions[name].items()],
            )
            for name, variant in design.variants.items()
        ],
        differences=differences,
        ablations={
            key: AblationResult(**ablation.model_dump(exclude={"pairwise"}))
            for key, ablation in design.ablations.items()
        },
    )
