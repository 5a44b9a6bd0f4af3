import hashlib
import io
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from huggingface_hub import constants

from classifier_core.commands import main
from classifier_core.features.backbones import download, weights
from classifier_core.features.backbones.checkpoint import BackboneError, Checkpoint
from classifier_core.features.backbones.runtime import load_backbone
from classifier_core.runs import Run, RunSettings
from tests.tiny_backbone import write_tiny_backbone


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.command)
        if self.server.fault == "silent":
            self.server.stopped.wait()
            return None
        content = (self.server.directory / self.path.rpartition("/")[2]).read_bytes()
        etag = hashlib.sha256(content).hexdigest()
        if self.server.fault == "altered" and "safetensors" in self.path:
            content = content[:-1] + b"x"
        self.send_response(200)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", etag)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        content = self.do_HEAD()
        if self.server.fault == "stalled" and "safetensors" in self.path:
            self.wfile.write(content[: len(content) // 2])
            self.server.stopped.wait()
        elif self.server.cut_count and "safetensors" in self.path:
            self.server.cut_count -= 1
            self.wfile.write(content[: len(content) // 2])
        else:
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tiny_directory, tmp_path, monkeypatch):
    """A model hub on the loopback interface, whose tiny checkpoint is the pinned one."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), HubHandler)
    vars(server).update(directory=tiny_directory, fault=None, cut_count=0, requests=[])
    server.stopped = threading.Event()
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    for name in ("PATCHLENS_BACKBONE", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(weights, "DEFAULT_SHA256", Checkpoint.from_directory(tiny_directory).sha256)
    yield server
    server.stopped.set()
    server.shutdown()
    server.server_close()


def test_weights_are_downloaded_once_with_progress_and_again_if_damaged(hub):
    fractions = []
    checkpoint = weights.obtain_weights(progress=fractions.append)
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1]) == (0, 1)
    assert len(set(fractions)) > 2
    hub.requests.clear()
    assert weights.obtain_weights() == checkpoint
    assert not hub.requests
    (checkpoint.directory / "model.safetensors").write_bytes(b"damaged")
    assert weights.obtain_weights() == checkpoint


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("silent", "sent nothing"), ("stalled", "sent nothing"), ("altered", "pinned SHA-256")],
)
def test_a_failed_download_gives_the_reason_and_no_weights(hub, monkeypatch, fault, reason):
    hub.fault = fault
    if fault == "silent":
        monkeypatch.setattr(download, "CONNECT_TIMEOUT_SECONDS", 0.5)
    elif fault == "stalled":
        monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 1)
    with pytest.raises(BackboneError, match=f"{reason}.*patchlens backbone --install"):
        weights.obtain_weights()
    assert weights.find_weights() is None


def test_a_download_that_is_cut_half_way_once_completes(hub):
    hub.cut_count = 1
    assert weights.obtain_weights().sha256 == weights.DEFAULT_SHA256
    assert hub.cut_count == 0


def test_after_repeated_cuts_a_run_falls_back_and_the_next_retries(hub, example_dataset, tmp_path):
    def start_run(name):
        run = Run.create(tmp_path / name, example_dataset, RunSettings(), tmp_path / "cache")
        run.resolve_options()
        return run

    hub.cut_count = 10
    run = start_run("first")
    assert run.settings.options["pretrained"] is False
    assert "was interrupted" in run.fallback_notice
    assert not [path for path in tmp_path.rglob("*.incomplete") if path.stat().st_size]
    hub.cut_count = 0
    assert start_run("second").settings.options["pretrained"] is True


def test_with_downloads_disabled_the_command_installs_from_a_directory(hub, tiny_directory, capsys):
    assert main(["backbone", "--no-allow-downloads"]) == 0
    assert main(["backbone", "--download"]) == 1
    assert "downloads are disabled" in capsys.readouterr().err
    assert main(["backbone", "--install", str(tiny_directory)]) == 0
    assert weights.obtain_weights().directory.parent == weights.get_install_directory()
    assert not hub.requests


def test_installing_another_file_is_refused_and_leaves_nothing():
    with pytest.raises(BackboneError, match="not the expected weights"):
        weights.install_weights(io.BytesIO(b"other"))
    assert not list(weights.get_install_directory().iterdir())


@pytest.mark.parametrize(
    ("filename", "content", "reason"),
    [
        ("model.safetensors", None, "cannot be read"),
        ("model.safetensors", b"truncated", "is damaged"),
        ("config.json", b'{"model_type": "vit"}', "does not hold a DINOv2"),
    ],
)
def test_an_unusable_directory_is_refused(tmp_path, monkeypatch, filename, content, reason):
    path = write_tiny_backbone(tmp_path / "tiny") / filename
    path.write_bytes(content) if content else path.unlink()
    monkeypatch.setenv("PATCHLENS_BACKBONE", str(path.parent))
    with pytest.raises(BackboneError, match=f"{reason}.*Set PATCHLENS_BACKBONE"):
        weights.obtain_weights()


def test_weights_replaced_after_loading_are_never_mixed_in(tmp_path, monkeypatch):
    monkeypatch.setenv("PATCHLENS_BACKBONE", str(write_tiny_backbone(tmp_path / "first")))
    backbone = load_backbone()
    shutil.copytree(
        write_tiny_backbone(tmp_path / "second", 1), tmp_path / "first", dirs_exist_ok=True
    )
    with pytest.raises(BackboneError, match="changed while"):
        backbone.compute_tokens(np.zeros((1, 3, 14, 14)), [1])
    with pytest.raises(BackboneError, match="other pretrained weights"):
        load_backbone(backbone.sha256)
