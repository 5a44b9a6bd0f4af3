"""Heat maps and similar images.

They are computed on demand in the web process, so they never delay a queued prediction, and a
case that nobody opens costs nothing.
"""

from __future__ import annotations

import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from classifier_core.errors import ModelFileError
from webapp import storage
from webapp.accounts.models import User
from webapp.predictions.models import Case
from webapp.predictions.services.case_images import load_image
from webapp.predictions.services.inference import load_request_model
from webapp.registry.services.loading import load_version_margins
from webapp.runs.models import Run
from webapp.runs.services.results import describe_training_images

if TYPE_CHECKING:
    from classifier_core.images.picture import Picture

#: Limits the CPU use of evidence to one computation at a time in each web process.
_computation_lock = threading.Lock()
_PNG_END = b"IEND\xaeB`\x82"


def has_heat_map(case: Case) -> bool:
    if case.probabilities is None or not case.image_name:
        return False
    return bool(case.version_id or case.heat_map_path.exists())


def get_or_render_heat_map(case: Case) -> bytes:
    """Return a PNG of the regions that supported the predicted class, cached on disk."""
    path = case.heat_map_path
    if png := _read_heat_map(path):
        return png
    # Loaded before the lock is taken, because a large image may wait for memory.
    image = load_image(case)
    with _computation_lock:
        if png := _read_heat_map(path):
            return png
        png = load_request_model(case).render_heatmap(image)
        storage.write_file(path, png)
    # The case may have been deleted while the map was drawn.
    if not Case.objects.filter(pk=case.pk, image_name=case.image_name).exists():
        path.unlink(missing_ok=True)
    return png


def _read_heat_map(path: Path) -> bytes | None:
    """Return the cached PNG, or None if it is missing or truncated."""
    try:
        png = path.read_bytes()
    except FileNotFoundError:
        return None
    return png if png.endswith(_PNG_END) else None


def may_be_reframed(case: Case) -> bool:
    """Return whether the model may have trimmed or turned the image. It notes a correction."""
    if case.version is None or case.probabilities is None:
        return False
    with suppress(ModelFileError):
        return bool(case.model_note or load_version_margins(case.version))
    return False


def load_classified_image(case: Case) -> Picture:
    """Return the image in the geometry of its heat map: without margins or borders, and upright."""
    import numpy as np

    from classifier_core.images.picture import Picture

    image, model = load_image(case), load_request_model(case)
    preprocessor = model.pipeline.preprocessor
    pixels = model.prepare_image(image)
    if not preprocessor.margins and np.array_equal(pixels, preprocessor.apply(image)):
        # The original has the full resolution and its colours.
        return image
    return Picture.from_array(pixels)


def find_visible_run(user: User, case: Case) -> Run | None:
    """Return the run that trained ``case.version``, if ``user`` may see its training images."""
    if case.version is None or case.probabilities is None:
        return None
    return Run.objects.visible_to(user).filter(version=case.version).first()


def find_similar_images(case: Case, run: Run) -> list[dict[str, Any]]:
    image = load_image(case)
    with _computation_lock:
        rows = load_request_model(case).find_similar_images(image)
    return describe_training_images(run, rows)
