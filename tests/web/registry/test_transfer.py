import io
import json
import zipfile

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from tests.web.clinic import build_zip, list_files
from webapp.registry.models import ModelVersion
from webapp.registry.services import versions


def import_file(client, data, **form):
    file = SimpleUploadedFile("From Ward 3.zip", data)
    return client.post(reverse("registry:import"), {"file": file, **form}, follow=True)


def set_future_format_version(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    manifest = {**json.loads(files["manifest.json"]), "version": 999}
    return build_zip({**files, "manifest.json": json.dumps(manifest)})


def test_an_export_is_imported_as_a_draft_with_its_target_error(approved, admin, client_for):
    client = client_for(admin)
    versions.set_target_error(approved, 0.2, admin)
    assert "feature vectors" in client.get(approved.get_absolute_url()).text
    data = b"".join(client.get(reverse("registry:export", args=[approved.pk])))

    import_file(client, data)
    import_file(client, data, model=approved.model_id)
    drafts = ModelVersion.objects.filter(status="draft")
    assert [str(version) for version in drafts] == ["cells v2", "from-ward-3 v1"]
    assert [version.target_error for version in drafts] == [0.2, 0.2]
    assert drafts[0].card.validation == approved.card.validation


@pytest.mark.parametrize(
    ("corrupt", "reason"),
    [
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: build_zip({"notes.txt": "hello"}), "not a Patchlens model"),
        (lambda data: b"plain text", "not a Patchlens model"),
        (set_future_format_version, "newer release"),
    ],
)
def test_an_invalid_file_is_refused_with_the_reason(
    corrupt, reason, example_run, admin, client_for, data_dir
):
    page = import_file(
        client_for(admin), corrupt((example_run.results_directory / "model.zip").read_bytes())
    )
    assert reason in page.text
    assert not ModelVersion.objects.exists()
    assert list_files(data_dir) == []


def test_only_admins_export_and_import(approved, researcher, client_for):
    client = client_for(researcher)
    assert client.get(reverse("registry:export", args=[approved.pk])).status_code == 403
    assert import_file(client, approved.path.read_bytes()).status_code == 403
