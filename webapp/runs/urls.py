from django.urls import path

from webapp.runs.analyses.urls import urlpatterns as analysis_patterns
from webapp.runs.version_comparison.views import compare_versions
from webapp.runs.views import (
    comparison,
    external_validation,
    naming,
    paper_protocol,
    results,
    training,
)

app_name = "runs"
urlpatterns = [
    path("", training.list_runs, name="list"),
    path("example/", training.start_example, name="example"),
    path("train/<int:pk>/", training.start_training, name="train"),
    path("customise/<int:pk>/", training.customise_run, name="customise"),
    path("compare/", comparison.show_comparison, name="compare"),
    path("compare/figure.svg", comparison.serve_comparison_figure, name="comparison_figure"),
    path("compare-versions/<int:pk>/", compare_versions, name="compare_versions"),
    path("test-model/<int:pk>/", external_validation.start_validation, name="evaluate"),
    path("tests/<int:pk>/", external_validation.show_validation, name="evaluation"),
    path(
        "tests/<int:pk>/answer/",
        external_validation.resolve_ambiguous_ids,
        name="answer_evaluation",
    ),
    path("tests/<int:pk>/delete/", external_validation.delete_validation, name="delete_evaluation"),
    path("<int:pk>/", results.show_summary, name="detail"),
    path("<int:pk>/test/", results.show_test_set, name="test"),
    path("<int:pk>/confidence/", results.show_confidence, name="confidence"),
    path("<int:pk>/images/", results.show_images, name="images"),
    path("<int:pk>/method/", results.show_method, name="method"),
    path("<int:pk>/method/<int:number>/", results.show_part, name="part"),
    path("<int:pk>/paper-protocol/", paper_protocol.show_paper_protocol, name="paper_protocol"),
    path(
        "<int:pk>/paper-protocol/<path:path>",
        paper_protocol.serve_paper_file,
        name="paper_protocol_file",
    ),
    path("<int:pk>/figures/<slug:name>.svg", results.serve_figure, name="figure"),
    path("<int:pk>/download/", results.show_downloads, name="downloads"),
    path("<int:pk>/download/<str:name>", results.serve_file, name="file"),
    path("<int:pk>/prepare/<str:name>", results.prepare_download, name="prepare"),
    path("<int:pk>/rename/", naming.rename_run, name="rename"),
    path("<int:pk>/delete/", training.delete_run, name="delete"),
    *analysis_patterns,
]
