"""The files that cases record. Any other file under ``cases/`` is an orphan."""

from collections.abc import Iterator
from functools import partial

from webapp import storage
from webapp.predictions.models import Case
from webapp.predictions.services.case_images import read_pixel_file


@storage.register_inventory("cases/*/*")
def list_case_files() -> Iterator[storage.StoredFile]:
    cases = Case.objects.exclude(image_name="").only("image_name", "image_checksum")
    for case in cases.iterator():
        verify = partial(read_pixel_file, checksum=case.image_checksum)
        yield storage.StoredFile(case.pixels_path, verify=verify)
        yield storage.StoredFile(case.heat_map_path, required=False)
