from django.apps import AppConfig
from django.db.backends.signals import connection_created

from webapp.jobs.scrubbing import install_deletion_hook


class JobsConfig(AppConfig):
    name = "webapp.jobs"

    def ready(self) -> None:
        connection_created.connect(install_deletion_hook)
