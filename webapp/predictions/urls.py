from django.urls import path

from webapp.predictions.views import batches, cases, images, sign_off

app_name = "predictions"
urlpatterns = [
    path("", cases.create_case, name="home"),
    path("model/", cases.choose_model, name="choose_model"),
    path("preview/", images.preview_upload, name="preview"),
    path("history/", cases.list_cases, name="history"),
    path("history/csv/", cases.export_cases, name="history_csv"),
    path("<int:pk>/", cases.show_case, name="case"),
    path("<int:pk>/image/", images.serve_image, name="image"),
    path(
        "<int:pk>/thumbnail/",
        images.serve_image,
        {"side": images.THUMBNAIL_SIDE},
        name="thumbnail",
    ),
    path("<int:pk>/as-classified/", images.serve_classified_image, name="classified_image"),
    path("<int:pk>/heat-map/", images.serve_heat_map, name="heat_map"),
    path("<int:pk>/similar/", images.show_similar_images, name="similar"),
    path("<int:pk>/review/", cases.review_case, name="review"),
    path("<int:pk>/boxes/", cases.save_boxes, name="boxes"),
    path("<int:pk>/objects/review/", cases.review_object, name="review_object"),
    path("<int:pk>/complete/", cases.complete_specimen, name="complete_specimen"),
    path("<int:pk>/sign-off/", sign_off.sign_off_case, name="sign_off"),
    path("<int:pk>/withdraw-sign-off/", sign_off.withdraw_sign_off, name="withdraw_sign_off"),
    path("<int:pk>/fhir/", sign_off.download_report, name="fhir"),
    path("<int:pk>/delete/", cases.delete_case, name="delete"),
    path("batches/", batches.create_batch, name="new_batch"),
    path("batches/<int:pk>/", batches.show_batch, name="batch"),
    path("batches/<int:pk>/csv/", batches.export_batch, name="batch_csv"),
    path("batches/<int:pk>/delete/", batches.delete_batch, name="delete_batch"),
]
