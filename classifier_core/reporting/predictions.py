"""``predictions.csv``, and the table that explains its columns."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from classifier_core.reporting.scored_images import SCORED_FILE, ScoredImages
from classifier_core.reporting.spreadsheet import encode_csv, escape_formula

GLOSSARY_FILE = "predictions-columns.csv"


class _Column(NamedTuple):
    name: str
    meaning: str
    values: Sequence[object]


def _list_columns(scored: ScoredImages) -> list[_Column]:
    def get_names(labels: Sequence[int]) -> list[str]:
        return [scored.classes[label] for label in labels]

    probabilities, count = scored.held_out.probabilities, len(scored.files)
    columns = [
        _Column("file", "The image.", scored.files),
        _Column("label", "Its true class.", get_names(scored.truth)),
        _Column("group", "Its patient or specimen; without one, its file.", scored.group_names),
        _Column(
            "fold",
            "The validation fold that held it out, from 1; “test” if the stored model scored it.",
            ["test"] * count if scored.folds is None else [fold + 1 for fold in scored.folds],
        ),
        _Column(
            "predicted",
            "The decision that the confusion matrix counts. It can differ from most_probable: a "
            "method decides by its own scores or by a vote, and may weigh the classes equally, "
            "while the probabilities are calibrated afterwards to the classes' frequencies.",
            get_names(scored.predicted),
        ),
        *(
            # Escaped as the cells are, so that "p_" and a cell always give a heading.
            _Column(f"p_{escape_formula(name)}", f"The calibrated probability of {name}.", values)
            for name, values in zip(scored.classes, probabilities.T.round(8).tolist(), strict=True)
        ),
        _Column(
            "predicted_at_target",
            "The stored model's decision at the target sensitivity. Empty without a target.",
            get_names(scored.deployed) if scored.has_target_sensitivity else [""] * count,
        ),
        _Column(
            "most_probable",
            "The class with the highest probability.",
            get_names(probabilities.argmax(axis=1).tolist()),
        ),
        _Column(
            "outcome",
            "“answered”, or why the model abstains: “unsure” or, in an external validation, "
            "“unfamiliar”. The scores count every row, whatever its outcome.",
            scored.outcomes,
        ),
    ]
    for name, states in scored.finding_states.items():
        columns += [
            _Column(f"has_{name}", f"1 with {name}, 0 without, and empty if unknown.", states),
            _Column(
                f"p_finding_{name}",
                f"The calibrated probability of the finding {name}.",
                scored.finding_probabilities[name],
            ),
        ]
    last = _Column("image_id", "The image's id, which is the same in every run.", scored.image_ids)
    reserved = {column.name: column.values for column in (*columns, last)}
    for heading, values in scored.columns.items():
        if reserved.get(heading) != values:
            name = heading
            while name in reserved or name.startswith("p_"):
                name = f"metadata_{name}"
            reserved[name] = values
            columns.append(_Column(name, f"The column “{heading}” of the label table.", values))
    return [*columns, last]


def encode_predictions(scored: ScoredImages) -> bytes:
    columns = _list_columns(scored)
    rows = zip(*(column.values for column in columns), strict=True)
    return encode_csv([column.name for column in columns], rows)


def encode_glossary(scored: ScoredImages) -> bytes:
    return encode_csv(["column", "meaning"], [column[:2] for column in _list_columns(scored)])


def write_predictions(directory: Path, scored: ScoredImages, prefix: str = "") -> None:
    """Write ``predictions.csv`` and its JSON with ``prefix``, and without one the glossary."""
    (directory / f"{prefix}predictions.csv").write_bytes(encode_predictions(scored))
    (directory / f"{prefix}{SCORED_FILE}").write_text(scored.model_dump_json(), encoding="utf-8")
    if not prefix:
        (directory / GLOSSARY_FILE).write_bytes(encode_glossary(scored))
