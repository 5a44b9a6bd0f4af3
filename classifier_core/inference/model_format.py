"""The declared contents of a model file."""

from typing import Annotated, Any, TypedDict
from zipfile import ZipFile

from classifier_core.archive import read_content
from classifier_core.arrays import Array
from classifier_core.datasets.duplicates.fingerprints import Fingerprints
from classifier_core.detection.detector import ObjectDetector
from classifier_core.detection.framing import Framing
from classifier_core.features.extractor import check_extractor_versions
from classifier_core.inference.calibration import Calibrator
from classifier_core.inference.ood import OodDetector
from classifier_core.inference.pipeline import list_extractors
from classifier_core.inference.preprocessing import Preprocessor
from classifier_core.methods.base import Method, Predictor
from classifier_core.plugins import Plugin
from classifier_core.serialization import check_keys


class ModelManifest(TypedDict):
    """``manifest.json``."""

    format: str
    version: int
    #: A ``Card``.
    card: dict[str, Any]
    #: The version of each extractor that the model was fitted with, by its name.
    extractors: dict[str, int]
    #: The installed plug-ins that it needs.
    plugins: list[Annotated[dict[str, Any], Plugin]]
    #: The serialized ``ModelContent``.
    content: dict[str, Any]


class ModelContent(TypedDict):
    preprocessor: Preprocessor
    predictor: Predictor
    calibrator: Calibrator
    ood_detector: OodDetector
    framing: Framing
    fingerprints: Fingerprints
    detector: ObjectDetector | None
    #: The scores of the self-check image.
    probe: Array


def read_model_content(archive: ZipFile, manifest: dict[str, Any], method: Method) -> Any:
    """Return the ``ModelContent`` of a migrated ``manifest``, or raise ``FormatError``."""
    check_extractor_versions(list_extractors(method), manifest["extractors"], "The model")
    content = read_content(archive, manifest)
    check_keys("The model", content, ModelContent)
    return content


def read_model_parts(archive: ZipFile, manifest: dict[str, Any], *names: str) -> list[Any]:
    """Return the ``ModelContent`` entries ``names``, without reading the others' arrays."""
    nodes = [manifest["content"]["dict"][name] for name in names]
    return list(read_content(archive, manifest | {"content": nodes}))
