"""Compare runs: the score of each, and differences paired by group on the common images."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import chain, combinations

import numpy as np
from pydantic import BaseModel

from classifier_core.evaluation import metrics
from classifier_core.evaluation.class_mapping import infer_class_renames
from classifier_core.evaluation.groups import label_connected_groups
from classifier_core.evaluation.held_out import HeldOutPredictions
from classifier_core.evaluation.intervals import GroupedCounts, Interval, JackknifeScore
from classifier_core.evaluation.scores import Estimate
from classifier_core.evaluation.scoring import to_estimate


class ComparedRun(BaseModel):
    name: str
    #: The run's own result, on all the images that it scored.
    image_count: int
    balanced_accuracy: Estimate
    accuracy: Estimate
    macro_f1: Estimate
    #: On the images that all of the runs scored under the same label. None if there are none.
    paired_balanced_accuracy: Estimate | None


class Difference(BaseModel):
    """The difference in balanced accuracy: ``better`` minus ``worse``."""

    better: str
    worse: str
    gap: float
    interval: Interval | None

    @property
    def is_significant(self) -> bool:
        return self.interval is not None and self.interval[0] > 0

    @property
    def statement(self) -> str:
        lead = f"{self.better} leads {self.worse} by {100 * self.gap:.1f} points"
        if round(100 * self.gap, 1) == 0:
            return f"{self.better} and {self.worse} score the same. Any gap could be noise."
        if self.interval is None:
            return f"{lead}, but the sample is too small to tell that from noise."
        low, high = (100 * end for end in self.interval)
        verdict = "That is more than noise" if self.is_significant else "That could be noise"
        return f"{lead} (95% interval {low:.1f} to {high:.1f}). {verdict}."


class Comparison(BaseModel):
    #: How many images every run scored under the same label.
    images: int
    same_folds: bool
    #: How the runs' protocols differ, as clauses. Runs that differ so are not ranked.
    protocol_differences: list[str]
    #: Best first, or in the order given if the protocols differ.
    rows: list[ComparedRun]
    #: Only for pairs of runs with the same protocol. The intervals hold together at 95%.
    differences: list[Difference]


def compare_runs(runs: Mapping[str, HeldOutPredictions]) -> Comparison:
    """Compare the held-out predictions of runs on one dataset, given by name, oldest first."""
    pairs = {pair: _align_runs([runs[name] for name in pair]) for pair in combinations(runs, 2)}
    mismatches = {
        pair: _find_protocol_differences(runs[pair[0]], runs[pair[1]], aligned)
        for pair, aligned in pairs.items()
    }
    protocol_differences = list(dict.fromkeys(chain.from_iterable(mismatches.values())))
    aligned = _align_runs(list(runs.values()))
    paired = dict(zip(runs, _score_paired(aligned), strict=True)) if aligned else {}
    rows = [_summarize_run(name, held_out, paired.get(name)) for name, held_out in runs.items()]
    if not protocol_differences:
        rows.sort(key=lambda row: -paired[row.name].value)

    differences = []
    comparable_pairs = [pair for pair in pairs if not mismatches[pair]]
    for pair in comparable_pairs:
        scores = dict(zip(pair, _score_paired(pairs[pair]), strict=True))
        better, worse = sorted(pair, key=lambda name: -scores[name].value)
        gap = scores[better].value - scores[worse].value
        interval = scores[better].compute_difference_interval(scores[worse], len(comparable_pairs))
        differences.append(Difference(better=better, worse=worse, gap=gap, interval=interval))
    rank = {row.name: index for index, row in enumerate(rows)}
    differences.sort(key=lambda difference: (rank[difference.better], rank[difference.worse]))
    folds = [held_out.folds for held_out in aligned if held_out.folds is not None]
    return Comparison(
        images=len(aligned[0].truth) if aligned else 0,
        same_folds=all(np.array_equal(values, folds[0]) for values in folds),
        protocol_differences=protocol_differences,
        rows=rows,
        differences=differences,
    )


def _index_images(held_out: HeldOutPredictions) -> dict[Hashable, int]:
    return {key: row for row, key in enumerate(held_out.image_keys)}


def _align_runs(runs: Sequence[HeldOutPredictions]) -> list[HeldOutPredictions]:
    """Restrict the runs to the images that all scored under one label, in the same order.

    Renamed classes take their names in the last run. The result is empty if no image is left.
    """
    indices = [_index_images(held_out) for held_out in runs]
    keys = [key for key in indices[0] if all(key in index for index in indices)]
    rows = [np.array([index[key] for key in keys], dtype=np.int64) for index in indices]
    labels = [
        [held_out.classes[k] for k in held_out.truth[run_rows]]
        for held_out, run_rows in zip(runs, rows, strict=True)
    ]
    names = []
    for held_out, own_labels in zip(runs, labels, strict=True):
        renames = infer_class_renames(zip(own_labels, labels[-1], strict=True))
        names.append([renames.get(name, name) for name in held_out.classes])
    classes = sorted(set(chain.from_iterable(names)))
    class_maps = [np.array([classes.index(name) for name in values]) for values in names]
    truths = np.array(
        [
            class_map[held_out.truth[run_rows]]
            for held_out, run_rows, class_map in zip(runs, rows, class_maps, strict=True)
        ]
    )
    agrees = (truths == truths[0]).all(axis=0)
    if not agrees.any():
        return []
    return [
        HeldOutPredictions(
            image_keys=[held_out.image_keys[row] for row in run_rows[agrees]],
            classes=classes,
            truth=truths[0][agrees],
            groups=held_out.groups[run_rows[agrees]],
            folds=None if held_out.folds is None else held_out.folds[run_rows[agrees]],
            predicted=class_map[held_out.predicted[run_rows[agrees]]],
            probabilities=np.empty((agrees.sum(), 0)),
        )
        for held_out, run_rows, class_map in zip(runs, rows, class_maps, strict=True)
    ]


def _find_protocol_differences(
    first: HeldOutPredictions, second: HeldOutPredictions, aligned: list[HeldOutPredictions]
) -> list[str]:
    """List what, other than the method, could account for a gap between two runs."""
    images, other_images = _index_images(first).keys(), _index_images(second).keys()
    group_counts = [len(np.unique(held_out.groups)) for held_out in aligned]
    joint_count = len(set(zip(*(held_out.groups.tolist() for held_out in aligned), strict=True)))
    fold_counts = {
        0 if held_out.folds is None else held_out.folds.max() for held_out in (first, second)
    }
    checks = {
        "they scored different images": images != other_images,
        "their labels differ": len(images & other_images)
        > (len(aligned[0].truth) if aligned else 0),
        "they grouped the images differently": any(n != joint_count for n in group_counts),
        "they used different numbers of folds": len(fold_counts) > 1,
    }
    return [clause for clause, applies in checks.items() if applies]


def _score_paired(aligned: Sequence[HeldOutPredictions]) -> list[JackknifeScore]:
    """Return each run's balanced accuracy, resampled over the same groups."""
    # Images that any of the runs kept together are resampled together.
    groups = label_connected_groups(
        map(enumerate, np.array([held_out.groups for held_out in aligned]).T.tolist())
    )
    return [
        GroupedCounts(
            held_out.truth, held_out.predicted, groups, len(held_out.classes)
        ).compute_balanced_accuracy()
        for held_out in aligned
    ]


def _summarize_run(
    name: str, held_out: HeldOutPredictions, paired: JackknifeScore | None
) -> ComparedRun:
    counts = GroupedCounts(
        held_out.truth, held_out.predicted, held_out.groups, len(held_out.classes)
    )
    return ComparedRun(
        name=name,
        image_count=len(held_out.truth),
        balanced_accuracy=to_estimate(counts.compute_balanced_accuracy()),
        accuracy=to_estimate(counts.compute_accuracy()),
        macro_f1=to_estimate(counts.compute_macro_average(metrics.compute_f1_scores)),
        paired_balanced_accuracy=to_estimate(paired) if paired else None,
    )
