"""The pages that preview, request and withdraw contributions, and the owner's policy."""

from collections import Counter
from typing import Any

from django.contrib import messages
from django.db.models import Count, QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from classifier_core.errors import PatchlensError
from classifier_core.text import format_count
from webapp.accounts.access import SignedInRequest, require_role
from webapp.accounts.models import Role
from webapp.contributions.forms import PolicyForm
from webapp.contributions.models import Contribution
from webapp.contributions.services import contributing, policy
from webapp.datasets.models import Dataset
from webapp.pagination import get_page
from webapp.parsing import parse_whole_number
from webapp.predictions.forms import SearchForm
from webapp.predictions.models import Batch, Case
from webapp.predictions.views.cases import get_visible_case

IMAGES_PER_PAGE = 120


def _select_cases(request: SignedInRequest) -> tuple[QuerySet[Case], Case | Batch | None]:
    """Return the cases that the query string selects, and the case or batch that it names."""
    cases = Case.objects.visible_to(request.user)
    for name, model, lookup in (("case", Case, "pk"), ("batch", Batch, "batch")):
        if name in request.GET:
            pk = parse_whole_number(request.GET[name])
            source = get_object_or_404(model.objects.visible_to(request.user), pk=pk)
            return cases.filter(**{lookup: pk}), source
    return SearchForm(request.user, request.GET).filter_cases(cases), None


@require_role()
@require_http_methods(["GET", "HEAD", "POST"])
def create_contribution(request: SignedInRequest) -> HttpResponse:
    cases, source = _select_cases(request)
    datasets = policy.filter_target_datasets(request.user).select_related("owner")
    if requested := request.POST.get("dataset") or request.GET.get("dataset"):
        dataset: Dataset | None = get_object_or_404(datasets, pk=parse_whole_number(requested))
    else:
        trained = datasets.filter(pk__in=cases.values("version__dataset"))
        dataset = trained.first() or datasets.first()
    context: dict[str, Any] = {"source": source, "datasets": datasets, "dataset": dataset}
    context["selection"] = [
        pair for pair in request.GET.items() if pair[0] not in ("dataset", "page")
    ]
    try:
        if dataset:
            context |= _build_preview(request, cases, dataset)
        if dataset and request.method == "POST":
            digest = request.POST.get("digest", "")
            plan = contributing.contribute_cases(request.user, cases, dataset, digest)
            count = format_count(len(plan.images), "image")
            messages.success(request, f"You contributed {count} to “{dataset}”.")
            return redirect(source or "contributions:list")
    except PatchlensError as error:
        messages.error(request, str(error))
    return render(request, "contributions/new.html", context)


def _build_preview(
    request: SignedInRequest, cases: QuerySet[Case], dataset: Dataset
) -> dict[str, Any]:
    plan = contributing.plan_contribution(request.user, cases, dataset)
    return {
        "plan": plan,
        "page": get_page(request, plan.images, IMAGES_PER_PAGE),
        "class_counts": Counter(image.class_name for image in plan.images).most_common(),
        "skipped": plan.skipped.most_common(),
        "ungrouped_count": sum(not image.case.reference for image in plan.images),
        "viewers": policy.list_viewers(dataset),
    }


@require_role()
@require_http_methods(["GET", "HEAD", "POST"])
def list_contributions(request: SignedInRequest) -> HttpResponse:
    """List the user's contributions by dataset. A POST withdraws those of one reference."""
    contributions = Contribution.objects.filter_withdrawable(request.user)
    if request.method == "POST":
        selected = contributing.filter_by_reference(
            contributions, request.POST.get("reference", "")
        )
        _report_withdrawal(request, contributing.withdraw_contributions(request.user, selected))
        return redirect("contributions:list")
    rows = contributions.values("dataset", "dataset__name", "dataset__owner__username")
    context = {"rows": rows.annotate(case_count=Count("pk")).order_by("dataset")}
    return render(request, "contributions/list.html", context)


@require_role()
@require_POST
def withdraw_case(request: SignedInRequest, pk: int) -> HttpResponse:
    case = get_visible_case(request, pk)
    contributions = Contribution.objects.filter(case=case)
    _report_withdrawal(request, contributing.withdraw_contributions(request.user, contributions))
    return redirect(case)


def _report_withdrawal(request: SignedInRequest, count: int) -> None:
    if count:
        text = f"{format_count(count, 'contribution')} withdrawn. The images are being erased."
        messages.success(request, text)
    else:
        messages.error(request, "Nothing was withdrawn: no contribution of yours matches.")


@require_role(Role.RESEARCHER)
@require_POST
def update_policy(request: SignedInRequest, pk: int) -> HttpResponse:
    dataset = get_object_or_404(Dataset.objects.editable_by(request.user), pk=pk)
    form = PolicyForm(request.POST)
    if form.is_valid():
        policy.set_policy(request.user, dataset, **form.cleaned_data)
        messages.success(request, "Saved who can contribute.")
    else:
        messages.error(request, "One of those teams no longer exists. Choose again.")
    return redirect("datasets:manage", pk)
