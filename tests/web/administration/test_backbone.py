from pathlib import Path

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse
from huggingface_hub import constants

from classifier_core.features.backbones import weights
from classifier_core.features.backbones.checkpoint import Checkpoint
from tests.tiny_backbone import write_tiny_backbone

MODEL_PATH = Path(__file__).parents[2] / "core/features/backbones/releases/grey-112.zip"


@pytest.fixture
def post_form(admin, client_for, data_dir, monkeypatch):
    monkeypatch.setenv("PATCHLENS_DATA_DIR", str(data_dir))
    monkeypatch.delenv("PATCHLENS_BACKBONE")
    client = client_for(admin)
    return lambda **values: (
        client.post(reverse("administration:backbone"), values, follow=True).text
    )


def test_an_admin_can_upload_only_the_pinned_weights(post_form, tmp_path, monkeypatch):
    checkpoint = Checkpoint.from_directory(write_tiny_backbone(tmp_path / "tiny"))
    monkeypatch.setattr(weights, "DEFAULT_SHA256", checkpoint.sha256)
    content = (checkpoint.directory / "model.safetensors").read_bytes()
    page = post_form(file=SimpleUploadedFile("model.safetensors", content[:-1]))
    assert "not the expected weights" in page
    assert "network is not installed" in page
    assert "network is installed" in post_form(
        file=SimpleUploadedFile("model.safetensors", content)
    )


def test_an_admin_can_disable_and_allow_downloads(post_form, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    assert "Downloads are disabled" in post_form(downloads="disabled")
    assert not weights.are_downloads_enabled()
    assert "Downloads are allowed" in post_form(downloads="enabled")


@pytest.mark.pretrained
def test_an_export_with_weights_imports_on_an_offline_site(
    admin, client_for, data_dir, monkeypatch
):
    monkeypatch.setenv("PATCHLENS_DATA_DIR", str(data_dir))
    client = client_for(admin)

    def import_model(content):
        upload = SimpleUploadedFile("model.zip", content)
        return client.post(reverse("registry:import"), {"file": upload}, follow=True)

    page = import_model(MODEL_PATH.read_bytes())
    assert "?weights=1" in page.text
    url = reverse("registry:export", args=[page.resolver_match.kwargs["pk"]])
    exported = client.get(url, {"weights": 1}).getvalue()
    monkeypatch.delenv("PATCHLENS_BACKBONE")
    assert "downloads are disabled" in import_model(MODEL_PATH.read_bytes()).text
    assert "passed its self-check" in import_model(exported).text
