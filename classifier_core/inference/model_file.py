"""The model file: an archive of plain data, with a format version and a self-check."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

import numpy as np

from classifier_core.archive import MANIFEST, read_manifest, write_archive
from classifier_core.atomic_write import replace_atomically
from classifier_core.datasets.duplicates.fingerprints import Fingerprints
from classifier_core.errors import ModelFileError, PatchlensError
from classifier_core.features.backbones.checkpoint import BackboneError
from classifier_core.features.extractor import get_extractor_versions
from classifier_core.features.function import FeatureFunction
from classifier_core.format_migrations import FORMAT_VERSION, FormatError
from classifier_core.format_migrations.archives import migrate_manifest
from classifier_core.images.margins import Margins
from classifier_core.images.picture import Picture
from classifier_core.inference.bundled_weights import add_weights, install_bundled_weights
from classifier_core.inference.calibration import Calibrator
from classifier_core.inference.card import Card
from classifier_core.inference.model import Model
from classifier_core.inference.model_format import (
    ModelManifest,
    read_model_content,
    read_model_parts,
)
from classifier_core.inference.pipeline import InferencePipeline, list_extractors
from classifier_core.methods import METHODS, list_required_plugins, load_method_class
from classifier_core.methods.base import Method, MethodOutput, Predictor
from classifier_core.plugins import Plugin, PluginError, require_plugin
from classifier_core.serialization import check_keys

FORMAT = "patchlens-model"
MAX_BYTES = 4 * 2**30
_MAX_MANIFEST_BYTES = 64 * 2**20
#: Scores are of order one, and rounding differs between processors.
_PROBE_TOLERANCE = 0.02

_PIPELINE_PARTS = ("preprocessor", "predictor", "calibrator", "ood_detector")
_MODEL_PARTS = ("framing", "fingerprints", "detector")


def build_probe_image() -> Picture:
    """Return the fixed synthetic image of the self-check: a textured, tinted blob."""
    row, column, channel = np.ogrid[:96, :96, :3]
    texture = (7 * row**2 + 3 * column**2 + 5 * row * column + 11 * channel) % 61
    blob = np.maximum(0, 190 - ((row - 44) ** 2 + (column - 50) ** 2) // 8)
    return Picture.from_array((texture + blob).astype(np.uint8))


def _predict_probe(pipeline: InferencePipeline) -> MethodOutput:
    return pipeline.predict_probe(build_probe_image())


def save_model(model: Model, path: Path, *, with_weights: bool = False) -> None:
    """Write ``model`` to ``path`` atomically. ``with_weights`` includes its backbone's weights."""
    parts = {name: getattr(model.pipeline, name) for name in _PIPELINE_PARTS}
    parts |= {name: getattr(model, name) for name in _MODEL_PARTS}
    parts["probe"] = _predict_probe(model.pipeline).scores
    plugins = [asdict(plugin) for plugin in list_required_plugins(model.pipeline.method)]
    with replace_atomically(path) as temporary_path:
        card = model.card.model_dump(mode="json")
        extractors = get_extractor_versions(list_extractors(model.pipeline.method))
        write_archive(
            temporary_path, parts, format=FORMAT, card=card, plugins=plugins, extractors=extractors
        )
        if with_weights:
            add_weights(temporary_path, model.card)


def load_model(path: Path | str, *, feature_function: FeatureFunction | None = None) -> Model:
    """Open a model file. Nothing in it is run as code.

    ``feature_function`` is the one that ``train`` received, if any.

    Raises
    ------
    ModelFileError
        If the file is damaged, not a Patchlens model, or from a newer release, or if a plug-in,
        feature function or pretrained network that it needs is missing or has changed.
    """
    with _open_archive(Path(path)) as archive:
        return _read_model(archive, feature_function)


def load_training_signature(path: Path) -> tuple[Fingerprints, Margins]:
    """Read the training images' fingerprints and margins, without the predictor's arrays.

    Raises ``ModelFileError`` as ``load_model`` does, but runs no self-check.
    """
    with _open_archive(path) as archive:
        manifest = _validate_manifest(archive)
        fingerprints, preprocessor = read_model_parts(
            archive, manifest, "fingerprints", "preprocessor"
        )
        return fingerprints, preprocessor.margins


def load_calibrator(path: Path) -> Calibrator:
    """Read the calibrator alone. Raises ``ModelFileError`` as ``load_training_signature`` does."""
    with _open_archive(path) as archive:
        return read_model_parts(archive, _validate_manifest(archive), "calibrator")[0]


def load_predictor(path: Path) -> tuple[Predictor, list[str]]:
    """Read the predictor, whose method must be imported, and its classes. It runs no self-check."""
    with _open_archive(path) as archive:
        manifest = _validate_manifest(archive)
        return read_model_parts(archive, manifest, "predictor")[0], manifest["card"]["classes"]


@contextmanager
def _open_archive(path: Path) -> Iterator[ZipFile]:
    """Open the zip at ``path``, and convert errors in the block to ``ModelFileError``."""
    with path.open("rb") as stream:
        starts_as_zip = stream.read(4) == b"PK\x03\x04"
        if not starts_as_zip and not is_zipfile(stream):
            raise _build_format_error()
        try:
            with ZipFile(stream) as archive:
                yield archive
        except (PluginError, BackboneError) as error:
            raise ModelFileError(str(error)) from error
        except FormatError as error:
            raise ModelFileError(f"The model file cannot be opened. {error}") from error
        except PatchlensError:
            raise
        except Exception as error:  # Damage can surface as nearly any exception.
            raise ModelFileError("The model file is damaged. Export or copy it again.") from error


def _build_format_error() -> ModelFileError:
    return ModelFileError("This is not a Patchlens model file. Use the model.zip of a run.")


def _validate_manifest(archive: ZipFile) -> dict[str, Any]:
    if MANIFEST not in archive.namelist():
        raise _build_format_error()
    size = sum(member.file_size for member in archive.infolist())
    if size > MAX_BYTES or archive.getinfo(MANIFEST).file_size > _MAX_MANIFEST_BYTES:
        raise ModelFileError(
            f"The file unpacks to more than a model may ({MAX_BYTES // 2**30} GB, of which "
            f"{_MAX_MANIFEST_BYTES // 2**20} MB of manifest). Export it again."
        )
    manifest = read_manifest(archive)
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise _build_format_error()
    if manifest["version"] > FORMAT_VERSION or not (
        manifest.get("plugins") or manifest["card"]["method"] in METHODS
    ):
        raise ModelFileError(
            "This model was made by a newer release of Patchlens. Upgrade to open it."
        )
    return migrate_manifest(manifest)


def _build_method(card: Card, feature_function: FeatureFunction | None) -> Method:
    # Importing the method registers the storable classes that its predictor is made of.
    method = load_method_class(card.method).model_validate(card.options)
    if bind_feature_function := getattr(method, "bind_feature_function", None):
        bind_feature_function(feature_function)
    return method


def _read_model(archive: ZipFile, feature_function: FeatureFunction | None) -> Model:
    manifest = _validate_manifest(archive)
    check_keys("The manifest", manifest, ModelManifest)
    card = Card.from_stored(manifest["card"])
    for plugin in (Plugin(**record) for record in manifest["plugins"]):
        require_plugin(plugin)
        if plugin.kind == "descriptor":
            # Imported here: it loads numba, which a Fusion model does not need.
            from classifier_core.features.patches import load_descriptor

            # Validating the options would report a broken descriptor as a damaged file.
            load_descriptor(plugin.name)
    method = _build_method(card, feature_function)
    install_bundled_weights(archive, card)
    parts = read_model_content(archive, manifest, method)
    pipeline = InferencePipeline(
        method, card.classes, **{name: parts[name] for name in _PIPELINE_PARTS}
    )
    model = Model(card, pipeline, **{name: parts[name] for name in _MODEL_PARTS})
    probe_output = _predict_probe(pipeline)
    if not np.allclose(probe_output.scores, parts["probe"], rtol=0, atol=_PROBE_TOLERANCE):
        remedy = (
            "Pass the feature function that it was trained with"
            if feature_function
            else "Export it again"
        )
        raise ModelFileError(
            "The model fails its self-check: it no longer gives the answer that it gave when it "
            f"was saved. {remedy}, or retrain it."
        )
    # Incompatible parts must fail on loading, not on a patient's image.
    pipeline.apply_thresholds(probe_output, [None], card.build_decision_rule())
    return model
