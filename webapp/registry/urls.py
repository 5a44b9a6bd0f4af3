from django.urls import path

from webapp.registry import screening_views, views

app_name = "registry"
urlpatterns = [
    path("", views.list_models, name="list"),
    path("import/", views.import_model, name="import"),
    path("<int:pk>/", views.show_version, name="version"),
    path("<int:pk>/approve/", views.approve_version, name="approve"),
    path("<int:pk>/retire/", views.retire_version, name="retire"),
    path("<int:pk>/roll-back/", views.roll_back_version, name="roll_back"),
    path("<int:pk>/move/", views.move_draft, name="move"),
    path("<int:pk>/target-error/", views.set_target_error, name="target_error"),
    path("<int:pk>/screening/", screening_views.choose_screening, name="screening"),
    path("<int:pk>/describe/", views.update_description, name="describe"),
    path("<int:pk>/export/", views.export_version, name="export"),
    path("<int:pk>/delete/", views.delete_version, name="delete"),
]
