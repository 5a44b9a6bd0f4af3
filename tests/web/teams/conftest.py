from types import SimpleNamespace

import pytest

from tests.web.clinic import approved, case, cell, new_draft  # noqa: F401
from webapp.accounts.models import Team, User
from webapp.administration.teams import create_device
from webapp.predictions.models import Case


@pytest.fixture
def lab(admin):
    """A team of a technician, a doctor and a device."""
    team = Team.objects.create(name="Haematology")
    technician, doctor = (User.objects.create_user(name, "clinician") for name in ("tech", "doc"))
    team.members.add(technician, doctor)
    device = create_device(team, "microscope", admin)
    return SimpleNamespace(team=team, technician=technician, doctor=doctor, device=device)


@pytest.fixture
def add_case(lab):
    """``add_case(**fields)`` stores an answered case of the team, without a model or an image."""

    def create_case(**fields):
        defaults = {"owner": lab.technician, "team": lab.team, "file": "cell.png"}
        defaults |= {"model_title": "cells v1", "gives_verdicts": True, "reference": "S-1"}
        defaults |= {"outcome": "answered", "label": "a", "probabilities": {"a": 0.9, "b": 0.1}}
        return Case.objects.create(**defaults | fields)

    return create_case
