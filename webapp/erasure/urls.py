from django.urls import path

from webapp.erasure import views

app_name = "erasure"
urlpatterns = [
    path("<int:pk>/erase/margins/", views.erase_margins, name="margins"),
    path("<int:pk>/erase/patient/", views.erase_patient, name="patient"),
]
