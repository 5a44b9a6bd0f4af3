from django.urls import path

from webapp.runs.analyses import views

urlpatterns = [
    path("<int:pk>/analyses/", views.show_run_analyses, name="analyses"),
    path("<int:pk>/analyses/<path:path>", views.serve_run_file, name="analysis_file"),
    path("tests/<int:pk>/analyses/", views.show_validation_analyses, name="evaluation_analyses"),
    path("tests/<int:pk>/images/", views.show_validation_images, name="evaluation_images"),
    path("tests/<int:pk>/files/<path:path>", views.serve_validation_file, name="evaluation_file"),
]
