"""Write the fixtures of a release from synthetic images: models, a run and a site.

Run ``python -m tests.formats.write_release VERSION`` once, when that version is released.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from classifier_core import load_model, train
from classifier_core.commands import main
from classifier_core.datasets import PixelStore, example, read_dataset
from classifier_core.detection import detector
from classifier_core.format_migrations import FORMAT_VERSION
from classifier_core.runs import Run, RunSettings
from tests.core.test_regression import OPTIONS
from tests.formats.compatibility import RELEASED_SCHEMA_PATH
from tests.formats.test_snapshots import SCHEMA_PATH
from tests.system.sites import Site
from tests.tiny_backbone import write_tiny_backbone

TESTS = Path(__file__).parents[1]
FOLDS = {"folds": 2, "paper_folds": 2}
RECORDED_KEYS = ("outcome", "label", "probabilities", "counts", "prediction_set")


def write_json(path, document):
    path.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")


def write_models(release, scratch):
    release.mkdir(parents=True)
    cells = example.write_example(scratch / "cells", specimens_per_class=4, cells_per_specimen=3)
    fields = example.write_example_fields(scratch / "fields", fields_per_specimen=1)
    for label in ("membrane", "nucleolar"):
        shutil.copy(min((cells / label).iterdir()), release / f"{label}.png")
    shutil.copy(min((fields / "images").iterdir()), release / "field.png")

    def train_model(name, source, method, **options):
        options = OPTIONS[method] | options
        # With so few specimens, the default target error would make every prediction abstain.
        train(source, scratch / name, method=method, options=options, target_error=0.3, **FOLDS)
        return shutil.copy(scratch / name / "model.zip", release / f"{name}.zip")

    train_model("fusion", cells, "fusion", pretrained=False)
    for method in ("swin-lbp", "pfp-lhcinca", "mscs"):
        train_model(method, cells, method)
    detector.MAX_STEPS, detector.N_FOLDS = 100, 2
    train_model("mscs-with-detector", fields, "mscs")
    os.environ["PATCHLENS_BACKBONE"] = str(write_tiny_backbone(scratch / "backbone"))
    path = train_model("fusion-with-backbone", cells, "fusion", pretrained=True)
    assert main(["backbone", "--export", str(scratch / path.stem / "model.zip"), str(path)]) == 0
    del os.environ["PATCHLENS_BACKBONE"]

    def record_predictions(path):
        names = ["membrane.png", "nucleolar.png", *["field.png"] * ("detector" in path.name)]
        predictions = load_model(path).answer_files([release / name for name in names])
        return {
            name: {key: getattr(prediction, key) for key in RECORDED_KEYS}
            for name, prediction in zip(names, predictions, strict=True)
        }

    paths = sorted(release.glob("*.zip"))
    write_json(release / "answers.json", {path.name: record_predictions(path) for path in paths})


def write_run(release, scratch):
    release.mkdir(parents=True)
    cells = example.write_example(scratch / "cells", specimens_per_class=2, cells_per_specimen=2)
    dataset = read_dataset(cells, PixelStore(scratch / "stored/pixels"))
    settings = RunSettings(options={"pretrained": False}, **FOLDS)
    Run.create(scratch / "stored/run", dataset, settings, scratch / "cache").execute_pending_steps()
    shutil.make_archive(release / "run", "zip", scratch / "stored")


def write_site(release, scratch):
    release.mkdir(parents=True)
    with Site(scratch, HF_HUB_OFFLINE="1") as site:
        cells, other_cells = (
            example.write_example(scratch / name, seed, specimen_count, 2)
            for seed, (name, specimen_count) in enumerate([("cells", 3), ("other-cells", 1)])
        )
        image = Path(shutil.copy(min(cells.rglob("*.png")), release / "cell.png"))
        launcher = site.start_site()
        user = site.add_user("admin")
        dataset, _ = (
            site.create_and_wait(
                user, "datasets", form={"file": Path(shutil.make_archive(each, "zip", each))}
            )
            for each in (cells, other_cells)
        )
        settings = {"options": {"pretrained": False}, **FOLDS}
        run = site.create_and_wait(user, "runs", {"dataset": 1, **settings, "folds": 3})
        site.call_api(user, "models/1/approve", {})
        case = site.create_and_wait(user, "predictions", form={"model": 1, "image": image})
        site.call_api(user, "predictions/1/review", {"label": "speckled"})
        site.create_and_wait(user, "external-validations", {"model": 1, "dataset": 2})
        experiment = {"dataset": 1, "vary": {"folds": [3]}, "seeds": 1, "settings": settings}
        site.create_and_wait(user, "experiments", experiment)
        paths = ["predictions/1", "models/1", "external-validations/1", "experiments/1"]
        responses = {path: site.call_api(user, path) for path in paths}
        launcher.terminate()
        launcher.wait()
        site.run_command("backup", release / "backup.zip")
        shutil.rmtree(site.data_dir / "cache")
        (site.data_dir / "reserve").unlink()
        shutil.make_archive(release / "data-folder", "zip", site.data_dir)
    expected = {
        "account": vars(user),
        "classes": dataset["classes"],
        "confusion": run["report"]["validation"]["confusion"],
        "probabilities": case["probabilities"],
        "responses": responses,
    }
    (release / "known.json").write_text(json.dumps(expected) + "\n", encoding="utf-8")


if __name__ == "__main__":
    if not RELEASED_SCHEMA_PATH.exists():
        shutil.copy(SCHEMA_PATH, RELEASED_SCHEMA_PATH)
    for write_fixtures, release in [
        (write_models, f"core/models/releases/format-{FORMAT_VERSION}"),
        (write_run, f"core/runs/releases/format-{FORMAT_VERSION}"),
        (write_site, f"system/releases/{sys.argv[1]}"),
    ]:
        if not (TESTS / release).exists():
            with tempfile.TemporaryDirectory() as scratch:
                os.environ["PATCHLENS_DATA_DIR"] = scratch
                write_fixtures((TESTS / release).resolve(), Path(scratch))
