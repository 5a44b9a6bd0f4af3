"""The page on which a researcher picks a screening operating point."""

from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods

from classifier_core.errors import PatchlensError
from webapp.accounts.access import SignedInRequest, require_role
from webapp.accounts.models import Role
from webapp.registry.forms import ScreeningForm
from webapp.registry.models import ModelVersion
from webapp.registry.services import screening
from webapp.registry.views import get_visible_version


@require_role(Role.RESEARCHER)
@require_http_methods(["GET", "HEAD", "POST"])
def choose_screening(request: SignedInRequest, pk: int) -> HttpResponse:
    """Preview the rule in the query string, or on POST create a draft that has it."""
    version = get_visible_version(request, pk)
    is_post = request.method == "POST"
    form = ScreeningForm(version, request.POST if is_post else request.GET or None)
    context = {"version": version, "form": form}
    if form.is_valid():
        try:
            if not is_post:
                context |= _build_preview(version, **form.get_settings())
            else:
                draft = screening.create_screening_version(
                    version, request.user, **form.get_settings()
                )
                messages.success(request, f"{draft} has this rule. An admin must approve it.")
                return redirect(draft)
        except PatchlensError as error:
            form.add_error(None, str(error))
    return render(request, "registry/screening.html", context)


def _build_preview(
    version: ModelVersion,
    positive_classes: list[str],
    target_sensitivity: float,
    prevalence: float | None,
) -> dict[str, Any]:
    curve = screening.load_curve(version, positive_classes)
    chosen = curve.find_point(target_sensitivity, prevalence)
    points = {point.target_sensitivity: point for point in (*curve.list_points(prevalence), chosen)}
    # The vertical axis covers only the sensitivities on offer, which all lie near the top.
    lowest = min(point.sensitivity.value or 0 for point in points.values())
    axis_minimum = min(int(10 * lowest - 0.1), 9) / 10
    rows = [
        {
            "point": point,
            "percent": f"{100 * target:.10g}",
            "x": f"{100 * (1 - (point.specificity.value or 0)):.2f}",
            "y": f"{60 * (1 - (point.sensitivity.value or 0)) / (1 - axis_minimum):.2f}",
        }
        for target, point in sorted(points.items())
    ]
    return {"screening": chosen, "rows": rows, "axis_minimum": axis_minimum}
