"""Find, download and install the backbone's weights.

Runs and model files name weights only by their SHA-256, so user input cannot make the server
download or open a file.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from platformdirs import user_data_path

from classifier_core.atomic_write import sync_files
from classifier_core.features.backbones.checkpoint import (
    CONFIG_FILENAME,
    DEFAULT_REPOSITORY,
    DEFAULT_SHA256,
    WEIGHTS_FILENAME,
    BackboneError,
    Checkpoint,
    hash_file,
)
from classifier_core.features.backbones.download import DownloadError, download_files
from classifier_core.progress import Progress, ignore_progress

BACKBONE_SETTING = "PATCHLENS_BACKBONE"
WEIGHTS_URL = f"https://huggingface.co/{DEFAULT_REPOSITORY}/resolve/main/{WEIGHTS_FILENAME}"
INSTALL_HINT = (
    f"To install its weights, get {WEIGHTS_FILENAME} from huggingface.co/{DEFAULT_REPOSITORY}, and "
    "run `patchlens backbone --install FILE` or have an admin upload it under Manage, "
    "Pretrained network."
)
DOWNLOAD_TITLE = "Downloading the network"
_NO_DOWNLOADS_FILENAME = "downloads-disabled"


def get_install_directory() -> Path:
    """Return the directory that has a subdirectory for each installed checkpoint's SHA-256."""
    data_directory = os.environ.get("PATCHLENS_DATA_DIR", "").strip()
    return Path(data_directory or user_data_path("patchlens", False)).expanduser() / "backbones"


def get_configured_source() -> str:
    """Return the directory or hub repository of the backbone that new runs use."""
    return os.environ.get(BACKBONE_SETTING) or DEFAULT_REPOSITORY


def is_hub_offline() -> bool:
    from huggingface_hub import constants

    return constants.HF_HUB_OFFLINE


def has_download_opt_out() -> bool:
    """Return whether ``set_downloads_enabled(False)`` is in effect, ignoring HF_HUB_OFFLINE."""
    return (get_install_directory() / _NO_DOWNLOADS_FILENAME).exists()


def are_downloads_enabled() -> bool:
    return not (is_hub_offline() or has_download_opt_out())


def set_downloads_enabled(enabled: bool) -> None:
    path = get_install_directory() / _NO_DOWNLOADS_FILENAME
    if enabled:
        path.unlink(missing_ok=True)
    else:
        _create_install_directory()
        path.touch()


def find_weights(sha256: str | None = None) -> Checkpoint | None:
    """Return the local checkpoint with ``sha256``, or by default the one that new runs use."""
    if sha256 is None and get_configured_source() == DEFAULT_REPOSITORY:
        sha256 = DEFAULT_SHA256
    for directory in _iterate_directories(sha256):
        with suppress(BackboneError):
            checkpoint = Checkpoint.from_directory(directory)
            if sha256 in (None, checkpoint.sha256):
                return checkpoint
    return None


def _iterate_directories(sha256: str | None) -> Iterator[Path]:
    if sha256:
        yield get_install_directory() / sha256
    source = get_configured_source()
    yield from [Path(source).expanduser()] if _is_path(source) else _list_snapshots(source)
    if sha256 == DEFAULT_SHA256 and source != DEFAULT_REPOSITORY:
        yield from _list_snapshots(DEFAULT_REPOSITORY)


def _is_path(source: str) -> bool:
    path = Path(source).expanduser()
    return source != DEFAULT_REPOSITORY and (path.is_absolute() or path.is_dir())


def _list_snapshots(repository: str) -> list[Path]:
    """List the revisions of ``repository`` in the hub's cache, newest first."""
    # The client's own lookup imports its HTTP stack, which would delay every first prediction.
    from huggingface_hub import constants

    directory = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    return sorted(directory.glob("snapshots/*"), key=os.path.getmtime, reverse=True)


def obtain_weights(sha256: str | None = None, progress: Progress = ignore_progress) -> Checkpoint:
    """Like ``find_weights``, but download them if necessary. Raises ``BackboneError``."""
    if not find_spec("onnxruntime"):
        raise BackboneError(
            "The pretrained network needs ONNX Runtime, which is not installed. On an Intel Mac, "
            "install Patchlens with Python 3.13 or earlier."
        )
    if checkpoint := find_weights(sha256):
        return checkpoint
    source = DEFAULT_REPOSITORY if sha256 == DEFAULT_SHA256 else get_configured_source()
    is_default = source == DEFAULT_REPOSITORY
    if sha256 and not is_default and not _is_path(source) and not find_weights():
        obtain_weights(None, progress)
        return obtain_weights(sha256)
    if sha256 not in (None, DEFAULT_SHA256):
        raise BackboneError(
            f"This needs other pretrained weights (SHA-256 {sha256[:12]}…) than are installed. Set "
            f"{BACKBONE_SETTING} to that network, or export the model with its weights."
        )
    try:
        if _is_path(source):
            return Checkpoint.from_directory(Path(source).expanduser())
        return _download_weights(source, sha256, progress)
    except (BackboneError, DownloadError) as error:
        remedy = (
            INSTALL_HINT
            if is_default
            else (
                f"Set {BACKBONE_SETTING} to a directory that holds a DINOv2 network's "
                f"{CONFIG_FILENAME} and {WEIGHTS_FILENAME}, or unset it."
            )
        )
        raise BackboneError(
            f"The pretrained network {source} is unavailable: {str(error).rstrip('.')}. {remedy}"
        ) from error


def _download_weights(repository: str, sha256: str | None, progress: Progress) -> Checkpoint:
    if not are_downloads_enabled():
        raise DownloadError("it is not installed, and downloads are disabled")
    download_files(repository, [CONFIG_FILENAME, WEIGHTS_FILENAME], progress)
    if checkpoint := find_weights(sha256):
        return checkpoint
    expected = "the pinned SHA-256" if repository == DEFAULT_REPOSITORY else "DINOv2's layout"
    raise DownloadError(f"the downloaded file does not have {expected}")


def install_weights(
    weights: IO[bytes], sha256: str | None = None, config: bytes = b"{}"
) -> Checkpoint:
    """Copy ``weights`` to the install directory, if they have ``sha256`` or the pinned one.

    ``config`` is the content of their config.json. Raises ``BackboneError``.
    """
    sha256 = sha256 or DEFAULT_SHA256
    destination = _create_install_directory() / sha256
    with TemporaryDirectory(dir=destination.parent, prefix="partial-") as temporary_directory:
        staged = Path(temporary_directory)
        with (staged / WEIGHTS_FILENAME).open("wb") as file:
            shutil.copyfileobj(weights, file)
        if (actual := hash_file(staged / WEIGHTS_FILENAME)) != sha256:
            remedy = f"Download {WEIGHTS_URL}" if sha256 == DEFAULT_SHA256 else "Copy it again."
            raise BackboneError(
                f"These are not the expected weights: their SHA-256 is {actual[:12]}…, not "
                f"{sha256[:12]}…. {remedy}"
            )
        (staged / CONFIG_FILENAME).write_bytes(config)
        Checkpoint.from_directory(staged)
        sync_files(staged)
        destination.mkdir(exist_ok=True)
        for filename in (CONFIG_FILENAME, WEIGHTS_FILENAME):
            (staged / filename).replace(destination / filename)
    return Checkpoint.from_directory(destination)


def _create_install_directory() -> Path:
    directory = get_install_directory()
    # The data directory may be new, and will hold patients' images.
    directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    directory.mkdir(exist_ok=True)
    return directory
