"""The patch pipeline, of which Swin-LBP and PFP-LHCINCA are presets.

image -> patch descriptors, in layers -> feature selection -> classifiers -> majority vote
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from classifier_core.classifiers.base import Problem, ProgressAggregator
from classifier_core.classifiers.catalogue import CLASSIFIER_TITLES, ClassifierName, Paper
from classifier_core.classifiers.training import (
    TrainingResult,
    estimate_training_memory,
    score_predictions,
    train_classifiers,
)
from classifier_core.classifiers.voting import MIN_VOTERS, VoteResult
from classifier_core.features.patches import PatchExtractor
from classifier_core.methods.base import (
    FitDetails,
    FitResult,
    MethodOutput,
    PaperLayout,
    TrainingSet,
    list_unconverged,
)
from classifier_core.methods.patches.description import describe_pipeline
from classifier_core.methods.patches.predictor import (
    FeatureSubset,
    Layer,
    PatchPredictor,
    combine_outputs,
)
from classifier_core.methods.patches.selection import Selection, count_nca_rows
from classifier_core.methods.patches.selection_cache import load_or_select_features
from classifier_core.methods.patches.settings import PatchSettings
from classifier_core.parallel import count_cores, map_in_threads
from classifier_core.progress import scale_progress
from classifier_core.selection.min_max import fit_min_max

#: The approximate fraction of a fit's time that selection takes.
SELECTION_PROGRESS_FRACTION = 0.2


@dataclass(frozen=True)
class _Member:
    """One classifier trained on one layer: a member of the vote."""

    selection: Selection
    result: TrainingResult


class PatchPipeline(PatchSettings):
    #: The paper whose hyperparameters apply without tuning, and start the search with it.
    paper: ClassVar[Paper]

    def build_extractors(self) -> Sequence[PatchExtractor]:
        # One for each descriptor, so that a run that adds or drops one reuses the others' cache.
        return [
            PatchExtractor(
                self.image_size, [g for g in self.list_grids() if g.descriptor == descriptor]
            )
            for descriptor in self.descriptors
        ]

    def fit(self, training: TrainingSet) -> FitResult:
        selections = self._select_features(training)
        layers, members = self._train_classifiers(selections, training)
        held_out = {name: member.result.held_out for name, member in members.items()}
        score = partial(
            score_predictions, training.labels, balance_classes=training.balance_classes
        )
        vote_result = VoteResult.fit(held_out, score, self.voting)

        deciding = [members[name].selection for name in vote_result.get_deciding_members()]
        tunings = {name: member.result.tuning for name, member in members.items()}
        details = FitDetails(
            chosen=vote_result.winner,
            inca=deciding[0].inca,
            tuning=tunings,
            unconverged=list_unconverged(tunings),
            feature_map=_compute_feature_map([selection.columns for selection in deciding]),
            facts=self._describe_fit(selections, vote_result),
        )
        predictor = PatchPredictor(layers, vote_result) if training.refit else None
        return FitResult(predictor, combine_outputs(held_out, vote_result), details)

    def describe_settings(self) -> str:
        return describe_pipeline(self)

    def get_paper_layout(self, prediction: MethodOutput) -> PaperLayout:
        members = [name for name, part in prediction.parts.items() if part.scores is not None]
        votes = [name for name in prediction.parts if name not in members]
        if len(self.list_layers()) > 1:
            return PaperLayout({"layer": members, "vote": votes})
        return PaperLayout(
            {"classifier": members, "vote": votes},
            detailed_parts=members if len(members) > 1 else (),
            has_roc_curves=True,
            has_f1_of_means=self.paper == "pfp-lhcinca",
        )

    def estimate_memory(self, n_images: int, n_classes: int) -> int:
        widths = self.compute_layer_widths()
        selected_widths = [
            w if self.selector == "none" else min(w, self.max_features) for w in widths
        ]
        nca_widths = widths if self.selector in ("nca", "inca") else selected_widths
        # Each thread holds one layer's rows for NCA, before and after scaling.
        nca_bytes = sorted(
            8 * width * count_nca_rows(self, n_images, width) for width in nca_widths
        )
        # An SVM or kNN may keep every row, and there is one for each layer.
        models = (
            4
            * n_images
            * sum(selected_widths)
            * len({"svm", "knn", "naive-bayes"} & {*self.classifiers})
        )
        scores = 24 * n_images * n_classes * len(widths) * len(self.classifiers)
        one_vs_one = "svm" in self.classifiers and (
            self.tuning_evaluations > 0 or self.paper == "pfp-lhcinca"
        )
        fitting = estimate_training_memory(n_images, max(selected_widths), n_classes, one_vs_one)
        return max(sum(nca_bytes[-count_cores() :]), fitting + models + scores)

    def _select_features(self, training: TrainingSet) -> dict[str, Selection]:
        layers = self.list_layers()
        aggregator = ProgressAggregator(
            scale_progress(training.progress, 0, SELECTION_PROGRESS_FRACTION), len(layers)
        )
        jobs = [
            (grids, training, aggregator.create_callback(n))
            for n, grids in enumerate(layers.values())
        ]
        return dict(
            zip(
                layers,
                map_in_threads(lambda job: load_or_select_features(self, *job), jobs),
                strict=True,
            )
        )

    def _train_classifiers(
        self, selections: dict[str, Selection], training: TrainingSet
    ) -> tuple[list[Layer], dict[str, _Member]]:
        """Train each classifier on each layer's selected features."""
        progress = scale_progress(training.progress, SELECTION_PROGRESS_FRACTION, 1)
        aggregator = ProgressAggregator(progress, len(selections))
        layers: list[Layer] = []
        members: dict[str, _Member] = {}
        for title, selection in selections.items():
            X = selection.columns.read_values(training.features)
            scaling = fit_min_max(X)
            X = scaling.transform(X)
            problem = Problem(X, training.labels, training.n_classes, training.folds, training.seed)
            results = train_classifiers(
                self.classifiers,
                problem,
                paper=self.paper,
                evaluations=self.tuning_evaluations,
                per_second=self.tuning_per_second,
                balance_classes=training.balance_classes,
                refit=training.refit,
                progress=aggregator.create_callback(len(layers)),
            )
            classifiers = {}
            for kind, result in zip(self.classifiers, results, strict=True):
                name = self._format_member_name(title, kind)
                members[name] = _Member(selection, result)
                if result.classifier is not None:
                    classifiers[name] = result.classifier
            layers.append(Layer(selection.columns, scaling, classifiers))
        return layers, members

    def _format_member_name(self, layer: str, kind: ClassifierName) -> str:
        if len(self.patch_sizes) <= 1:
            return CLASSIFIER_TITLES[kind]
        return layer if len(self.classifiers) == 1 else f"{layer}, {CLASSIFIER_TITLES[kind]}"

    def _describe_fit(
        self, selections: dict[str, Selection], vote_result: VoteResult
    ) -> dict[str, str]:
        facts = {
            "Features kept": "; ".join(
                f"{title.lower()}: {len(selection.columns):,} of {width:,}"
                for (title, selection), width in zip(
                    selections.items(), self.compute_layer_widths(), strict=True
                )
            )
        }
        for selection in selections.values():
            facts |= selection.facts
        if self.uses_voting:
            facts["Voting order"] = "; ".join(vote_result.order)
        elif self.voting:
            facts["Voting"] = f"No vote was held, as it needs at least {MIN_VOTERS} results."
        return facts


def _compute_feature_map(layers: Sequence[FeatureSubset]) -> list[list[float]]:
    density = np.sum([columns.compute_coverage() for columns in layers], axis=0)
    return (density / density.max()).round(3).tolist()
