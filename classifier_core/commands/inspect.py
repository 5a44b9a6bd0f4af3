"""``patchlens inspect``: print how a dataset is read, and its audit issues."""

from argparse import ArgumentParser, Namespace

from classifier_core.commands.dataset_arguments import add_dataset_arguments, open_dataset_argument
from classifier_core.commands.terminal import print_json, print_line
from classifier_core.datasets.dataset import Dataset


def add_arguments(parser: ArgumentParser) -> None:
    add_dataset_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: Namespace) -> None:
    with open_dataset_argument(arguments) as dataset:
        if arguments.json:
            print_json(dataset.build_summary())
        else:
            _print_summary(dataset)


def _print_summary(dataset: Dataset) -> None:
    summary, import_report = dataset.build_summary(), dataset.import_report
    print_line(
        f"Images: {summary['images']:,}. Groups: {summary['groups']:,}. "
        f"Unlabelled: {summary['unlabelled']:,}. Files ignored: {len(dataset.ignored):,}."
    )
    for name, count in dataset.class_counts.items():
        print_line(f"{count:>9,}  {name}")
    print_line("")
    for statement in import_report.statements:
        print_line(statement)
    for flag, options in (
        ("label", import_report.label_options),
        ("group", import_report.group_options),
    ):
        print_line(f"Choices for --{flag}-from: {', '.join(option.value for option in options)}")
    if dataset.columns:
        print_line("Columns: " + ", ".join(f"{n} ({kind})" for n, kind in dataset.columns.items()))
    for ambiguity in dataset.ambiguities:
        print_line("")
        for line in f"To be resolved before training: {ambiguity.format_text()}".splitlines():
            print_line(line)
    for skipped in dataset.rejected:
        print_line(f"Rejected {skipped.file}: {skipped.reason}")
    for issue in dataset.audit_issues:
        print_line("")
        print_line(f"{issue.level.capitalize()}: {issue.title}. {issue.message}")
        examples = [*issue.names, *(" = ".join(files) for files in issue.sets)]
        for example in examples[:10]:
            print_line(f"    {example}")
