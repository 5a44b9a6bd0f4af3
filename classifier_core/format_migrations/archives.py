"""Upgrade stored archives (model files, run plans and step outputs) to the current format."""

from collections.abc import Callable
from typing import Any

from classifier_core.format_migrations import FORMAT_VERSION, check_format_version

State = dict[str, Any]

# Each map goes from the name in format 1 to the current one.
CLASS_NAMES = {
    "ballot": "vote-result",
    "opinion": "classifier-output",
    "preparation": "preprocessor",
    "decider": "calibrator",
    "familiarity": "ood-detector",
    "familiarity-references": "ood-references",
    "field-sieve": "candidate-filter",
    "field-finder": "object-detector",
    "field-network": "convolutional-network",
    "network": "mlp",
    "split": "run-partition",
    "prediction": "method-output",
    "fusion-space": "fusion-embedding",
}
#: By the current class name.
ATTRIBUTE_NAMES: dict[str, dict[str, str]] = {
    "field-conditions": {
        "gauge": "optics_network",
        "frames": "field_side_range",
        "usual_zoom": "median_zoom",
        "empty_readings": "empty_field_optics",
        "looks": "appearances",
        "look_spread": "appearance_std",
        "look_limit": "max_appearance_distance",
    },
    "field-framing": {
        "single_side": "max_object_side",
        "field_side": "min_field_side",
        "thumbnail": "thumbnail_side",
    },
    "fingerprints": {"prints": "vectors"},
    "fusion": {"space": "embedding", "learner": "regressor"},
    "method-output": {"notes": "extras"},
    "mlp": {"known": "known_classes"},
    "mscs": {"first": "stage_1", "second": "stage_2"},
    "object-detector": {"sieve": "candidate_filter"},
    "ood-detector": {"limit": "distance_threshold"},
    "patch-columns": {"numbers": "indices"},
    "patch-predictor": {"ballot": "vote_result"},
    "scaling": {"spread": "divisor"},
    "svm": {"code": "coding_matrix", "known": "known_classes"},
}
#: The keys of a model file's content, and of a step's output.
PART_NAMES = {
    "preparation": "preprocessor",
    "decider": "calibrator",
    "familiarity": "ood_detector",
    "finder": "detector",
}
#: The attributes that earlier files lack, with the values that reproduce their behaviour.
ADDED_ATTRIBUTES: dict[str, dict[str, Any]] = {
    "acquisition-model": {"geometry": None},
    "calibration": {"interactions": None},
    "calibration-data": {"specimens": None, "digests": None},
    "calibrator": {"keeps_default_positives": False, "data": None},
    "object-detector": {"verifier": None},
    "ood-detector": {"backbone": None, "acquisition": None},
    "preprocessor": {
        "bounds": None,
        "applies_display_window": True,
        "channel_count": None,
        "is_native": False,
        "channel_windows": {"tuple": []},
        "merges_channel_files": True,
    },
}
#: Format 1 recorded no versions, and had only these extractors.
EXTRACTOR_VERSIONS = {"fusion": 1, "mscs": 1, "ood": 1, "patches": 1, "pretrained": 1}


def migrate_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return an archive's ``manifest.json`` in the current format."""
    # In format 1, only model files stated their version.
    if check_format_version(manifest.get("version", 1), "The archive") == 1:
        manifest = manifest | {
            "version": FORMAT_VERSION,
            "extractors": dict(EXTRACTOR_VERSIONS),
            "plugins": [],
            "content": _map_objects(_rename_parts(manifest["content"]), _rename_object),
        }
    return manifest | {"content": _map_objects(manifest["content"], _add_attributes)}


def _rename_parts(content: Any) -> Any:
    if isinstance(content, dict) and "dict" in content:
        return {"dict": _rename_keys(content["dict"], PART_NAMES)}
    return content


def _rename_object(class_name: str, state: State) -> tuple[str, State]:
    class_name = CLASS_NAMES.get(class_name, class_name)
    return class_name, _rename_keys(state, ATTRIBUTE_NAMES.get(class_name, {}))


def _add_attributes(class_name: str, state: State) -> tuple[str, State]:
    return class_name, ADDED_ATTRIBUTES.get(class_name, {}) | state


def _map_objects(node: Any, convert: Callable[[str, State], tuple[str, State]]) -> Any:
    """Apply ``convert`` to the class name and the state of each object in ``node``."""
    match node:
        case list():
            return [_map_objects(item, convert) for item in node]
        case {"object": str(class_name), "state": dict(state)}:
            class_name, state = convert(class_name, state)
            return {"object": class_name, "state": _map_objects(state, convert)}
        case dict():
            return {key: _map_objects(item, convert) for key, item in node.items()}
    return node


def _rename_keys(values: dict[str, Any], new_names: dict[str, str]) -> dict[str, Any]:
    return {new_names.get(key, key): value for key, value in values.items()}
