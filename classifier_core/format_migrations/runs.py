"""Upgrade a run's request (``run.json``) and the names of its steps."""

from typing import Any

from classifier_core.format_migrations import FORMAT_VERSION, check_format_version

#: From the name in format 1 to the current one.
_STEP_NAMES = {"remember": "index-images", "finder": "detector"}


def migrate_request(request: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON of ``run.json`` in the current format."""
    if check_format_version(request.get("format_version", 1), "The run") == FORMAT_VERSION:
        return request
    return {"synthetic": False, **request, "format_version": FORMAT_VERSION}


def migrate_step_name(name: str) -> str:
    """Return the current name of a step, which a job queued before an upgrade may not use."""
    return _STEP_NAMES.get(name, name)


def list_previous_step_names(name: str) -> list[str]:
    """Return the names under which earlier formats stored the step that is now ``name``."""
    return [previous for previous, current in _STEP_NAMES.items() if current == name]
