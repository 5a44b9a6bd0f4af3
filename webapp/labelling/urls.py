from django.urls import path

from webapp.labelling import views
from webapp.labelling.map import urls as map_urls

app_name = "labelling"
urlpatterns = [
    path("<int:pk>/label/", views.show_labelling, name="label"),
    path("<int:pk>/label/save/", views.save_labels, name="save"),
    path("<int:pk>/label/queue/", views.request_queue, name="queue"),
    path("<int:pk>/label/classes/", views.edit_classes, name="classes"),
    path("<int:pk>/labels.csv", views.export_labels, name="export"),
    *map_urls.urlpatterns,
]
