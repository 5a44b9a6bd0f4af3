"""Failures that a user can act on. Each message names the cause and the remedy."""


class PatchlensError(Exception):
    """An error whose message can be shown to a user unchanged."""


class DatasetError(PatchlensError):
    """An archive, directory or label table cannot be read."""


class DamagedRecordError(DatasetError):
    """A dataset's stored record does not match its declared format."""


class UnreadableImageError(PatchlensError):
    """A file holds no image that can be decoded."""


class UntrainableError(PatchlensError):
    """These images and settings cannot give a model."""


class ModelFileError(PatchlensError):
    """A model file is damaged, not a Patchlens model, or from a newer release."""
