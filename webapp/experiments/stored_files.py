"""The files that experiments record."""

from collections.abc import Iterator

from webapp import storage
from webapp.experiments.models import Experiment


@storage.register_inventory("datasets/*/experiments/*")
def list_experiment_files() -> Iterator[storage.StoredFile]:
    for experiment in Experiment.objects.select_related("job", "dataset"):
        yield storage.StoredFile(experiment.directory)
        if experiment.done:
            yield storage.StoredFile(experiment.archive_path)
