"""The compose file's services behind the nginx example, as far as they run without Docker."""

import http.cookiejar
import json
import os
import re
import shutil
import ssl
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
import yaml

from tests.system.browsing import drop_paths, open_page, read_dataset_counts, submit_sign_in
from tests.system.deployments import COMPOSE_FILE, start_production_deployment
from tests.system.services import find_program, is_listening
from tests.system.sites import find_free_port, wait_until

pytestmark = pytest.mark.services

EXAMPLE = Path(__file__).parents[2] / "deploy/nginx.conf"
TEMP_PATH_NAMES = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@pytest.fixture(scope="module")
def site_behind_nginx(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("https")
    nginx, openssl, port = (
        find_program("nginx", "/usr/sbin"),
        find_program("openssl"),
        find_free_port(),
    )
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem"
    names = "-subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run([openssl, *request.split(), *names.split()], cwd=tmp_path, check=True)
    with start_production_deployment(tmp_path, PATCHLENS_URL=f"https://localhost:{port}") as site:
        servers = EXAMPLE.read_text(encoding="utf-8")
        for old, new in {
            "patchlens.example.org": "localhost",
            "listen 80": f"listen 127.0.0.1:{find_free_port()}",
            "listen 443": f"listen 127.0.0.1:{port}",
            "127.0.0.1:8000": f"127.0.0.1:{site.port}",
            "/etc/ssl/patchlens": str(tmp_path),
            "/var/log/nginx": str(tmp_path),
        }.items():
            servers = servers.replace(old, new)
        temp_path_directives = "".join(f"{name}_temp_path {tmp_path};" for name in TEMP_PATH_NAMES)
        (tmp_path / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; events {}\n"
            f"http {{{temp_path_directives}\n{servers}}}"
        )
        site.start_missing_services()
        with subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as proxy:
            try:
                wait_until(lambda: is_listening(port) and "one-time link" in site.read_log())
                yield site
            finally:
                proxy.kill()


def test_one_setting_puts_the_site_behind_a_tls_proxy(site_behind_nginx):
    site = site_behind_nginx
    origin = site.environment["PATCHLENS_URL"]
    assert "no issues" in site.run_command("check", "--deploy", "--fail-level", "WARNING")

    cookies = http.cookiejar.CookieJar()
    trust = ssl.create_default_context(cafile=site.directory / "certificate.pem")
    browser = urllib.request.build_opener(
        urllib.request.ProxyHandler({}),
        urllib.request.HTTPSHandler(context=trust),
        urllib.request.HTTPCookieProcessor(cookies),
    )
    with browser.open(f"{site.url}/accounts/sign-in/") as plain:
        assert plain.url == f"{origin}/accounts/sign-in/"

    link = re.search(rf"{origin}/accounts/setup/\S+", site.read_log())[0]
    with browser.open(link) as page:
        token = re.search(r'csrfmiddlewaretoken" value="(\w+)', page.read().decode())[1]
    form = {"username": "ada", "csrfmiddlewaretoken": token}
    form["password1"] = form["password2"] = "plum-orbit-lantern"
    post = urllib.request.Request(link, urllib.parse.urlencode(form).encode(), {"Origin": origin})
    with browser.open(post) as home:
        assert home.url == f"{origin}/datasets/"
        assert "max-age=31536000" in home.headers["Strict-Transport-Security"]
    assert {cookie.name for cookie in cookies if cookie.secure} == {
        "csrftoken",
        "patchlens_session",
    }
    access_log = (site.directory / "patchlens.log").read_text()
    assert "/accounts/setup/" in access_log
    assert "token" not in access_log


@pytest.mark.browser
def test_the_main_paths_work_on_postgresql_and_redis_behind_https(
    site_behind_nginx, browser, example
):
    site = site_behind_nginx
    admin, clinician = site.add_user("admin"), site.add_user("clinician")
    with open_page(browser, site.environment["PATCHLENS_URL"], ignore_https_errors=True) as page:
        page.goto("/datasets/")
        submit_sign_in(page, admin)
        drop_paths(page, shutil.copy(example.archive, site.directory / "ZÜRICH.zip"))
        assert read_dataset_counts(page) == ["100", "5", "20"]
        page.get_by_role("button", name="Train", exact=True).click()
        assert float(page.locator(".huge").inner_text().rstrip("%")) > 60
        page.goto("/models/1/")
        page.get_by_role("button", name="Approve").click()
        page.get_by_text("Clinicians and devices now use").wait_for()
        # This cluster has the C locale, in which PostgreSQL folds only ASCII letters.
        page.goto("/manage/audit/?q=ZÜRICH")
        assert "zürich v1" in page.locator("tbody").inner_text()

        page.context.clear_cookies()
        page.goto("/cases/")
        submit_sign_in(page, clinician)
        page.get_by_label("Choose an image").set_input_files(example.image)
        page.locator("[name=reference]").first.fill("MÜLLER")
        page.get_by_role("button", name="Classify", exact=True).click()
        page.locator("#answer meter").first.wait_for()
        assert example.image.parent.name in page.locator("#answer").inner_text()

        page.goto("/cases/")
        drop_paths(page, example.image.parent)
        with page.expect_download() as download:
            page.get_by_role("link", name="Download CSV").click()
        assert len(Path(download.value.path()).read_bytes().splitlines()) == 1 + 20
        page.goto("/cases/history/?q=müller")
        assert page.locator("tbody tr").count() == 1


def resolve_compose_services(env_file):
    """Return the services as ``docker compose config`` resolves them with ``env_file``."""
    command = ["docker", "compose"]
    if (
        not shutil.which("docker")
        or subprocess.run([*command, "version"], capture_output=True).returncode
    ):
        command = [find_program("docker-compose")]
    output = subprocess.check_output(
        [*command, "--file", COMPOSE_FILE, "--env-file", env_file, "config"],
        env={name: value for name, value in os.environ.items() if "PATCHLENS" not in name},
    )
    return yaml.safe_load(output)["services"]


def test_every_image_is_built_with_the_extras_of_the_env_file(tmp_path):
    (tmp_path / ".env").write_text("PATCHLENS_EXTRAS=video\n")
    services = resolve_compose_services(tmp_path / ".env").values()
    extras = {service["build"]["args"]["EXTRAS"] for service in services if "build" in service}
    assert extras == {"postgres,video"}


def test_compose_accepts_the_file_and_it_publishes_only_the_site_on_loopback():
    services = resolve_compose_services(os.devnull)
    assert [name for name, service in services.items() if "ports" in service] == ["web"]
    assert "127.0.0.1" in json.dumps(services["web"]["ports"])
    assert [name for name, service in services.items() if "healthcheck" not in service] == [
        "secrets"
    ]
