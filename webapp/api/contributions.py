"""API endpoints that contribute reviewed cases to datasets."""

from typing import Any, Literal

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema
from ninja.errors import HttpError

from webapp.accounts.models import Team
from webapp.api import access
from webapp.api.access import ApiRequest
from webapp.api.conventions import Text, add_error_responses
from webapp.contributions.models import Contribution
from webapp.contributions.services import contributing, policy
from webapp.datasets.models import Dataset
from webapp.predictions.models import Case

router = Router(tags=["contributions"])


class ContributionTarget(Schema):
    id: int
    name: str
    viewers: list[str] = Field(description="Who can see its images, besides the admins.")

    @staticmethod
    def resolve_viewers(dataset: Dataset) -> list[str]:
        return policy.list_viewers(dataset)


class CaseSelection(Schema):
    """Give exactly one."""

    cases: list[int] | None = Field(None, max_length=10_000, description="Ids of predictions.")
    batch: int | None = None
    reference: Text | None = Field(None, min_length=1)

    def select_cases(self, request: ApiRequest) -> QuerySet[Case]:
        lookups = {"pk__in": self.cases, "batch": self.batch, "reference": self.reference}
        given: dict[str, Any] = {key: value for key, value in lookups.items() if value is not None}
        if len(given) != 1:
            raise HttpError(422, "Give exactly one of cases, batch and reference.")
        cases = access.get_visible_cases(request.auth).filter(**given)
        if self.cases and cases.count() < len(set(self.cases)):
            raise HttpError(404, "cases holds an id that you may not see.")
        return cases


class ContributionRequest(CaseSelection):
    dataset: int
    dry_run: bool = Field(False, description="Only list what would be copied.")
    digest: str | None = Field(None, description="From a dry run: refuse if anything differs.")


class ContributedImage(Schema):
    case: int = Field(validation_alias="case.pk")
    box: list[int] | None = Field(description="For an object of a field.")
    label: str = Field(validation_alias="class_name")
    origin: Literal["entered", "accepted"] = Field(validation_alias="review.origin")


class ContributionResult(Schema):
    images: list[ContributedImage] = Field(description="A duplicate among them is not added.")
    skipped: dict[str, int] = Field(description="The number of images that stay, by reason.")
    digest: str


class Withdrawal(Schema):
    withdrawn: int = Field(description="The number of copies of cases that are being erased.")


class Contributors(Schema):
    everyone: bool = False
    teams: list[Text] = Field([], description="Names of teams.")


@router.get(
    "/contributions/datasets", response=add_error_responses({200: list[ContributionTarget]})
)
def list_contribution_targets(request: ApiRequest) -> QuerySet[Dataset]:
    """The datasets that you may contribute to."""
    datasets = policy.filter_target_datasets(access.require_reviewer(request.auth))
    return datasets.select_related("owner").prefetch_related("shared_with")


@router.post("/contributions", response=add_error_responses({200: ContributionResult}))
def create_contribution(
    request: ApiRequest, body: ContributionRequest
) -> contributing.ContributionPlan:
    """Copy the pixels and labels of reviewed cases, without their file names and references."""
    user = access.require_reviewer(request.auth)
    dataset = get_object_or_404(policy.filter_target_datasets(user), pk=body.dataset)
    cases = body.select_cases(request)
    if body.dry_run:
        return contributing.plan_contribution(user, cases, dataset)
    return contributing.contribute_cases(user, cases, dataset, body.digest)


@router.post("/contributions/withdraw", response=add_error_responses({200: Withdrawal}))
def withdraw_contributions(request: ApiRequest, body: CaseSelection) -> dict[str, int]:
    """Erase the copies from every dataset. A `reference` also finds those of expired cases."""
    user, cases = access.require_reviewer(request.auth), body.select_cases(request)
    rows = Contribution.objects.filter(case__in=cases)
    if body.reference:
        withdrawable = Contribution.objects.filter_withdrawable(user)
        rows = contributing.filter_by_reference(withdrawable, body.reference)
    return {"withdrawn": contributing.withdraw_contributions(user, rows)}


@router.put("/datasets/{int:id}/contributors", response=add_error_responses({200: Contributors}))
def set_contributors(request: ApiRequest, id: int, body: Contributors) -> Contributors:
    """Replace who may contribute to a dataset of yours."""
    user = access.require_researcher(request.auth)
    dataset = get_object_or_404(Dataset.objects.editable_by(user), pk=id)
    teams = Team.objects.filter(name__in=body.teams)
    if unknown := set(body.teams) - {team.name for team in teams}:
        raise HttpError(422, f"teams: no team is called “{min(unknown)}”.")
    policy.set_policy(user, dataset, everyone=body.everyone, teams=teams)
    return body
