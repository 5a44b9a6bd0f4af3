"""Handle the deletion of a dataset during a request that uses it."""

from collections.abc import Iterator
from contextlib import contextmanager

from classifier_core.errors import DatasetError
from webapp import storage
from webapp.datasets.models import Dataset


@contextmanager
def detect_deletion(dataset: Dataset) -> Iterator[None]:
    """Replace any exception from the block with a DatasetError, if ``dataset`` no longer exists.

    A concurrent deletion can make any read of its row or files fail, each in its own way.
    """
    try:
        yield
    except Exception:
        if Dataset.objects.filter(pk=dataset.pk).exists():
            raise
        # The block may have created the directory again.
        storage.delete_path(dataset.directory)
        raise DatasetError("This dataset has been deleted. Choose another.") from None
