from django.apps import AppConfig


class ContributionsConfig(AppConfig):
    name = "webapp.contributions"

    def ready(self) -> None:
        from webapp.contributions import signals  # noqa: F401
