"""A DINOv2 checkpoint on disk: its hyperparameters, its tensors and their SHA-256."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, PositiveFloat, PositiveInt

from classifier_core.arrays import Array
from classifier_core.errors import PatchlensError

CONFIG_FILENAME, WEIGHTS_FILENAME = "config.json", "model.safetensors"
DEFAULT_REPOSITORY = "facebook/dinov2-small"
DEFAULT_SHA256 = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"


class BackboneError(PatchlensError):
    """The backbone's weights are missing, damaged or not the expected ones."""


class Architecture(BaseModel, frozen=True):
    """The keys of ``config.json`` that affect inference. The defaults are DINOv2-small's."""

    model_type: Literal["dinov2"] = "dinov2"
    hidden_act: Literal["gelu"] = "gelu"
    num_channels: Literal[3] = 3
    hidden_size: PositiveInt = 384
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 6
    patch_size: PositiveInt = 14
    layer_norm_eps: PositiveFloat = 1e-6
    qkv_bias: bool = True
    use_swiglu_ffn: bool = False


@dataclass(frozen=True)
class Checkpoint:
    directory: Path
    sha256: str
    architecture: Architecture

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Hash and validate the checkpoint in ``directory``. Raises ``BackboneError``."""
        try:
            sha256 = hash_file(directory / WEIGHTS_FILENAME)
            if sha256 == DEFAULT_SHA256:
                return cls(directory, sha256, Architecture())
            config = (directory / CONFIG_FILENAME).read_bytes()
            checkpoint = cls(directory, sha256, Architecture.model_validate_json(config))
        except OSError as error:
            raise BackboneError(f"{error.filename} cannot be read: {error.strerror}.") from error
        except ValueError as error:
            raise BackboneError(f"{directory} does not hold a DINOv2 network.") from error
        depth = checkpoint.architecture.num_hidden_layers
        checkpoint.read_tensor(f"encoder.layer.{depth - 1}.layer_scale2.lambda1")
        return checkpoint

    def read_tensor(self, name: str) -> Array:
        """Return the tensor ``name`` as float32. Raises ``BackboneError``."""
        from safetensors import SafetensorError, safe_open

        path = self.directory / WEIGHTS_FILENAME
        try:
            # Layers are read on first use, which may be long after the file was verified.
            if hash_file(path) != self.sha256:
                raise BackboneError(f"{path} changed while it was in use. Restore it.")
            with safe_open(path, "numpy") as file:
                # A checkpoint with a classification head has this prefix.
                prefix = "dinov2." if f"dinov2.{name}" in set(file.keys()) else ""
                return file.get_tensor(prefix + name).astype(np.float32, copy=False)
        except (OSError, SafetensorError, TypeError) as error:
            raise BackboneError(f"{path} is damaged, or is not a DINOv2 network.") from error

    def read_linear(self, name: str, scale_name: str | None = None) -> tuple[Array, Array]:
        """Return a layer's (n_outputs, n_inputs) weights and bias, times its layer scale if any."""
        weights, bias = self.read_tensor(f"{name}.weight"), self.read_tensor(f"{name}.bias")
        if scale_name:
            scale = self.read_tensor(f"{scale_name}.lambda1")
            weights, bias = weights * scale[:, None], bias * scale
        return weights.reshape(len(weights), -1), bias

    def read_attention_input(self, layer_name: str) -> tuple[Array, Array]:
        """Return the stacked weights and biases of a layer's queries, keys and values."""
        names = [f"{layer_name}.attention.attention.{part}" for part in ("query", "key", "value")]
        weights = np.vstack([self.read_tensor(f"{name}.weight") for name in names])
        if not self.architecture.qkv_bias:
            return weights, np.zeros(len(weights), np.float32)
        return weights, np.concatenate([self.read_tensor(f"{name}.bias") for name in names])


def describe_backbone(sha256: str | None) -> str:
    """Name and credit the weights ``sha256``, as the subject of a methods paragraph's sentence."""
    if sha256 == DEFAULT_SHA256:
        return (
            "The frozen DINOv2-small network (Oquab et al., 2024, arXiv:2304.07193; Meta AI's "
            f"weights {DEFAULT_REPOSITORY}, Apache License 2.0)"
        )
    weights = f"; weights with SHA-256 {sha256}" if sha256 else ""
    return f"A frozen DINOv2 network (Oquab et al., 2024, arXiv:2304.07193{weights})"


def hash_file(path: Path) -> str:
    """Return the SHA-256 of a file, in hexadecimal. A process reads an unchanged file once."""
    status = path.stat()
    return _hash_file_version(
        path, (status.st_ino, status.st_size, status.st_ctime_ns, status.st_mtime_ns)
    )


@lru_cache(maxsize=32)
def _hash_file_version(path: Path, file_state: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
