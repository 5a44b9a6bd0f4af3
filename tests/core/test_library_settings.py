"""The library's ``train`` and the command take the same settings."""

import inspect
from argparse import ArgumentParser

import pytest

from classifier_core import adapt_model, train
from classifier_core.commands import main
from classifier_core.commands import train as train_command
from classifier_core.errors import PatchlensError
from classifier_core.methods import METHODS
from classifier_core.runs import RunSettings
from classifier_core.runs.dataset_options import DatasetOptions

#: Python objects, which no flag can express, and options that the run decides.
LIBRARY_ONLY = {
    "estimator",
    "feature_function",
    "show_progress",
    "on_dataset",
    "backbone",
    "view_side",
}


def test_every_flag_reaches_the_library_with_the_same_default(monkeypatch):
    parser = ArgumentParser(add_help=False)
    train_command.add_arguments(parser)
    flags = {action.dest for action in parser._actions} - {"dataset", "other_datasets"}
    parameters = {
        **inspect.signature(train).parameters,
        **inspect.signature(DatasetOptions).parameters,
    }
    keywords = parameters.keys() - {"source", "overrides"}
    options = {name for method in METHODS.values() for name in method.model_fields}
    assert flags == (keywords | options | RunSettings.model_fields.keys()) - LIBRARY_ONLY - {
        "options"
    }

    received = {}
    monkeypatch.setattr(train_command, "train", lambda source, **values: received.update(values))
    monkeypatch.setattr(train_command, "_print_summary", lambda report, directory: None)
    train_command.run(parser.parse_args(["cells", "--out", "result"]))
    for name in keywords - LIBRARY_ONLY - {"out"}:
        assert (received[name] or None) == (parameters[name].default or None), name


def test_the_library_and_the_command_write_the_same_files(example_directory, tmp_path):
    library, command, cache = tmp_path / "library", tmp_path / "command", tmp_path / "cache"
    report = train(
        example_directory,
        library,
        cache=str(cache),
        features=True,
        group_from="none",
        leave_out="membrane",
        rename={"nucleolar": "spotted"},
        margins=(0, 0.1, 0, 0),
        name="baseline",
        folds=2,
        paper_folds=2,
        pretrained=False,
    )
    assert not report.grouped
    assert {"spotted", "nucleolar", "membrane"} & set(report.classes) == {"spotted"}
    assert any(cache.iterdir())
    flags = (
        "--features --group-from none --leave-out membrane --rename nucleolar spotted "
        "--margins 0 0.1 0 0 --name baseline --folds 2 --paper-folds 2"
    )
    paths = [str(example_directory), "--out", str(command), "--cache", str(cache)]
    assert main(["train", *paths, *flags.split()]) == 0
    for name in ("predictions.csv", "features.csv", "methods.txt", "name.txt"):
        assert (library / name).read_bytes() == (command / name).read_bytes(), name


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"folds": 1}, "folds: Input should be greater"),
        ({"patch_sizes": [30]}, "patch_sizes: This method has no such setting"),
        ({"group_from": "patient"}, "group_from='patient' .* write 'column:patient'"),
        ({"label_from": "grade"}, "label_from='grade' .* write 'column:grade'"),
        ({"features": len}, "Pass a function as feature_function"),
        ({"feature_function": len, "method": "mscs"}, "replace the method"),
        ({"feature_function": "len"}, "is not callable"),
        ({"estimator": "svm"}, "is not a scikit-learn estimator"),
    ],
)
def test_an_invalid_setting_is_named_before_the_dataset_is_read(tmp_path, settings, message):
    with pytest.raises(PatchlensError, match=message):
        train(tmp_path / "absent", tmp_path, **settings)


def test_an_adaptation_takes_the_same_dataset_options(tmp_path):
    with pytest.raises(PatchlensError, match=r"group_from='patient' .* write 'column:patient'"):
        adapt_model(tmp_path / "absent.zip", tmp_path, tmp_path, group_from="patient")


def test_a_missing_settings_file_is_named(tmp_path):
    with pytest.raises(PatchlensError, match=r"Cannot read the settings file .*absent\.json"):
        train(tmp_path, tmp_path, settings=tmp_path / "absent.json")


def test_an_experiment_is_not_overwritten(tmp_path):
    (tmp_path / "experiment.json").write_text("{}")
    with pytest.raises(PatchlensError, match="holds the results of an experiment"):
        train(tmp_path / "absent", tmp_path)
