from django.urls import path

from webapp.labelling.map import views

urlpatterns = [
    path("<int:pk>/map/", views.show_map, name="map"),
    path("<int:pk>/map/positions/", views.get_positions, name="map_positions"),
    path("<int:pk>/map/colouring/", views.get_colouring, name="map_colouring"),
    path("<int:pk>/map/sprites/", views.serve_sprite_sheet, name="map_sprites"),
    path("<int:pk>/map/selection/", views.handle_selection, name="map_selection"),
    path("<int:pk>/map/review/", views.poll_review, name="map_review"),
    path("<int:pk>/map/errors/", views.list_label_errors, name="label_errors"),
    path("<int:pk>/map/errors.csv", views.download_label_errors, name="label_errors_csv"),
    path("<int:pk>/map/errors/decide/", views.decide_label_error, name="decide_label_error"),
]
