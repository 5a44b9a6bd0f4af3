"""Compare the result directories of finished runs."""

import csv
import json
from collections.abc import Hashable, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from classifier_core.errors import PatchlensError
from classifier_core.evaluation.comparison import Comparison, compare_runs
from classifier_core.evaluation.held_out import HeldOutPredictions


def compare_results(directories: Sequence[Path | str]) -> Comparison:
    """Return the scores of the runs in ``directories``, and their paired differences.

    Each is the output of ``train``, or an unpacked result.zip. Its method need not be installed.
    """
    paths = [Path(directory) for directory in directories]
    if len(paths) < 2 or len({path.resolve() for path in paths}) < len(paths):
        raise PatchlensError("Give two or more result directories, each once.")
    names = [_read_name(path) for path in paths]
    keys_by_signature: dict[str, Sequence[Hashable]] = {}
    runs = [_read_held_out(path, keys_by_signature) for path in paths]
    return compare_runs(
        {
            name if names.count(name) == 1 else f"{name} ({path})": run
            for name, path, run in zip(names, paths, runs, strict=True)
        }
    )


def _read_name(directory: Path) -> str:
    path = directory / "name.txt"
    name = path.read_text("utf-8", "replace").strip() if path.is_file() else ""
    return name or directory.resolve().name


def _read_columns(path: Path, *names: str) -> list[list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.DictReader(stream, restval=""))
    return [[row[name] for row in rows] for name in names]


def _read_image_ids(directory: Path) -> list[str]:
    """Return the ``image_id`` column, or an empty list for a result of release 0.1.0."""
    try:
        return _read_columns(directory / "predictions.csv", "image_id")[0]
    except KeyError:
        return []


def _read_held_out(
    directory: Path, keys_by_signature: dict[str, Sequence[Hashable]]
) -> HeldOutPredictions:
    """Read a result. It shares the image keys of an earlier result with the same signature."""
    try:
        report = json.loads((directory / "report.json").read_bytes())
        files, labels, predicted = _read_columns(
            directory / "predictions.csv", "file", "label", "predicted"
        )
        fold_files, groups, folds = _read_columns(
            directory / "tables" / "folds.csv", "file", "kept_together", "fold"
        )
        if not files or files != fold_files:
            raise ValueError("predictions.csv and folds.csv list different images")
        # The site and the command line can name the same files with different leading directories,
        # which changes their ids. Equal signatures mean the same pixels in the same row order.
        signature = json.dumps(
            [
                report["provenance"]["fingerprint"],
                report["settings"]["test_column"],
                report["settings"]["test_values"],
                [PurePosixPath(file).name for file in files],
            ]
        )
        image_keys = keys_by_signature.setdefault(
            signature,
            _read_image_ids(directory) or [(signature, row) for row in range(len(files))],
        )
        classes, indices = np.unique(labels + predicted, return_inverse=True)
        return HeldOutPredictions(
            classes=classes.tolist(),
            truth=indices[: len(files)],
            groups=np.array(groups, dtype=np.int64),
            folds=np.array(folds, dtype=np.int64) - 1,
            predicted=indices[len(files) :],
            probabilities=np.empty((len(files), 0)),
            image_keys=image_keys,
        )
    except (FileNotFoundError, ValueError, LookupError, TypeError, csv.Error) as error:
        raise PatchlensError(
            f"{directory} is not the result of a run. It needs report.json, predictions.csv and "
            "tables/folds.csv, as `patchlens train` wrote them."
        ) from error
