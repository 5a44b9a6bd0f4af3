"""Export and import model files."""

import shutil
import tempfile
from pathlib import Path
from typing import IO

from django.core.files.uploadedfile import UploadedFile

from webapp import storage
from webapp.accounts.models import User
from webapp.audit.services import record_event
from webapp.registry.models import ModelVersion, NamedModel
from webapp.registry.services.loading import load_version
from webapp.registry.services.naming import create_model
from webapp.registry.services.versions import add_version


def export_version(version: ModelVersion, user: User, with_weights: bool = False) -> IO[bytes]:
    """Return an open temporary model file with the deployed target error and intended use."""
    from classifier_core.inference import save_model

    model = load_version(version)
    export = tempfile.TemporaryFile()  # noqa: SIM115 (the response closes it)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.zip")
        save_model(model, path, with_weights=with_weights)
        with path.open("rb") as saved:
            shutil.copyfileobj(saved, export)
    export.seek(0)
    record_event(user, "model.exported", version)
    return export


def import_version(upload: UploadedFile, admin: User, model: NamedModel | None) -> ModelVersion:
    """Add a model file as a draft of ``model``, or of a new one. Raises PatchlensError."""
    from classifier_core.inference import load_model

    name = upload.name or "model.zip"
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.zip")
        with path.open("wb") as file:
            shutil.copyfileobj(upload, file)
        card = load_model(path).card
        with storage.open_transaction():
            if model is None:
                model = create_model(Path(name).stem)
                model.intended_use, card.intended_use = card.intended_use, ""
                model.save(update_fields=["intended_use"])
            version = add_version(model, path, card, owner=admin, origin=f"Imported from {name}")
            record_event(admin, "model.imported", version)
    return version
