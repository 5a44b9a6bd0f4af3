from django.urls import include, path

from webapp.accounts.views.passwords import redirect_home
from webapp.administration.views.metrics import export_metrics
from webapp.jobs.views import report_health
from webapp.notifications.views import list_notifications

handler400 = "webapp.failures.handle_bad_request"
handler500 = "webapp.failures.handle_server_error"

urlpatterns = [
    path("", redirect_home, name="home"),
    path("healthz", report_health, name="healthz"),
    path("metrics", export_metrics, name="metrics"),
    path("accounts/", include("webapp.accounts.urls")),
    path("notifications/", list_notifications, name="notifications"),
    path("jobs/", include("webapp.jobs.urls")),
    path("uploads/", include("webapp.uploads.urls")),
    path("datasets/", include("webapp.datasets.urls")),
    path("datasets/", include("webapp.erasure.urls")),
    path("datasets/", include("webapp.labelling.urls")),
    path("runs/", include("webapp.runs.urls")),
    path("experiments/", include("webapp.experiments.urls")),
    path("models/", include("webapp.registry.urls")),
    path("adapt/", include("webapp.adaptation.urls")),
    path("cases/", include("webapp.predictions.urls")),
    path("", include("webapp.contributions.urls")),
    path("manage/", include("webapp.administration.urls")),
    path("api/v1/", include("webapp.api.urls")),
]
