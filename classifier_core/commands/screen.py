"""``patchlens screen``: list a model's screening operating points, or store one in a copy."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from classifier_core.commands.terminal import print_json, print_line
from classifier_core.errors import PatchlensError
from classifier_core.evaluation.screening import COHORT_SIZE, Screening
from classifier_core.formatting import format_exact_percent
from classifier_core.inference.model_file import load_model, save_model
from classifier_core.reporting.wording import (
    describe_screening,
    format_percent,
    format_prevalence,
)

_HEADINGS = ("Target", "Sensitivity", "Specificity", "Caught", "Missed", "False alarms")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a model.zip")
    add(
        "--positive-class",
        nargs="+",
        action="extend",
        required=True,
        metavar="CLASS",
        help="the classes to refer",
    )
    add("--target-sensitivity", type=float, metavar="SHARE", help="without it, list the choices")
    add("--prevalence", type=float, metavar="SHARE", help="by default, that of the training set")
    add("--out", type=Path, metavar="FILE", help="write the model with this rule here")
    add("--json", action="store_true", help="print JSON")


def run(arguments: Namespace) -> None:
    target, output_path = arguments.target_sensitivity, arguments.out
    if output_path and target is None:
        raise PatchlensError("--out needs --target-sensitivity, such as 0.95.")
    if output_path and output_path.exists():
        raise PatchlensError(f"{output_path} exists. Give --out a new file name.")
    model = load_model(arguments.model)
    curve = model.build_screening_curve(arguments.positive_class)
    if target is None:
        points = curve.list_points(arguments.prevalence)
        if arguments.json:
            print_json([point.model_dump(mode="json") for point in points])
        else:
            _print_points(points)
        return
    point = curve.find_point(target, arguments.prevalence)
    if output_path:
        output_path.parent.mkdir(parents=True, exist_ok=True)
        screening_model = model.with_screening(curve.positive_classes, target, point.prevalence)
        save_model(screening_model, output_path)
    if arguments.json:
        print_json(point.model_dump(mode="json"))
        return
    print_line(describe_screening(point))
    print_line(f"The model is {output_path}." if output_path else "Add --out FILE to store it.")


def _print_points(points: list[Screening]) -> None:
    prevalence = format_prevalence(points[0].prevalence)
    print_line(f"Among {COHORT_SIZE:,} patients, at a prevalence of {prevalence}:")
    rows = [
        (
            format_exact_percent(point.target_sensitivity),
            format_percent(point.sensitivity.value),
            format_percent(point.specificity.value),
            point.effect.true_positives,
            point.effect.false_negatives,
            point.effect.false_positives,
        )
        for point in points
    ]
    for row in (_HEADINGS, *rows):
        print_line("".join(f"{cell:>13}" for cell in row))
