"""The watcher's requests to the API."""

from typing import Any

import requests

from classifier_core.errors import PatchlensError

WAIT_SECONDS = 10
#: The connect and read timeouts.
TIMEOUT_SECONDS = (10, 120)
#: These statuses concern one file. Any other error concerns the site, the token or the model.
_FILE_ERROR_STATUSES = (400, 409, 413, 422, 500)


class SiteUnavailableError(PatchlensError):
    """No request can succeed at the moment."""


class RequestRefusedError(PatchlensError):
    """The site refused one request, and may accept others."""


class ApiClient:
    def __init__(self, site_url: str, token: str, model: str, as_field: bool) -> None:
        self._base_url = f"{site_url.rstrip('/')}/api/v1"
        self._form = {"model": model, "field": as_field}
        self._session = requests.Session()
        self._session.headers["Authorization"] = f"Bearer {token}"

    def submit_image(
        self, name: str, content: bytes, reference: str, idempotency_key: str
    ) -> dict[str, Any]:
        return self._post_request(
            "predictions",
            data={**self._form, "reference": reference},
            files={"image": (name, content)},
            headers={"Idempotency-Key": idempotency_key},
        )

    def complete_specimen(self, reference: str) -> list[dict[str, Any]]:
        return self._post_request("specimens/complete", json={"reference": reference})

    def _post_request(self, path: str, **options: Any) -> Any:
        try:
            response = self._session.post(
                f"{self._base_url}/{path}?wait={WAIT_SECONDS}",
                timeout=TIMEOUT_SECONDS,
                allow_redirects=False,
                **options,
            )
            is_json = response.headers.get("Content-Type", "").startswith("application/json")
            document = response.json() if is_json else None
        except requests.RequestException as error:
            message = f"{self._base_url} cannot be reached ({type(error).__name__})."
            raise SiteUnavailableError(message) from None
        if response.status_code in (200, 201) and document is not None:
            return document
        detail = document.get("detail") if isinstance(document, dict) else None
        message = f"HTTP {response.status_code}: {detail or 'The reply is not from the API.'}"
        if response.status_code in _FILE_ERROR_STATUSES:
            raise RequestRefusedError(message)
        raise SiteUnavailableError(message)
