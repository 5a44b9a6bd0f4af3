"""Serve a dataset's images to the users who may view the dataset."""

from django.core.exceptions import BadRequest
from django.http import Http404, HttpResponse
from django.utils.cache import get_conditional_response
from django.views.decorators.http import require_safe

from classifier_core.errors import DatasetError
from classifier_core.images.margins import Margins
from classifier_core.images.previews import detect_media_type
from webapp.accounts.access import SignedInRequest, require_role
from webapp.accounts.models import Role
from webapp.datasets.models import Dataset
from webapp.datasets.services.previews import Preview, PreviewKind, parse_margins
from webapp.datasets.views.pages import get_imported_dataset


@require_role(Role.RESEARCHER)
@require_safe
def serve_image(request: SignedInRequest, pk: int, digest: str, view: PreviewKind) -> HttpResponse:
    """Serve a preview with the margins applied. ``view="uncut"`` includes the margins."""
    dataset = get_imported_dataset(request, pk)
    store, is_editor = dataset.store, dataset.is_editable_by(request.user)
    if digest.isalnum() and digest not in store:
        # The pages of a run over several datasets link all of its images to the first.
        others = Dataset.objects.visible_to(request.user).filter(combined_runs__dataset=dataset)
        dataset = next((other for other in others.distinct() if digest in other.store), dataset)
        store, is_editor = dataset.store, dataset.is_editable_by(request.user)
    if not digest.isalnum() or digest not in store or (view == "uncut" and not is_editor):
        raise Http404
    margins = current_margins = Margins(**dataset.margins)
    if view == "uncut":
        margins = Margins()
    elif "margins" in request.GET:
        margins = _parse_margins_parameter(request.GET["margins"])
    # Whichever margins are requested, a colleague never sees inside the current ones.
    hidden_margins = store.read_erased_margins() if is_editor else current_margins
    preview = Preview(dataset, digest, view, margins, hidden_margins)
    # no-cache forces revalidation, so that revoking access also applies to cached images.
    headers = {"ETag": f'"{preview.cache_key}"', "Cache-Control": "private, no-cache"}
    if get_conditional_response(request, etag=headers["ETag"]):
        return HttpResponse(status=304, headers=headers)
    data = preview.render_image()
    return HttpResponse(data, content_type=detect_media_type(data), headers=headers)


def _parse_margins_parameter(text: str) -> Margins:
    try:
        return parse_margins(text)
    except (ValueError, DatasetError):
        raise BadRequest("margins must be left_top_right_bottom_blank.") from None
