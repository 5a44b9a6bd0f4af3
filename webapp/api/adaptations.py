"""The API endpoint that adapts a model to another lab's images."""

from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from pydantic import ConfigDict

from webapp.adaptation.services import start_adaptation
from webapp.api import access, runs
from webapp.api.access import ApiRequest
from webapp.api.conventions import add_error_responses
from webapp.runs.models import Run

router = Router(tags=["runs"])


class AdaptationRequest(Schema):
    model_config = ConfigDict(extra="forbid")

    model: int
    dataset: int = Field(description="The lab's images, of which a few have labels.")
    pretrained: bool | None = Field(
        None, description="Add a pretrained network to a model without one. Default: if available."
    )


@router.post("/adaptations", response=add_error_responses({201: runs.RunInFull}))
def create_adaptation(request: ApiRequest, body: AdaptationRequest) -> Status[Run]:
    """Start a run that adapts a model. Its `report.adaptation` compares the two versions."""
    user = access.require_researcher(request.auth)
    version = get_object_or_404(access.get_visible_versions(request.auth), pk=body.model)
    dataset = get_object_or_404(access.get_visible_datasets(request.auth), pk=body.dataset)
    run = start_adaptation(user, version, dataset, body.pretrained)
    return Status(201, runs.get_run(request, run.pk))
