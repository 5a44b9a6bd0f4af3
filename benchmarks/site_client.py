"""A signed-in user of a real site, who sends the requests that a browser would."""

from pathlib import Path
from typing import Any
from uuid import uuid4
from zipfile import ZipFile

import requests

from benchmarks.inputs import list_image_files
from tests.system.sites import Site, wait_until

TIMEOUT_SECONDS = 600


class SiteClient:
    """A new admin of ``site``, which must be running."""

    def __init__(self, site: Site) -> None:
        self.site, self.account = site, site.add_user("admin")
        self._base_url, self._session = site.url, requests.Session()
        self._session.trust_env = False  # the site is local, whatever proxy is set
        self.get("/accounts/sign-in/")
        form = {"username": self.account.name, "password": self.account.password}
        self.send_request("POST", "/accounts/sign-in/", form)

    def get(self, path: str) -> requests.Response:
        return self.send_request("GET", path)

    def send_request(self, method: str, path: str, body: Any = None) -> requests.Response:
        headers = {"X-CSRFToken": self._session.cookies.get("csrftoken") or ""}
        response = self._session.request(method, self._base_url + path, data=body, headers=headers)
        response.raise_for_status()
        return response

    def call_api(self, path: str, body: Any = None, form: Any = None) -> Any:
        return self.site.call_api(self.account, path, body, form)

    def import_dataset(self, archive: Path) -> int:
        return int(
            self.site.create_and_wait(self.account, "datasets", form={"file": archive})["id"]
        )

    def train_model(self, dataset_id: int, **settings: object) -> Any:
        """Return a finished run. It has two folds, unless ``settings`` override them."""
        body = {"dataset": dataset_id, "folds": 2, "paper_folds": 2, **settings}
        return self.site.create_and_wait(self.account, "runs", body)

    def classify_image(self, model_id: int, image: Path) -> Any:
        return self.call_api("predictions", form={"model": model_id, "image": image, "wait": 30})

    def classify_batch(self, model_id: int, path: Path) -> str:
        """Upload a zip of images, download the CSV of results, and return the batch's URL path."""
        archive = path.read_bytes()
        announcement = {"name": "images.zip", "size": len(archive), "fingerprint": uuid4().hex}
        upload = self.send_request("POST", "/uploads/", announcement).json()
        while (offset := upload["received"]) < len(archive):
            chunk = archive[offset : offset + upload["chunk"]]
            upload = self.send_request("PUT", f"{upload['url']}?offset={offset}", chunk).json()
        form = {"model": model_id, "upload": upload["id"]}
        page = self.send_request("POST", "/cases/batches/", form).url.removeprefix(self._base_url)
        wait_until(lambda: "Download CSV" in self.get(page).text, TIMEOUT_SECONDS, 0.25)
        with ZipFile(path) as images:
            assert len(self.get(f"{page}csv/").text.splitlines()) > len(list_image_files(images))
        return page
