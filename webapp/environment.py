"""Read settings from the environment without Django. Errors name the variable."""

import os
import secrets
import time
import zoneinfo
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import dj_database_url
from platformdirs import user_data_path

from classifier_core.errors import PatchlensError
from webapp.parsing import parse_whole_number

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
SECRET_FILE = "secret.key"
#: Larger durations overflow dates.
MAX_INTEGER = 999_999_999


class SettingError(PatchlensError):
    """An environment variable holds a value that cannot be used."""


def read_string(name: str, default: str = "") -> str:
    """Return the content of the file that ``{name}_FILE`` names, or else the variable ``name``."""
    if file := os.environ.get(f"{name}_FILE"):
        try:
            return Path(file).read_text(encoding="utf-8").strip()
        except (OSError, UnicodeDecodeError) as error:
            raise SettingError(f"{name}_FILE cannot be read: {error}") from None
    return os.environ.get(name, "").strip() or default


def read_flag(name: str, default: bool = False) -> bool:
    value = read_string(name, str(int(default)))
    if value not in ("0", "1"):
        raise SettingError(f"{name} must be 1 or 0, not {value!r}.")
    return value == "1"


def read_positive_integer(name: str, default: int) -> int:
    value = read_string(name, str(default))
    if not 0 < (number := parse_whole_number(value) or 0) <= MAX_INTEGER:
        raise SettingError(
            f"{name} must be a whole number from 1 to {MAX_INTEGER:,}, not {value!r}."
        )
    return number


def read_time_zone() -> str:
    name = read_string("PATCHLENS_TIME_ZONE", "UTC")
    try:
        zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise SettingError(
            f"PATCHLENS_TIME_ZONE must be an IANA time zone such as Europe/Berlin, not {name!r}."
        ) from None
    return name


def read_database_url() -> dict[str, Any] | None:
    """Parse DATABASE_URL, if set. Errors omit its value, which may contain a password."""
    if not (url := read_string("DATABASE_URL")):
        return None
    if not _is_valid_url(url, ("postgres", "postgresql")):
        raise SettingError(
            "DATABASE_URL must look like postgres://user:password@host/name, with special "
            "characters percent-encoded. Unset it for SQLite."
        )
    if not find_spec("psycopg"):
        raise SettingError("DATABASE_URL needs the postgres extra: pip install '.[postgres]'.")
    database: dict[str, Any] = dict(dj_database_url.parse(url))
    if not (database["NAME"] or "service" in database.get("OPTIONS", {})):
        raise SettingError("DATABASE_URL must end with the database's name, as in /patchlens.")
    return database


def read_redis_url() -> str:
    """Return REDIS_URL, or an empty string. The tests use Celery's in-process ``memory://``."""
    url = read_string("REDIS_URL")
    if url and not _is_valid_redis_url(url):
        raise SettingError(
            "REDIS_URL must look like redis://host:6379/0. Unset it for the embedded broker."
        )
    return url


def _is_valid_redis_url(url: str) -> bool:
    if not _is_valid_url(url, ("redis", "rediss")):
        return _is_valid_url(url, ("redis+socket", "memory"))
    database_number = urlsplit(url).path.removeprefix("/")
    return not database_number or parse_whole_number(database_number) is not None


def _is_valid_url(url: str, schemes: tuple[str, ...]) -> bool:
    try:
        return urlsplit(url).port != 0 and url.partition("://")[0] in schemes
    except ValueError:
        return False


def get_data_directory() -> Path:
    """Return the absolute path of the data directory, which may not exist yet."""
    default = user_data_path("patchlens", appauthor=False)
    value = read_string("PATCHLENS_DATA_DIR", str(default))
    try:
        directory = Path(value).expanduser().resolve()
        is_file = directory.is_file()
    except (RuntimeError, OSError) as error:
        raise SettingError(f"PATCHLENS_DATA_DIR={value!r} cannot be used: {error}") from None
    if is_file:
        raise SettingError(f"PATCHLENS_DATA_DIR must name a directory, and {directory} is a file.")
    return directory


def load_secret_key(data_directory: Path) -> str:
    """Return the secret key in ``data_directory``, creating both on first use."""
    path = data_directory / SECRET_FILE
    if not os.access(path, os.F_OK):  # Path.exists raises if the directory is not accessible
        try:
            data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except FileExistsError:
            pass
        except OSError as error:
            raise SettingError(
                f"The data folder {data_directory} cannot be written ({error.strerror}). "
                "Set PATCHLENS_DATA_DIR to a folder of your own."
            ) from None
        else:
            with os.fdopen(descriptor, "w", encoding="ascii") as file:
                file.write(secrets.token_urlsafe(48))
    for _ in range(20):
        try:
            if key := path.read_text(encoding="ascii").strip():
                return key
        except (OSError, UnicodeDecodeError) as error:
            raise SettingError(f"{path} cannot be read: {error}") from None
        time.sleep(0.05)  # another process, started at the same moment, is still writing it
    raise SettingError(f"{path} is empty. Restore it from a backup, or delete it for a new one.")


@dataclass(frozen=True)
class PublicAddress:
    """The parsed value of PATCHLENS_URL."""

    origin: str
    host: str
    port: int

    @property
    def is_secure(self) -> bool:
        return self.origin.startswith("https:")

    @property
    def is_loopback(self) -> bool:
        return self.host in LOOPBACK_HOSTS


def read_public_address() -> PublicAddress | None:
    """Parse PATCHLENS_URL, if set. Non-loopback HTTP requires PATCHLENS_ALLOW_HTTP=1."""
    url = read_string("PATCHLENS_URL")
    if not url:
        return None
    malformed_error = SettingError(
        f"PATCHLENS_URL must look like https://patchlens.example.org, with no path, not {url!r}."
    )
    try:
        parts = urlsplit(url.lower())
        default_port = {"http": 80, "https": 443}[parts.scheme]
        # Browsers leave the default port out of the Origin header.
        location = parts.netloc.removesuffix(f":{default_port}") if parts.port else parts.netloc
    except (KeyError, ValueError):
        raise malformed_error from None
    if not parts.hostname or parts.path.strip("/") or parts.query or parts.username:
        raise malformed_error
    address = PublicAddress(
        f"{parts.scheme}://{location}", parts.hostname, parts.port or default_port
    )
    if not (address.is_secure or address.is_loopback or read_flag("PATCHLENS_ALLOW_HTTP")):
        raise SettingError(
            f"PATCHLENS_URL is {url}, so passwords and images would cross the network unencrypted. "
            "Use https:// behind a TLS proxy, or set PATCHLENS_ALLOW_HTTP=1."
        )
    return address
