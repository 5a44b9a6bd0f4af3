from dataclasses import replace

import numpy as np
from PIL import Image

from classifier_core.datasets.example import write_example_fields
from classifier_core.inference import load_model


def test_a_model_of_resized_crops_classifies_the_objects_of_a_field(example_run, tmp_path):
    model = load_model(example_run.results_directory / "model.zip")
    framing = replace(model.framing, object_side=None, min_field_side=np.inf, fineness_limit=np.inf)
    write_example_fields(tmp_path, specimens=1, fields_per_specimen=1, cells_per_field=14)
    noise = np.random.default_rng(0).integers(0, 255, (360, 480, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "noise.png")
    paths = [*tmp_path.glob("images/*.png"), tmp_path / "noise.png"]
    field, rejected = replace(model, framing=framing).answer_files(paths)
    assert sum(bool(found.probabilities) for found in field.objects) >= 12
    assert (rejected.outcome, rejected.objects) == ("unfamiliar", None)
