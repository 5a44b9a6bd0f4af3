"""Resolve the log's references to the current names of rows that still exist."""

import re
from collections.abc import Iterable

from django.apps import apps
from django.db.models import Q, QuerySet

from webapp.audit.models import Event
from webapp.audit.services import format_reference

#: The models whose names an admin may read, with the field that holds each name. Cases and
#: batches are absent: their names are visible only to their owners.
NAME_FIELDS = {
    "registry.ModelVersion": "model__name",
    "registry.NamedModel": "name",
    "api.Token": "name",
    "accounts.Team": "name",
    "accounts.User": "username",
}
MAX_SEARCHED_ROWS_PER_MODEL = 100
MAX_ACTION_WORDS = 10


def resolve_names(events: Iterable[Event]) -> list[Event]:
    """Return `events` with names after their references, for display only."""
    resolved_events = list(events)
    text = "\n".join(f"{event.subject}\n{event.detail}" for event in resolved_events)
    names: dict[str, str] = {}
    for model in map(apps.get_model, NAME_FIELDS):
        keys = re.findall(rf"\b{model._meta.verbose_name} (\d{{1,18}})\b", text)
        rows = model._default_manager.select_related().filter(pk__in=keys)
        names.update({format_reference(row): str(row) for row in rows})
    if names:
        pattern = re.compile(rf"\b(?:{'|'.join(names)})\b")
        for event in resolved_events:
            event.subject, event.detail = (
                pattern.sub(lambda match: f"{match[0]} ({names[match[0]]})", value)
                for value in (event.subject, event.detail)
            )
    return resolved_events


def search_events(text: str) -> QuerySet[Event]:
    """Return the events that contain `text`, or that refer to a row whose name contains it."""
    condition = _match_text("username", text) | _match_text("detail", text)
    condition |= Q(*(Q(action__icontains=word) for word in text.split()[:MAX_ACTION_WORDS]))
    # "case 1" must not find case 12.
    condition |= Q(subject__iexact=text) if text[-1].isdigit() else Q(subject__icontains=text)
    for label, name_field in NAME_FIELDS.items():
        rows = apps.get_model(label)._default_manager.filter(_match_text(name_field, text))
        for reference in map(format_reference, rows[:MAX_SEARCHED_ROWS_PER_MODEL]):
            condition |= (
                Q(subject=reference)
                | Q(detail__endswith=reference)
                | Q(detail__contains=f"{reference},")
            )
    return Event.objects.filter(condition)


def _match_text(field: str, text: str) -> Q:
    if text.isascii():
        return Q(**{f"{field}__icontains": text})
    # SQLite's LIKE, and PostgreSQL with the C locale, ignore the case of ASCII letters only.
    alternatives = ({each, each.lower(), each.upper()} for each in text)
    pattern = "".join(f"({'|'.join(map(re.escape, each))})" for each in alternatives)
    return Q(**{f"{field}__regex": pattern})
