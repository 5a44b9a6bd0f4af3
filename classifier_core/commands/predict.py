"""``patchlens predict``: classify image files with a stored model."""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from classifier_core.commands.terminal import print_json, print_line, show_progress
from classifier_core.detection.scores import compute_mean_counts
from classifier_core.errors import PatchlensError
from classifier_core.formatting import format_list
from classifier_core.inference.model_file import load_model
from classifier_core.inference.prediction import Prediction, describe_prediction_set
from classifier_core.inference.specimens import SpecimenPrediction
from classifier_core.progress import ignore_progress


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a model.zip")
    add("files", nargs="+", metavar="FILE", help="the images")
    add("--field", action="store_true", help="treat each image as a whole field, and count")
    add("--specimen", action="store_true", help="give one verdict for all the files")
    add("--target-error", type=float, metavar="SHARE", help="in place of the model's own")
    add("--json", action="store_true", help="print JSON")


def run(arguments: Namespace) -> None:
    model, files = load_model(arguments.model), arguments.files
    if arguments.target_error is not None:
        if not 0 < arguments.target_error <= 0.5:
            raise PatchlensError("--target-error must be above 0 and at most 0.5.")
        model = model.with_target_error(arguments.target_error)
    with show_progress() as watch:
        progress = partial(watch, "Answering") if len(files) > 1 else ignore_progress
        if arguments.specimen:
            specimen = model.answer_specimen(files, field=arguments.field, progress=progress)
            predictions = specimen.predictions
        else:
            specimen = None
            predictions = model.answer_files(files, field=arguments.field, progress=progress)

    if arguments.json:
        rows = [
            {"file": file, **prediction.as_dict()}
            for file, prediction in zip(files, predictions, strict=True)
        ]
        print_json(
            specimen.model_dump(exclude={"predictions"}) | {"predictions": rows}
            if specimen
            else rows
        )
        return
    for file, prediction in zip(files, predictions, strict=True):
        text = f"{_format_prediction(prediction)} {prediction.note or ''}".rstrip()
        if prediction.findings:
            ranking = sorted(prediction.findings.items(), key=lambda pair: -pair[1])
            findings = ", ".join(f"{name} {probability:.1%}" for name, probability in ranking)
            text = f"{findings}. Overall: {text}"
        print_line(f"{file}: {text}")
    counts = [prediction.counts for prediction in predictions if prediction.counts is not None]
    if len(counts) > 1:
        means = ", ".join(
            f"{name} {mean:.1f}" for name, mean in compute_mean_counts(counts).items()
        )
        print_line(f"Mean per field, over {len(counts)} fields: {means}")
    if specimen:
        print_line(f"Specimen: {_format_verdict(specimen)}")


def _format_verdict(specimen: SpecimenPrediction) -> str:
    verdict = specimen.verdict
    if verdict.label is not None:
        probability = "" if verdict.probability is None else f" ({verdict.probability:.1%})"
        text = f"{verdict.label}{probability}, from {verdict.object_count:,} images or objects."
    elif verdict.patterns:
        text = f"mixed: {format_list(verdict.patterns)}. {verdict.reason}"
    else:
        text = f"no verdict. {verdict.reason}"
    if specimen.duplicate_count:
        text += f" Duplicate files left out: {specimen.duplicate_count:,}."
    return text


def _format_prediction(prediction: Prediction) -> str:
    if prediction.counts is not None:
        counts = ", ".join(f"{name} {number}" for name, number in prediction.counts.items())
        return f"{counts}; {prediction.unsure_count} unsure"
    if prediction.screening:
        return f"{prediction.screening.describe_result()}."
    if prediction.label is not None and prediction.probabilities:
        return f"{prediction.label} ({prediction.probabilities[prediction.label]:.1%})"
    sentences = [prediction.outcome, prediction.reason]
    if prediction.prediction_set and prediction.probabilities:
        classes = list(prediction.probabilities)
        sentences.insert(1, describe_prediction_set(prediction.prediction_set, classes))
    return ". ".join(filter(None, sentences))
