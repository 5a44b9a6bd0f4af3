from collections.abc import Iterator

from webapp import storage
from webapp.uploads.models import Upload


@storage.register_inventory("uploads/*")
def list_upload_files() -> Iterator[storage.StoredFile]:
    for upload in Upload.objects.all():
        yield storage.StoredFile(upload.path, required=upload.received > 0)
