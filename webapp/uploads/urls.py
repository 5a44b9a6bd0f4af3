from django.urls import path

from webapp.uploads import views

app_name = "uploads"
urlpatterns = [
    path("", views.begin_upload, name="begin"),
    path("<uuid:pk>/", views.handle_chunk, name="chunk"),
]
