"""Stored formats change only by declaration. ``REFRESH_COMMAND`` records a declared change."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from classifier_core.features.extractor import Extractor
from classifier_core.features.mscs import extractor as mscs
from classifier_core.format_migrations import FORMAT_VERSION
from classifier_core.format_migrations.archives import migrate_manifest
from classifier_core.serialization import deserialize_value
from tests.formats import compatibility, schemas
from tests.formats.extractor_outputs import list_changed_blocks, summarize_extractors

REFRESH_COMMAND = "python -m tests.formats.test_snapshots"
SCHEMA_PATH = Path(__file__).parent / "snapshots" / f"format-{FORMAT_VERSION}.json"
OUTPUTS_PATH = SCHEMA_PATH.with_name("extractor-outputs.json")


def read_snapshot(path):
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def list_schema_changes():
    recorded, actual = read_snapshot(SCHEMA_PATH), schemas.describe_formats()
    return [
        f"  {key}: {recorded.get(key, '(absent)')} -> {actual.get(key, '(absent)')}"
        for key in sorted(recorded | actual)
        if recorded.get(key) != actual.get(key)
    ]


def list_output_changes():
    recorded = read_snapshot(OUTPUTS_PATH)
    return {
        extractor: changed_blocks
        for extractor, blocks in summarize_extractors().items()
        if (changed_blocks := list_changed_blocks(recorded.get(extractor, {}), blocks))
    }


def test_no_stored_format_has_an_undeclared_change():
    if changes := list_schema_changes():
        pytest.fail(
            "\n".join(["Stored formats differ from the snapshot:", *changes])
            + "\nTo declare the change, add its migration in classifier_core/format_migrations, "
            f"run `{REFRESH_COMMAND}` and commit the snapshot."
        )


def test_the_released_format_has_only_additions_with_a_migration():
    assert compatibility.list_incompatible_changes() == []


@pytest.mark.parametrize(
    ("key", "released_type", "expected"),
    [
        ("@calibrator.data", None, None),
        ("@calibrator.calibration", None, "added without a migration"),
        ("@calibrator.former", "int", "removed"),
        ("@calibrator.keeps_default_positives", "bool | None", "changed"),
        ("@calibrator.data", "None", None),
        ("datasets:Item.digest", None, "added without a migration"),
        ("dataset record.items", None, "added without a migration"),
        ("runs:RunRequest.synthetic", None, "added without a migration"),
        ("runs:RunRequest.target", None, None),
        ("runs:FinalOutput.no_model_reason", None, None),
    ],
)
def test_only_incompatible_changes_are_reported(
    key, released_type, expected, tmp_path, monkeypatch
):
    released = schemas.describe_formats() | {key: released_type}
    monkeypatch.setattr(compatibility, "RELEASED_SCHEMA_PATH", tmp_path / "released.json")
    write_snapshot(tmp_path / "released.json", {k: v for k, v in released.items() if v})
    problems = compatibility.list_incompatible_changes()
    assert [key in line and expected in line for line in problems] == [True] * bool(expected)


def test_no_extractor_has_an_undeclared_change_of_output():
    if changes := list_output_changes():
        pytest.fail(
            f"These extractors' blocks differ from the snapshot: {changes}. To declare the change, "
            f"raise the extractor's `version` and run `{REFRESH_COMMAND}`. Models that were "
            "fitted with the old version are then refused, so prefer adding a new extractor."
        )


def test_the_snapshot_covers_every_extractor_and_descriptor():
    recorded = read_snapshot(OUTPUTS_PATH)
    names = {cls.name for cls in schemas.list_implementations(Extractor)}
    # The output of these two depends on optional weights, or on the user's own function.
    assert names - {key.split()[0] for key in recorded} == {
        "backbone",
        "backbone_zoom",
        "pretrained",
        "feature-function",
    }
    descriptors = {block.split("_")[0] for blocks in recorded.values() for block in blocks}
    assert descriptors >= {"lbp", "lpq", "hog"}


def test_every_class_of_format_1_migrates_to_its_declared_fields():
    """The released models do not contain every class."""
    schemas.import_declaring_modules()
    released = json.loads(SCHEMA_PATH.with_name("format-1-classes.json").read_bytes())
    for name, fields in released.items():
        manifest = {"content": {"object": name, "state": dict.fromkeys(fields)}}
        assert deserialize_value(migrate_manifest(manifest)["content"], None) is not None


def test_a_renamed_field_of_a_nested_record_is_detected(monkeypatch):
    @dataclass
    class Summary:
        __module__ = "classifier_core.images"
        renamed: int

    monkeypatch.setitem(schemas.ROOTS["image"], "parent_summary", list[Summary])
    assert "  images:Summary.renamed: (absent) -> int" in list_schema_changes()


def test_a_change_to_one_feature_is_detected(monkeypatch):
    compute_features = mscs.compute_mscs_features

    def scale_first_feature(grey):
        features = compute_features(grey)
        features[0] *= 1.1
        return features

    monkeypatch.setattr(mscs, "compute_mscs_features", scale_first_feature)
    assert list_output_changes() == {"mscs 1": ["mscs_plain", "mscs_stretched"]}


def write_snapshot(path, entries):
    """Write one entry per line, so that a diff shows each change."""
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(entries.items())]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def refresh_snapshots():
    """Record the current formats, unless released files or models would no longer open."""
    changes, recorded = list_schema_changes(), read_snapshot(OUTPUTS_PATH)
    print("\n".join(changes) or "No schema changed.")
    if problems := compatibility.list_incompatible_changes():
        remedy = f"Format {FORMAT_VERSION} is released: add migrations, or raise FORMAT_VERSION."
        sys.exit("\n".join([*problems, remedy]))
    if changed_extractors := sorted(list_output_changes().keys() & recorded.keys()):
        sys.exit(f"The output of {changed_extractors} changed: raise `version` first.")
    write_snapshot(SCHEMA_PATH, schemas.describe_formats())
    write_snapshot(OUTPUTS_PATH, summarize_extractors() | recorded)


if __name__ == "__main__":
    refresh_snapshots()
