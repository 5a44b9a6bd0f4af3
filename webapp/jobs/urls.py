from django.urls import path

from webapp.jobs import views

app_name = "jobs"
urlpatterns = [
    path("<int:pk>/", views.show_progress, name="progress"),
    path("<int:pk>/cancel/", views.cancel_job, name="cancel"),
    path("<int:pk>/retry/", views.retry_job, name="retry"),
]
