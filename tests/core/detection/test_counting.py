"""From a directory of annotated fields to a model that counts objects."""

from classifier_core.datasets import PixelStore, example, read_dataset
from classifier_core.detection import detector
from classifier_core.inference import load_model
from classifier_core.runs import Run, RunSettings


def test_a_run_on_boxes_scores_held_out_fields_and_its_model_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(detector, "MAX_STEPS", 50)
    monkeypatch.setattr(detector, "N_FOLDS", 2)
    directory = example.write_example_fields(
        tmp_path / "fields", specimens=6, fields_per_specimen=1
    )
    dataset = read_dataset(directory, PixelStore(tmp_path / "pixels"))
    settings = RunSettings(folds=2, paper_folds=2)
    run = Run.create(tmp_path / "run", dataset, settings, tmp_path / "cache")
    run.execute_pending_steps()

    scores = run.load_report().fields
    assert scores.fields + scores.unfamiliar_fields == 6
    assert scores.finding.f1 > 0.85
    assert (run.results_directory / "figures/bland-altman.svg").exists()

    model = load_model(run.results_directory / "model.zip")
    assert (model.card.fields.labelled, model.card.fields.specimens) == (scores.labelled, [])
    field, cell = (
        dataset.store.load_image(records[0].digest) for records in (dataset.fields, dataset.items)
    )
    counted, single = model.answer([field, cell])
    assert (counted.label, single.objects) == (None, None)
    assert sum(counted.counts.values()) + counted.unsure_count == len(counted.objects) == 14
