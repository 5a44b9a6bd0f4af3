import io

import numpy as np
from django.urls import reverse
from PIL import Image

from classifier_core.images.margins import Margins
from tests.stripes import encode_png
from tests.web.dataset_helpers import (
    add_files,
    build_two_class_files,
    get_page,
    import_dataset,
    list_files,
    read_messages,
    submit_edit,
)
from webapp.datasets.services import editing
from webapp.erasure.models import Erasure

#: The top quarter of a 32-pixel image.
ERASED_ROWS = 8


def set_margins(client, dataset, top):
    return submit_edit(client, dataset, "margins", left=0, top=top, right=0, bottom=0, blank="on")


def test_erased_margins_leave_the_stored_pixels_and_training_is_unchanged(
    client, run_jobs, train_run, confirm_erasure, decode_stored_images
):
    dataset = import_dataset(client, run_jobs)
    unmasked_run = train_run(dataset)
    dataset = set_margins(client, dataset, 25)
    masked_run = train_run(dataset)
    originals = {image.digest: image.pixels for image in decode_stored_images()}

    confirmation = confirm_erasure(dataset, "margins")
    run_jobs()
    assert [name for name, _ in confirmation.context["trained_versions"]] == [
        f"{unmasked_run.version} (draft)"
    ]
    assert list(Erasure.objects.get().versions.all()) == [unmasked_run.version]
    assert list_files(dataset.cache_directory) == []
    stored = decode_stored_images()
    assert len(stored) == len(originals)
    for image in stored:
        assert not image.pixels[:ERASED_ROWS].any()
        assert np.array_equal(image.pixels[ERASED_ROWS:], originals[image.digest][ERASED_ROWS:])
    dataset.refresh_from_db()
    assert not dataset.revision.read_inputs()[0].sketches[:, :4].any()
    uncut = get_page(client, "datasets:uncut", dataset.pk, stored[0].digest).content
    assert not np.asarray(Image.open(io.BytesIO(uncut)))[:ERASED_ROWS].any()
    get_page(client, "runs:detail", unmasked_run.pk)
    expected = masked_run.core_run.load_held_out().probabilities
    assert np.array_equal(train_run(dataset).core_run.load_held_out().probabilities, expected)


def test_later_images_are_erased_and_the_margins_cannot_shrink(
    client, run_jobs, confirm_erasure, decode_stored_images
):
    dataset = set_margins(client, import_dataset(client, run_jobs), 25)
    confirm_erasure(dataset, "margins")
    run_jobs()
    add_files(
        client,
        dataset,
        {"dark/new.png": encode_png(77), "dark/0-0.png": build_two_class_files()["dark/0-0.png"]},
    )
    run_jobs()
    stored = decode_stored_images()
    assert len(stored) == 25
    assert not any(image.pixels[:ERASED_ROWS].any() for image in stored)
    dataset = set_margins(client, dataset, 10)
    assert (dataset.image_count, dataset.margins["top"]) == (25, 0.25)
    assert not dataset.revision.read_inputs()[0].sketches[:, :4].any()
    assert set_margins(client, dataset, 30).margins["top"] == 0.3


def test_crops_lose_what_lay_in_their_fields_margins(
    client, researcher, run_jobs, confirm_erasure, decode_stored_images, build_box_file
):
    files = {f"{name}.png": encode_png(index) for index, name in enumerate("xy")}
    for name in "xy":
        files[f"{name}.xml"] = build_box_file(f"{name}.png", {"a": (2, 4, 12, 24)})
    dataset = import_dataset(client, run_jobs, files)
    choices = dataset.revision.read_choices().replace_fields(
        use_boxes=False, margins=Margins(top=0.25)
    )
    editing.apply_choices(researcher, dataset, choices)
    confirm_erasure(dataset, "margins")
    run_jobs()
    crops = [image.pixels for image in decode_stored_images() if image.width == 10]
    assert [pixels.any(axis=1).tolist() for pixels in crops] == [[False] * 4 + [True] * 16] * 2


def test_erasing_needs_saved_margins(client, run_jobs):
    dataset = import_dataset(client, run_jobs)
    assert "no margins" in read_messages(client.post(reverse("erasure:margins", args=[dataset.pk])))
