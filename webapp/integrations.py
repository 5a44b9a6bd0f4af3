"""Read the settings of the optional services. None means that a service is off."""

import re
from dataclasses import dataclass, field
from datetime import timedelta
from email.utils import parseaddr
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from webapp.environment import LOOPBACK_HOSTS, SettingError, read_positive_integer, read_string

MIN_METRICS_TOKEN_LENGTH = 20
_SMTP_PORTS = {"smtp": 587, "smtps": 465, "smtp+plain": 25}
#: In descending order of privilege.
_ROLES = ("admin", "researcher", "clinician")


@dataclass(frozen=True)
class OidcSettings:
    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    scopes: str
    groups_claim: str
    #: In descending order of privilege.
    groups_by_role: dict[str, set[str]]


@dataclass(frozen=True)
class SmtpSettings:
    sender: str
    #: The keyword arguments of Django's SMTP backend.
    connection_options: dict[str, Any] = field(repr=False)


@dataclass(frozen=True)
class BackupSchedule:
    directory: Path
    interval: timedelta
    retained_count: int


def read_oidc_settings() -> OidcSettings | None:
    if not (issuer := read_string("PATCHLENS_OIDC_ISSUER")):
        return None
    if not _is_secure_url(issuer):
        raise SettingError(f"PATCHLENS_OIDC_ISSUER must be an https:// URL, not {issuer!r}.")
    names = {role: f"PATCHLENS_OIDC_{role.upper()}_GROUPS" for role in _ROLES}
    # Semicolons, because an LDAP distinguished name contains commas.
    groups_by_role = {role: set(_read_list(name, ";")) for role, name in names.items()}
    if not any(groups_by_role.values()):
        raise SettingError(f"PATCHLENS_OIDC_ISSUER needs one of {', '.join(names.values())}.")
    scopes = read_string("PATCHLENS_OIDC_SCOPES", "openid profile email")
    if "openid" not in scopes.split():
        raise SettingError(f"PATCHLENS_OIDC_SCOPES must include openid, and is {scopes!r}.")
    return OidcSettings(
        issuer=issuer,
        client_id=_read_required("PATCHLENS_OIDC_CLIENT_ID", "PATCHLENS_OIDC_ISSUER"),
        client_secret=_read_required("PATCHLENS_OIDC_CLIENT_SECRET", "PATCHLENS_OIDC_ISSUER"),
        scopes=scopes,
        groups_claim=read_string("PATCHLENS_OIDC_GROUPS_CLAIM", "groups"),
        groups_by_role=groups_by_role,
    )


def read_smtp_settings() -> SmtpSettings | None:
    """Parse PATCHLENS_SMTP_URL. Errors omit its value, which may contain a password."""
    if not (url := read_string("PATCHLENS_SMTP_URL")):
        return None
    malformed_error = SettingError(
        "PATCHLENS_SMTP_URL must look like smtp://user:password@host:587, with the scheme smtp "
        "(STARTTLS), smtps (TLS) or smtp+plain (unencrypted, and with no user)."
    )
    try:
        parts = urlsplit(url)
        default_port = _SMTP_PORTS[parts.scheme]
        port = parts.port or default_port
    except (KeyError, ValueError):
        raise malformed_error from None
    if not parts.hostname or (parts.scheme == "smtp+plain" and parts.username):
        raise malformed_error
    sender = _read_required("PATCHLENS_EMAIL_FROM", "PATCHLENS_SMTP_URL")
    if "@" not in parseaddr(sender)[1]:
        raise SettingError(f"PATCHLENS_EMAIL_FROM must be an email address, not {sender!r}.")
    options = {
        "host": parts.hostname,
        "port": port,
        "username": unquote(parts.username or ""),
        "password": read_string("PATCHLENS_SMTP_PASSWORD", unquote(parts.password or "")),
        "use_tls": parts.scheme == "smtp",
        "use_ssl": parts.scheme == "smtps",
    }
    return SmtpSettings(sender, options)


def read_metrics_token() -> str | None:
    token = read_string("PATCHLENS_METRICS_TOKEN")
    if 0 < len(token) < MIN_METRICS_TOKEN_LENGTH:
        raise SettingError(
            f"PATCHLENS_METRICS_TOKEN has {len(token)} characters; "
            f"use at least {MIN_METRICS_TOKEN_LENGTH}."
        )
    return token or None


def read_backup_schedule(data_directory: Path) -> BackupSchedule | None:
    if not (value := read_string("PATCHLENS_BACKUP_DIR")):
        return None
    directory = Path(value)
    if not directory.is_absolute() or directory.is_relative_to(data_directory):
        raise SettingError(
            f"PATCHLENS_BACKUP_DIR must be an absolute path outside {data_directory}, "
            f"not {value!r}."
        )
    interval = timedelta(hours=read_positive_integer("PATCHLENS_BACKUP_HOURS", 24))
    return BackupSchedule(directory, interval, read_positive_integer("PATCHLENS_BACKUP_KEEP", 7))


def read_backup_public_keys() -> list[str]:
    """Parse PATCHLENS_BACKUP_PUBLIC_KEYS. Errors omit its value, which may be a private key."""
    keys = _read_list("PATCHLENS_BACKUP_PUBLIC_KEYS", ",")
    if not all(re.fullmatch("age1[a-z0-9]{58}", key) for key in keys):
        raise SettingError(
            "PATCHLENS_BACKUP_PUBLIC_KEYS must hold age public keys, which start with age1."
        )
    return keys


def _read_list(name: str, separator: str) -> list[str]:
    return [value.strip() for value in read_string(name).split(separator) if value.strip()]


def _read_required(name: str, dependent_name: str) -> str:
    if not (value := read_string(name)):
        raise SettingError(f"{dependent_name} is set, so {name} must be set too.")
    return value


def _is_secure_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    schemes = ("http", "https") if parts.hostname in LOOPBACK_HOSTS else ("https",)
    return bool(parts.hostname) and parts.scheme in schemes
