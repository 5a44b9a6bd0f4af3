"""MSCS, the multistage classification scheme.

image -> route by intensity -> stage 1: three classifiers -> stage 2: three more, stacked -> vote
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from classifier_core.arrays import Array
from classifier_core.classifiers.base import (
    Classifier,
    ClassifierOutput,
    Problem,
    ProgressAggregator,
)
from classifier_core.classifiers.catalogue import CLASSIFIER_TITLES, ClassifierName
from classifier_core.classifiers.training import (
    TrainingResult,
    estimate_training_memory,
    train_classifiers,
)
from classifier_core.features.extractor import Extractor
from classifier_core.features.mscs.extractor import (
    FEATURE_NAMES,
    MEAN,
    PLAIN,
    STRETCHED,
    MscsExtractor,
)
from classifier_core.features.table import Features
from classifier_core.methods.base import (
    FitDetails,
    FitResult,
    Method,
    MethodOutput,
    PaperLayout,
    Predictor,
    ResultTable,
    TrainingSet,
    format_settings,
    list_unconverged,
)
from classifier_core.methods.mscs import tables as mscs_tables
from classifier_core.methods.mscs.routing import fit_threshold
from classifier_core.methods.patches.settings import TuningEvaluations, TuningPerSecond
from classifier_core.progress import Progress, scale_progress
from classifier_core.serialization import storable

#: The tree comes first, because it breaks ties in the vote.
LEARNERS: tuple[ClassifierName, ...] = ("tree", "network", "svm")
STAGE_1_PARTS = [f"Stage 1: {CLASSIFIER_TITLES[name]}" for name in LEARNERS]
STAGE_2_PARTS = [f"Stage 2: {CLASSIFIER_TITLES[name]}" for name in LEARNERS]
VOTE_PART = "Stage 3: Vote"

_PAPER_MIN_LEAF_SIZE = 50
#: An intensity group needs this many training rows in every fold, or its tree could not split.
_MIN_GROUP_SIZE = 2 * _PAPER_MIN_LEAF_SIZE


@storable("mscs")
@dataclass(frozen=True)
class MscsPredictor(Predictor):
    #: An image whose mean is above this is bright; the others are dim.
    threshold: float
    #: The three classifiers for dim images and the three for bright ones, or three for all.
    stage_1: list[list[Classifier]]
    stage_2: list[Classifier]

    def predict(self, features: Features) -> MethodOutput:
        bright, X = _route_features(features, self.threshold)
        groups = _split_by_intensity(bright, len(self.stage_1) > 1)
        group_outputs = [
            [classifier.predict_output(X[rows]) for classifier in classifiers]
            for rows, classifiers in zip(groups, self.stage_1, strict=True)
        ]
        outputs_1 = _merge_group_outputs(groups, group_outputs)
        stacked = _stack_inputs(outputs_1, X)
        return _build_output(
            bright, outputs_1, [classifier.predict_output(stacked) for classifier in self.stage_2]
        )

    def export_features(self, features: Features) -> tuple[list[str], Array]:
        return list(FEATURE_NAMES), _route_features(features, self.threshold)[1]


class Mscs(Method):
    name = "mscs"
    title = "MSCS"
    summary = "24 measures of a cell, and three stages of classifiers. Published for HEp-2 cells."
    citations = (
        "Shivanna, Stephan, Al-Turjman, Kolhar and Alturjman (2022). IoMT-Based Automated "
        "Diagnosis of Autoimmune Diseases Using MultiStage Classification Scheme for Sustainable "
        "Smart Cities. Sustainability 14(21), 13891. doi:10.3390/su142113891",
    )

    tuning_evaluations: TuningEvaluations = 0
    tuning_per_second: TuningPerSecond = False

    def build_extractors(self) -> Sequence[Extractor]:
        return [MscsExtractor()]

    def fit(self, training: TrainingSet) -> FitResult:
        means = training.features.read_block(MEAN)[:, 0]
        threshold, rule = fit_threshold(means, training.columns.get("intensity"))
        bright, X = _route_features(training.features, threshold)
        problem = Problem(X, training.labels, training.n_classes, training.folds, training.seed)

        groups = _split_by_intensity(bright, _can_train_separately(bright, problem))
        aggregator = ProgressAggregator(scale_progress(training.progress, 0, 0.5), len(groups))
        stage_1 = [
            self._train_stage(
                problem.select_rows(rows), training, aggregator.create_callback(index)
            )
            for index, rows in enumerate(groups)
        ]
        outputs_1 = _merge_group_outputs(groups, list(map(_get_held_out, stage_1)))

        # Stage 2 learns from out-of-fold predictions. In-sample ones would just be the labels.
        stacked = replace(problem, X=_stack_inputs(outputs_1, X))
        stage_2 = self._train_stage(stacked, training, scale_progress(training.progress, 0.5, 1))

        predictor = MscsPredictor(
            threshold, list(map(_get_classifiers, stage_1)), _get_classifiers(stage_2)
        )
        return FitResult(
            predictor if training.refit else None,
            _build_output(bright, outputs_1, _get_held_out(stage_2)),
            _describe_fit(threshold, rule, bright, stage_1, stage_2),
        )

    def _train_stage(
        self, problem: Problem, training: TrainingSet, progress: Progress
    ) -> list[TrainingResult]:
        # Cap the leaf size at half the mean class size, or a small dataset's tree cannot split.
        min_leaf_size = min(
            _PAPER_MIN_LEAF_SIZE, max(1, len(problem.labels) // (2 * problem.n_classes))
        )
        return train_classifiers(
            LEARNERS,
            problem,
            paper="mscs",
            overrides={"tree": {"smallest_leaf": min_leaf_size}},
            evaluations=self.tuning_evaluations,
            per_second=self.tuning_per_second,
            balance_classes=training.balance_classes,
            refit=training.refit,
            progress=progress,
        )

    def describe_settings(self) -> str:
        per_second = " per second" if self.tuning_per_second else ""
        tuning = (
            f" Each learner was tuned by Bayesian optimisation (expected improvement{per_second} "
            f"plus, at most {self.tuning_evaluations} evaluations)."
        )
        return (
            "Images were routed as dim or bright by their mean intensity. Dim images were "
            "contrast-stretched; all were resized to 64 x 64 pixels, cleared of background by a "
            "white top-hat, and described by 24 intensity, texture, wavelet and eigenvalue "
            "features. A classification tree, a network of ten hidden units and a one-vs-one "
            "Gaussian SVM were trained for each intensity group (or for both together, if one was "
            "small). The same three learners were then trained on their out-of-fold predictions "
            "and the features. The majority of these gave the label; if all three differed, the "
            "tree decided." + (tuning if self.tuning_evaluations else "")
        )

    def estimate_memory(self, n_images: int, n_classes: int) -> int:
        feature_count = len(FEATURE_NAMES) + len(LEARNERS)
        return estimate_training_memory(n_images, feature_count, n_classes, one_vs_one=True)

    def build_tables(self, labels: Array, prediction: MethodOutput) -> list[ResultTable]:
        outputs_1, outputs_2 = (
            [prediction.parts[part].labels for part in parts]
            for parts in (STAGE_1_PARTS, STAGE_2_PARTS)
        )
        return [
            mscs_tables.build_accuracy_table(labels, prediction.parts, prediction.extras["bright"]),
            mscs_tables.build_intensity_table(prediction.extras["bright"]),
            mscs_tables.build_agreement_table("stage 1 learners", labels, *outputs_1),
            mscs_tables.build_agreement_table("stage 2 voters", labels, *outputs_2),
        ]

    def get_paper_layout(self, prediction: MethodOutput) -> PaperLayout:
        return PaperLayout(
            {
                "stage 1 learner": STAGE_1_PARTS,
                "stage 2 and 3 learner": [*STAGE_2_PARTS, VOTE_PART],
            },
            detailed_parts=STAGE_1_PARTS + STAGE_2_PARTS,
        )


def combine_votes(tree: Array, network: Array, svm: Array) -> Array:
    """Return the majority's label, or the tree's if all three differ."""
    return np.where(network == svm, network, tree)


def _route_features(features: Features, threshold: float) -> tuple[Array, Array]:
    """Return the mask of bright images, and the features: contrast-stretched for dim images."""
    bright = features.read_block(MEAN)[:, 0].astype(np.float64) > threshold
    return bright, np.where(
        bright[:, None], features.read_block(PLAIN), features.read_block(STRETCHED)
    )


def _can_train_separately(bright: Array, problem: Problem) -> bool:
    """Return whether both intensity groups have ``_MIN_GROUP_SIZE`` training rows in every fold."""
    return all(
        min(bright[rows].sum(), (~bright[rows]).sum()) >= _MIN_GROUP_SIZE
        for rows, _ in problem.split_folds()
    )


def _split_by_intensity(bright: Array, separate: bool) -> list[Array]:
    return (
        [np.flatnonzero(~bright), np.flatnonzero(bright)] if separate else [np.arange(len(bright))]
    )


def _merge_group_outputs(
    groups: list[Array], outputs: list[list[ClassifierOutput]]
) -> list[ClassifierOutput]:
    """Merge each classifier's outputs for the intensity groups into one for all rows."""
    order = np.argsort(np.concatenate(groups))
    return [
        ClassifierOutput.from_scores(np.concatenate([output.scores for output in by_group])[order])
        for by_group in zip(*outputs, strict=True)
    ]


def _stack_inputs(outputs_1: list[ClassifierOutput], X: Array) -> Array:
    """Return stage 2's 27 inputs: the three stage 1 labels, counted from 1, and the features."""
    return np.column_stack([*(output.labels + 1 for output in outputs_1), X])


def _build_output(
    bright: Array, outputs_1: list[ClassifierOutput], outputs_2: list[ClassifierOutput]
) -> MethodOutput:
    labels = combine_votes(*(output.labels for output in outputs_2))
    parts = dict(zip(STAGE_1_PARTS + STAGE_2_PARTS, outputs_1 + outputs_2, strict=True))
    scores = np.stack([np.asarray(output.scores) for output in outputs_2], axis=1)
    return MethodOutput(
        labels, scores, parts | {VOTE_PART: ClassifierOutput(labels)}, {"bright": bright}
    )


def _get_classifiers(results: list[TrainingResult]) -> list[Classifier]:
    return [result.classifier for result in results if result.classifier]


def _get_held_out(results: list[TrainingResult]) -> list[ClassifierOutput]:
    return [result.held_out for result in results]


def _describe_fit(
    threshold: float,
    rule: str,
    bright: Array,
    stage_1: list[list[TrainingResult]],
    stage_2: list[TrainingResult],
) -> FitDetails:
    separate = len(stage_1) > 1
    sharing = (
        "each group with its own stage 1."
        if separate
        else "which share stage 1 because one group is too small."
    )
    tuning = {part: result.tuning for part, result in zip(STAGE_2_PARTS, stage_2, strict=True)}
    facts = {
        "Intensity threshold": f"A mean of {threshold:.1f} out of 255, {rule}.",
        "Intensity groups": f"{(~bright).sum():,} dim and {bright.sum():,} bright images, "
        + sharing,
    }
    group_tunings = {}
    for group, results in zip(("dim", "bright"), stage_1, strict=False):
        for part, result in zip(STAGE_1_PARTS, results, strict=True):
            if separate:
                group_tunings[f"{part}, {group} images"] = result.tuning
            else:
                tuning[part] = result.tuning
    facts |= {name: format_settings(entry.settings) for name, entry in group_tunings.items()}
    unconverged = list_unconverged(group_tunings | tuning)
    return FitDetails(chosen=VOTE_PART, tuning=tuning, facts=facts, unconverged=unconverged)
