import io
import json
import zipfile

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from classifier_core.errors import ModelFileError
from classifier_core.inference import load_model, save_model


@pytest.fixture(scope="module")
def model_path(example_run):
    return example_run.results_directory / "model.zip"


@pytest.fixture(scope="module")
def images(example_dataset):
    return [example_dataset.store.load_image(item.digest) for item in example_dataset.items[:40]]


def rewrite_archive(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return target


def rewrite_manifest(source, target, edit):
    def edit_member(name, data):
        return json.dumps(edit(json.loads(data))) if name == "manifest.json" else data

    return rewrite_archive(source, target, edit_member)


def test_a_saved_copy_predicts_alike_and_keeps_its_target_error(model_path, images, tmp_path):
    model = load_model(model_path).with_target_error(0.2)
    save_model(model, tmp_path / "copy.zip")
    copy = load_model(tmp_path / "copy.zip")
    assert copy.card.abstention.target_error == 0.2
    assert copy.answer(images) == model.answer(images)


def test_a_prediction_does_not_depend_on_its_batch(model_path, images):
    model = load_model(model_path)
    alone, together = model.answer(images[35:36])[0], model.answer(images)[35]
    assert alone.probabilities == pytest.approx(together.probabilities, abs=1e-5)


def test_an_unreachable_target_makes_the_model_always_abstain(model_path, images):
    predictions = load_model(model_path).with_target_error(0.001).answer(images)
    assert {(prediction.outcome, prediction.label) for prediction in predictions} == {
        ("unsure", None)
    }


def test_the_file_names_no_image_and_no_specimen(model_path, example_dataset):
    with zipfile.ZipFile(model_path) as archive:
        content = b"".join(archive.read(name) for name in archive.namelist())
    for item in example_dataset.items[:20]:
        assert item.file.rsplit("/")[-1].encode() not in content
        assert item.group.encode() not in content


def test_a_newer_file_asks_for_an_upgrade(model_path, tmp_path):
    newer = rewrite_manifest(model_path, tmp_path / "m.zip", lambda old: old | {"version": 99})
    with pytest.raises(ModelFileError, match="newer release"):
        load_model(newer)


def test_foreign_files_are_refused(tmp_path):
    (tmp_path / "text.zip").write_text("hello")
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("manifest.json", "{}")
    for name in ("text.zip", "other.zip"):
        with pytest.raises(ModelFileError, match="not a Patchlens model"):
            load_model(tmp_path / name)


def test_a_pickled_array_is_refused_unread(model_path, tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "executed").mkdir, ()

    pickled = io.BytesIO()
    np.save(pickled, np.array([Payload()], dtype=object))
    path = rewrite_archive(
        model_path,
        tmp_path / "m.zip",
        lambda name, data: pickled.getvalue() if name == "arrays/0.npy" else data,
    )
    with pytest.raises(ModelFileError, match="damaged"):
        load_model(path)
    assert not (tmp_path / "executed").exists()


def test_a_model_whose_probe_has_drifted_fails_its_self_check(model_path, tmp_path):
    with zipfile.ZipFile(model_path) as archive:
        index = json.loads(archive.read("manifest.json"))["content"]["dict"]["probe"]["array"]
        drifted = io.BytesIO()
        np.save(drifted, np.load(io.BytesIO(archive.read(f"arrays/{index}.npy"))) + 0.1)
    path = rewrite_archive(
        model_path,
        tmp_path / "m.zip",
        lambda name, data: drifted.getvalue() if name == f"arrays/{index}.npy" else data,
    )
    with pytest.raises(ModelFileError, match="self-check"):
        load_model(path)


fuzz = settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


@fuzz
@given(position=st.floats(0, 0.99999), flip=st.integers(1, 255), cut=st.booleans())
def test_damaged_bytes_are_refused_or_change_nothing(
    model_path, images, tmp_path, position, flip, cut
):
    data = bytearray(model_path.read_bytes())
    data[int(position * len(data))] ^= flip
    (tmp_path / "m.zip").write_bytes(data[: int(position * len(data))] if cut else data)
    try:
        model = load_model(tmp_path / "m.zip")
    except ModelFileError:
        return
    assert model.answer(images[:1]) == load_model(model_path).answer(images[:1])


@fuzz
@given(st.data())
def test_a_corrupt_manifest_is_refused_or_still_predicts(model_path, images, tmp_path, data):
    junk = st.sampled_from([None, -1, "x", [], {}, {"array": 999}, {"object": "os", "state": {}}])

    def corrupt_node(node):
        if not isinstance(node, dict | list) or not node or data.draw(st.integers(0, 5)) == 5:
            return data.draw(junk)
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        node[key] = corrupt_node(node[key])
        return node

    try:
        model = load_model(rewrite_manifest(model_path, tmp_path / "m.zip", corrupt_node))
    except ModelFileError:
        return
    assert model.answer(images[:1])[0].outcome in ("answered", "unsure", "unfamiliar")
