"""Pages that create, show, export and delete batches."""

import io
from typing import Any

from django.contrib import messages
from django.core.paginator import Page, Paginator
from django.db.models import Count, Max, OuterRef, Q, Subquery
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.http import content_disposition_header
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from webapp.accounts.access import SignedInRequest, require_role
from webapp.audit.services import record_event
from webapp.pagination import get_page
from webapp.predictions.case_states import Outcome
from webapp.predictions.forms import BatchForm
from webapp.predictions.models import Batch, Case
from webapp.predictions.services import batches, model_selection, sign_off, specimens
from webapp.predictions.services.inference import ModelDeletedError
from webapp.predictions.services.locking import SignedOffError
from webapp.predictions.views import tables
from webapp.predictions.views.cases import announce_successor, build_model_choice_context
from webapp.uploads.services import claim_upload

BATCHES_PER_PAGE = 10
SPECIMENS_PER_PAGE = 20


@require_role()
@require_http_methods(["GET", "HEAD", "POST"])
def create_batch(request: SignedInRequest) -> HttpResponse:
    user = request.user
    form = BatchForm(user, request.POST or None)
    if form.is_bound:
        upload = claim_upload(user, request.POST.get("upload"))
        if form.is_valid():
            options = form.cleaned_data
            version = options.pop("model")
            announce_successor(request, version)
            model_selection.save_selection(user, version)
            try:
                return redirect(batches.start_batch(user, version, upload, **options))
            except ModelDeletedError as error:
                form.add_error(None, str(error))
        upload.delete()
    visible_batches = Batch.objects.visible_to(user).select_related("job")
    batch_cases = Case.objects.filter(batch=OuterRef("pk")).order_by().values("batch")
    case_counts = batch_cases.annotate(count=Count("pk")).values("count")
    visible_batches = visible_batches.annotate(images=Subquery(case_counts))
    page = get_page(request, visible_batches, BATCHES_PER_PAGE)
    context = {"form": form, "page": page, **build_model_choice_context(request)}
    return render(request, "predictions/new_batch.html", context)


@require_role()
@require_safe
def show_batch(request: SignedInRequest, pk: int) -> HttpResponse:
    batch = _get_visible_batch(request, pk)
    record_event(request.user, "batch.viewed", batch)
    context: dict[str, Any] = {"batch": batch, "version": batch.version, "card": batch.card}
    context |= batch.cases.aggregate(
        max_target_error=Max("target_error"),
        has_fields=Count("counts", filter=Q(outcome=Outcome.ANSWERED, is_cropped=False)),
        has_single_images=Count("confidence"),
        multi_frame_count=Count("pk", filter=Q(frames__gt=1)),
        classified_count=Count("pk", filter=~Q(outcome__in=["", Outcome.UNREADABLE])),
        ood_count=Count("pk", filter=Q(outcome=Outcome.UNFAMILIAR)),
        specimen_count=Count("reference", distinct=True),
    )
    if batch.card:
        context["point"] = batch.card.abstention.find_operating_point(context["max_target_error"])
    if not (batch.job and batch.job.active):
        page = _paginate_specimens(batch, request.GET.get("specimens"), context["specimen_count"])
        context["specimens"] = page
        if page.paginator.count == 1 and page[0].reference:
            # The specimen's buttons post to one of its cases.
            context["case"] = case = batch.cases.get(pk=page[0].id)
            if sign_off.can_sign_off(request.user, case):
                context["specimen_digest"] = sign_off.compute_tally_digest(page[0].all_tallies)
        context |= tables.build_table_context(batch.cases.all(), request, default_sort="time")
    return render(request, "predictions/batch.html", context)


@require_role()
@require_safe
def export_batch(request: SignedInRequest, pk: int) -> HttpResponse:
    batch = _get_visible_batch(request, pk)
    record_event(request.user, "batch.exported", batch)
    text = io.StringIO(newline="")
    is_by_specimen = "specimens" in request.GET
    (tables.write_specimens_csv if is_by_specimen else tables.write_batch_csv)(batch, text)
    file_name = f"batch-{pk}-specimens.csv" if is_by_specimen else f"batch-{pk}.csv"
    disposition = content_disposition_header(as_attachment=True, filename=file_name)
    headers = {"Content-Disposition": disposition}
    return HttpResponse(text.getvalue(), "text/csv; charset=utf-8", headers=headers)


@require_role()
@require_POST
def delete_batch(request: SignedInRequest, pk: int) -> HttpResponse:
    batch = _get_visible_batch(request, pk)
    try:
        batches.delete_batch(batch, request.user)
    except SignedOffError as error:
        messages.error(request, str(error))
        return redirect(batch)
    messages.success(request, f"Batch {pk} and its images were deleted.")
    return redirect("predictions:new_batch")


def _paginate_specimens(batch: Batch, page_number: str | None, specimen_count: int) -> Page[Any]:
    """Return a page of summaries. Within a batch, each reference is one specimen."""
    if specimen_count <= SPECIMENS_PER_PAGE:
        summaries = specimens.summarise_specimens(batch.cases.all())
        return Paginator(summaries, SPECIMENS_PER_PAGE).get_page(1)
    references = batch.cases.order_by("reference_key", "reference").values_list("reference")
    paginator = Paginator([row[0] for row in references.distinct()], SPECIMENS_PER_PAGE)
    page: Page[Any] = paginator.get_page(page_number)
    page.object_list = specimens.summarise_specimens(batch.cases.filter(reference__in=list(page)))
    return page


def _get_visible_batch(request: SignedInRequest, pk: int) -> Batch:
    return get_object_or_404(Batch.objects.visible_to(request.user), pk=pk)
