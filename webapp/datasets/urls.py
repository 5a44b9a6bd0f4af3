from django.urls import path

from webapp.datasets import forms, interpretation_forms
from webapp.datasets.views import actions, pages
from webapp.datasets.views.images import serve_image

app_name = "datasets"
urlpatterns = [
    path("", pages.list_datasets, name="list"),
    path("new/", actions.create_dataset, name="create"),
    path("<int:pk>/", pages.show_overview, name="detail"),
    path("<int:pk>/images/", pages.list_images, name="images"),
    path("<int:pk>/labels/", pages.show_labels, name="labels"),
    path("<int:pk>/audit/", pages.show_audit, name="audit"),
    path("<int:pk>/audit/<int:number>/", pages.show_audit_issue, name="audit_issue"),
    path("<int:pk>/files/", pages.list_skipped_files, name="files"),
    path("<int:pk>/edits/", pages.list_edits, name="edits"),
    path("<int:pk>/undo/", actions.undo_edit, name="undo"),
    path("<int:pk>/discard-tables/", actions.discard_pending_tables, name="discard_tables"),
    path("<int:pk>/settings/", pages.show_settings, name="manage"),
    path("<int:pk>/add/", actions.add_files, name="add_files"),
    path("<int:pk>/rename/", actions.rename_dataset, name="rename"),
    path("<int:pk>/share/", actions.share_dataset, name="share"),
    path("<int:pk>/share/labelling/", actions.share_labelling, name="share_labelling"),
    path("<int:pk>/delete/", actions.delete_dataset, name="delete"),
    path(
        "<int:pk>/edit/finding/",
        actions.edit_dataset,
        {"form_class": forms.AuditFixForm},
        name="edit_audit_issue",
    ),
    *(
        path(f"<int:pk>/{view}/<slug:digest>/", serve_image, {"view": view}, name=view)
        for view in ("thumbnail", "full", "uncut")
    ),
    *(
        path(
            f"<int:pk>/edit/{name}/",
            actions.edit_dataset,
            {"form_class": form},
            name=f"edit_{name}",
        )
        for name, form in {
            "reading": interpretation_forms.ReadingForm,
            "source": interpretation_forms.SourceForm,
            "ambiguity": interpretation_forms.AmbiguityForm,
            "table": interpretation_forms.TableForm,
            "column": interpretation_forms.ColumnForm,
            "columns": interpretation_forms.DeleteColumnsForm,
            "margins": forms.MarginsForm,
            "class": forms.ClassForm,
            "images": forms.ImagesForm,
        }.items()
    ),
]
