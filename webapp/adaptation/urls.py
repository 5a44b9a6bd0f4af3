from django.urls import path

from webapp.adaptation import views

app_name = "adaptation"
urlpatterns = [
    path("<int:pk>/", views.choose_dataset, name="choose"),
    path("<int:pk>/to/<int:dataset_pk>/", views.prepare_adaptation, name="prepare"),
    path("batches/<int:pk>/", views.copy_batch, name="copy_batch"),
]
