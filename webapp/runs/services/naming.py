"""Name a run."""

from django.db import transaction

from webapp.accounts.models import User
from webapp.audit.services import record_event
from webapp.runs.models import Run
from webapp.runs.services.downloads import delete_result_downloads


@transaction.atomic
def rename_run(user: User, run: Run, name: str) -> None:
    """Set the name of ``run``. With an empty ``name``, it is shown by its method again."""
    run.name = name
    Run.objects.filter(pk=run.pk).update(name=name)
    delete_result_downloads(run)
    record_event(user, "run.renamed", run)
