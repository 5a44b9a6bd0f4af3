from django.urls import path

from webapp.experiments import views

app_name = "experiments"
urlpatterns = [
    path("", views.list_experiments, name="list"),
    path("new/<int:pk>/", views.start_experiment, name="new"),
    path("<int:pk>/", views.show_experiment, name="detail"),
    path("<int:pk>/figures/<slug:name>.svg", views.serve_figure, name="figure"),
    path("<int:pk>/experiment.zip", views.serve_archive, name="download"),
    path("<int:pk>/delete/", views.delete_experiment, name="delete"),
]
