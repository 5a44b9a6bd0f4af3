"""Append events to the audit log. It is permanent, so it accepts no free text."""

from collections.abc import Container, Iterable
from copy import copy
from dataclasses import dataclass
from enum import Enum

from django.contrib.auth.base_user import AbstractBaseUser
from django.db import models

from webapp.audit.models import Event
from webapp.bulk_insert import RowBuffer


@dataclass(frozen=True)
class Keyword:
    """A string from a closed set that the program defines, such as the name of a method."""

    value: str
    allowed_values: Container[str]

    def __post_init__(self) -> None:
        if self.value not in self.allowed_values:
            raise ValueError("Keyword.value is not one of Keyword.allowed_values.")


DetailValue = models.Model | Enum | Keyword | float | None


def record_event(
    user: AbstractBaseUser | None,
    action: str,
    subject: models.Model | None = None,
    **details: DetailValue,
) -> Event:
    """Save and return the result of ``build_event``."""
    event = build_event(user, action, subject, **details)
    event.save()
    return event


def record_events(
    user: AbstractBaseUser | None,
    action: str,
    subject_type: type[models.Model],
    subject_ids: Iterable[int],
    **details: DetailValue,
) -> None:
    """Save the same event for each of many subjects."""
    template, rows = build_event(user, action, None, **details), RowBuffer(Event)
    subject, events = subject_type(), []
    for subject_id in subject_ids:
        subject.pk = subject_id
        events.append(copy(template))
        events[-1].subject = format_reference(subject)
    rows.add_rows(events)
    rows.insert_rows()


def build_event(
    user: AbstractBaseUser | None,
    action: str,
    subject: models.Model | None = None,
    **details: DetailValue,
) -> Event:
    """Return an unsaved event: `user` (None: the system) performed `action`, as "model.approved".

    A row is stored as its type and primary key, and a user in `details` as the username. Details
    that are None are omitted. A string raises TypeError: it could contain a patient's name.
    """
    parts = [
        f"{name.replace('_', ' ')}: {_format_detail(name, value)}"
        for name, value in details.items()
        if value is not None
    ]
    # The API sets this attribute on a user whom a token authenticated.
    if credential_description := getattr(user, "credential_description", ""):
        parts.append(credential_description)
    return Event(
        username=user.get_username() if user else "",
        action=action,
        subject="" if subject is None else format_reference(subject),
        detail=", ".join(parts),
    )


def format_reference(row: models.Model) -> str:
    """Return the text that identifies `row` in the log, such as ``"model version 3"``."""
    return f"{row._meta.verbose_name} {row.pk}"


def _format_detail(name: str, value: DetailValue) -> str:
    if isinstance(value, AbstractBaseUser):
        return value.get_username()
    if isinstance(value, models.Model):
        return format_reference(value)
    if isinstance(value, Enum | Keyword):
        return str(value.value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return str(round(value, 6))
    raise TypeError(
        f"Audit detail {name!r} has type {type(value).__name__}; "
        "pass a row, a number, a bool, an Enum member or a Keyword."
    )
