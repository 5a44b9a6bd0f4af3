"""The files that the registry's rows record."""

from collections.abc import Iterator

from webapp import storage
from webapp.registry.models import ModelVersion


@storage.register_inventory("models/*")
def list_model_files() -> Iterator[storage.StoredFile]:
    for version in ModelVersion.objects.only("file_name"):
        yield storage.StoredFile(version.path)
