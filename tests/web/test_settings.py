import logging
import os
import re
import sys
import warnings

import pytest
from django.core.management import call_command

from classifier_core.errors import PatchlensError
from webapp import environment
from webapp.accounts import site_address
from webapp.logs import RedactingFormatter


@pytest.fixture
def set_address(monkeypatch, settings):
    def set_url(url, allow_http="0"):
        monkeypatch.setenv("PATCHLENS_URL", url)
        monkeypatch.setenv("PATCHLENS_ALLOW_HTTP", allow_http)
        settings.PUBLIC_ADDRESS = environment.read_public_address()
        return settings.PUBLIC_ADDRESS

    return set_url


def test_each_installation_makes_and_keeps_its_own_private_secret(tmp_path):
    key = environment.load_secret_key(tmp_path / "one")
    assert len(key) >= 50
    assert (
        key
        == environment.load_secret_key(tmp_path / "one")
        != environment.load_secret_key(tmp_path / "2")
    )
    if os.name == "posix":
        assert (tmp_path / "one").stat().st_mode & 0o077 == 0
        assert (tmp_path / "one/secret.key").stat().st_mode & 0o077 == 0


def test_the_site_listens_on_loopback_unless_it_has_a_public_address(set_address):
    assert site_address.resolve_listen_address(None, None) == ("127.0.0.1", 8000)
    with pytest.raises(PatchlensError, match="PATCHLENS_URL"):
        site_address.resolve_listen_address("0.0.0.0", 8000)
    set_address("https://lens.example.org")
    assert site_address.resolve_listen_address(None, None) == ("127.0.0.1", 8000)
    set_address("http://lens.example.org:8123", allow_http="1")
    assert site_address.resolve_listen_address(None, None) == ("0.0.0.0", 8123)


def test_plain_http_beyond_loopback_requires_an_opt_in(set_address):
    assert set_address("http://localhost:9000").port == 9000
    with pytest.raises(PatchlensError, match="PATCHLENS_ALLOW_HTTP=1"):
        set_address("http://lens.example.org")


def test_the_origin_is_written_as_browsers_send_it(set_address):
    assert set_address("HTTPS://Lens.Example.org:443/").origin == "https://lens.example.org"
    assert set_address("https://[2001:db8::1]:8443").origin == "https://[2001:db8::1]:8443"


@pytest.mark.parametrize("url", ["lens.example.org", "https://", "https://a/lens", "https://a:x"])
def test_a_malformed_address_is_refused_by_name(set_address, url):
    with pytest.raises(PatchlensError, match="PATCHLENS_URL must look like"):
        set_address(url)


def test_a_bad_number_is_refused_by_name(monkeypatch):
    monkeypatch.setenv("PATCHLENS_IDLE_MINUTES", "soon")
    with pytest.raises(PatchlensError, match=r"PATCHLENS_IDLE_MINUTES.*'soon'"):
        environment.read_positive_integer("PATCHLENS_IDLE_MINUTES", 30)


def test_pages_are_strict_about_scripts_hosts_and_caches(client):
    response = client.get("/accounts/sign-in/")
    assert "default-src 'self'" in response["Content-Security-Policy"]
    assert "unsafe" not in response["Content-Security-Policy"]
    assert "no-store" in response["Cache-Control"]
    assert client.get("/", headers={"Host": "rebound.example.org"}).status_code == 400


def test_a_logged_exception_shows_its_location_but_not_its_message():
    patient = "Doe-1984"
    try:
        try:
            {}[patient]
        except KeyError as error:
            raise ValueError(patient) from error
    except ValueError:
        entry = logging.makeLogRecord({"msg": "job 3 failed", "exc_info": sys.exc_info()})
    text = RedactingFormatter().format(entry)
    assert all(word in text for word in ("job 3", "KeyError", "ValueError", "test_settings.py"))
    assert patient not in text


def test_the_migrations_match_the_models():
    call_command("makemigrations", check=True, dry_run=True)


def test_every_setting_is_documented_once(settings):
    root = settings.ASSETS_DIR
    sources = [*root.glob("webapp/**/*.py"), *root.glob("classifier_core/**/*.py")]
    code = "".join(path.read_text("utf-8") for path in [*sources, root / "docker-compose.yml"])
    manual = (root / "docs/configuration.md").read_text("utf-8")
    documented = re.findall(r"^(?:### |\| `)(PATCHLENS_\w+)", manual, re.MULTILINE)
    assert sorted(documented) == sorted(set(re.findall(r"[\"{](PATCHLENS_[A-Z_]+)[\":]", code)))


def test_a_data_directory_is_not_used_with_a_database_that_is_not_its_own(data_dir):
    (data_dir / "datasets/1").mkdir(parents=True)
    with pytest.raises(PatchlensError, match="DATABASE_URL"):
        call_command("adduser", "ada", "--role", "admin")


def test_a_library_warning_is_logged_without_its_message():
    text = warnings.formatwarning("Invalid value for VR LO: 'Doe'", UserWarning, "reader.py", 7)
    entry = logging.makeLogRecord({"name": "py.warnings", "msg": text})
    assert RedactingFormatter().format(entry) == "reader.py:7: UserWarning: (message withheld)"
