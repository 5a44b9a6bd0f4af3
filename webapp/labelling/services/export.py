"""List a dataset's labels with their provenance, and write them as a label table."""

from django.http import HttpResponse
from pydantic import BaseModel, Field

from classifier_core.datasets.label_provenance import PROVENANCE_HEADINGS, format_provenance
from classifier_core.datasets.patient_ids import get_patient_id
from classifier_core.reporting.spreadsheet import encode_csv
from webapp.accounts.models import User
from webapp.audit.models import Event
from webapp.audit.services import format_reference
from webapp.datasets.models import Dataset, build_author
from webapp.datasets.services.labels import read_label_state


class ImageLabel(BaseModel):
    image_id: str
    file: str
    label: str | None
    patient: str | None
    label_origin: str = Field(description="entered, accepted, imported, undecided, or empty.")
    label_sample: str = Field(description="random (the test sample), selected, or empty.")
    labelled_by: str | None = Field(description="A user name.")
    labelled_at: str | None


def list_labels(dataset: Dataset) -> list[ImageLabel]:
    """Return an entry for each image in use, by file name."""
    state, usernames = read_label_state(dataset), dict(User.objects.values_list("pk", "username"))
    # The owner may have changed since. No user has the id -1.
    upload = Event.objects.filter(action="dataset.uploaded", subject=format_reference(dataset))
    usernames[-1] = upload.values_list("username", flat=True).order_by("pk").last() or str(
        dataset.owner
    )
    uploader = build_author(-1, dataset.created_at)
    entries = []
    for item in sorted(state.items, key=lambda item: item.file):
        origin, sample = format_provenance(item.provenance, item.label)
        author = state.authors.get(item.id)
        if item.id in state.edited_ids and not item.provenance:
            origin, sample = format_provenance("entered", item.label)
        elif item.id not in state.edited_ids:
            author = (author or uploader) if origin else None
        entries.append(
            ImageLabel(
                image_id=item.id,
                file=item.file,
                label=item.label,
                patient=get_patient_id(item),
                label_origin=origin,
                label_sample=sample,
                labelled_by=author and usernames.get(author[0]),
                labelled_at=author and author[1],
            )
        )
    return entries


def build_csv_response(dataset: Dataset) -> HttpResponse:
    entries = list_labels(dataset)
    patient = ["patient"] if any(entry.patient for entry in entries) else []
    header = ["file", "label", *patient, *PROVENANCE_HEADINGS, "labelled_at"]
    content = encode_csv(header, ([getattr(entry, key) for key in header] for entry in entries))
    return build_csv_download(content, "labels.csv")


def build_csv_download(content: bytes, filename: str) -> HttpResponse:
    headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
    return HttpResponse(content, "text/csv; charset=utf-8", headers=headers)
