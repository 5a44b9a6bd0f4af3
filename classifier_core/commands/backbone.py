"""``patchlens backbone``: show, download or install the pretrained network's weights."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from functools import partial
from pathlib import Path

from classifier_core.commands.terminal import print_line, show_progress
from classifier_core.features.backbones import weights
from classifier_core.features.backbones.checkpoint import WEIGHTS_FILENAME


def add_arguments(parser: ArgumentParser) -> None:
    add_action = parser.add_mutually_exclusive_group().add_argument
    add_action(
        "--install",
        type=Path,
        metavar="PATH",
        help=f"install {WEIGHTS_FILENAME}, or a directory that holds it",
    )
    add_action("--download", action="store_true", help="download the weights now")
    add_action(
        "--export",
        type=Path,
        nargs=2,
        metavar=("MODEL", "FILE"),
        help="write a copy of a model that includes its weights, for an offline machine",
    )
    parser.add_argument(
        "--allow-downloads", action=BooleanOptionalAction, help="whether runs may download them"
    )


def run(arguments: Namespace) -> None:
    if arguments.allow_downloads is not None:
        weights.set_downloads_enabled(arguments.allow_downloads)
    if path := arguments.install:
        with (path / WEIGHTS_FILENAME if path.is_dir() else path).open("rb") as file:
            weights.install_weights(file)
    elif arguments.download:
        with show_progress() as watch:
            weights.obtain_weights(progress=partial(watch, weights.DOWNLOAD_TITLE))
    elif arguments.export:
        from classifier_core.inference.model_file import load_model, save_model

        source, destination = arguments.export
        save_model(load_model(source), destination, with_weights=True)
        print_line(f"The model and its weights are in {destination}.")
        return
    if checkpoint := weights.find_weights():
        print_line(f"The weights are in {checkpoint.directory}, with SHA-256 {checkpoint.sha256}.")
    else:
        print_line(f"{weights.get_configured_source()} is not installed. {weights.INSTALL_HINT}")
    print_line(f"Downloads are {'allowed' if weights.are_downloads_enabled() else 'disabled'}.")
