"""The backbone's weights inside a model file, for a site without internet access."""

from pathlib import Path
from zipfile import ZipFile, ZipInfo

from classifier_core.errors import ModelFileError
from classifier_core.features.backbones.checkpoint import CONFIG_FILENAME, WEIGHTS_FILENAME
from classifier_core.features.backbones.weights import find_weights, install_weights, obtain_weights
from classifier_core.inference.card import Card

_CONFIG_MEMBER, _WEIGHTS_MEMBER = f"backbone/{CONFIG_FILENAME}", f"backbone/{WEIGHTS_FILENAME}"
_MAX_CONFIG_BYTES = 2**16


def add_weights(path: Path, card: Card) -> None:
    """Append the weights of ``card``'s model to its file, if it uses a backbone."""
    if not card.options.get("pretrained"):
        return
    checkpoint = obtain_weights(card.options.get("backbone"))
    with ZipFile(path, "a") as archive:
        archive.writestr(ZipInfo(_CONFIG_MEMBER), checkpoint.architecture.model_dump_json())
        weights = (checkpoint.directory / WEIGHTS_FILENAME).read_bytes()
        archive.writestr(ZipInfo(_WEIGHTS_MEMBER), weights)


def install_bundled_weights(archive: ZipFile, card: Card) -> None:
    """Install the weights in ``archive``, if there are any and they are not available yet."""
    sha256 = card.options.get("backbone")
    if _WEIGHTS_MEMBER not in archive.namelist() or find_weights(sha256):
        return
    with archive.open(_CONFIG_MEMBER) as config, archive.open(_WEIGHTS_MEMBER) as weights:
        try:
            install_weights(weights, sha256, config.read(_MAX_CONFIG_BYTES))
        except OSError as error:
            raise ModelFileError(
                f"The model's pretrained weights cannot be installed: {error.strerror}. Set "
                "PATCHLENS_DATA_DIR to a writable directory."
            ) from error
