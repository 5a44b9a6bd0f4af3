import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from classifier_core.datasets import Choices
from classifier_core.datasets.example import write_example_fields
from classifier_core.runs import RunSettings
from tests.web.dataset_helpers import (
    build_two_class_files,
    get_page,
    import_dataset,
    list_files,
    read_messages,
    submit_edit,
)
from webapp.datasets.models import Dataset
from webapp.datasets.services import editing
from webapp.datasets.views import pages as views
from webapp.runs.services.training import start_run

TABS = ["detail", "images", "labels", "audit", "files", "edits", "manage"]


def fetch_status(client, dataset, name, *args, method="get"):
    return getattr(client, method)(
        reverse(f"datasets:{name}", args=[dataset.pk, *args])
    ).status_code


@pytest.mark.parametrize(
    ("query", "count"),
    [({}, 24), ({"label": "dark"}, 12), ({"q": "p0-1"}, 2), ({"q": "1-1"}, 3), ({"q": "%' --"}, 0)],
)
def test_the_gallery_filters_by_class_name_and_group(client, dataset, query, count):
    assert len(get_page(client, "datasets:images", dataset.pk, **query).context["page"]) == count


def test_pages_of_the_gallery_hold_each_image_once(client, run_jobs):
    dataset = import_dataset(client, run_jobs, files := build_two_class_files(40))
    pages = [
        get_page(client, "datasets:images", dataset.pk, page=n).context["page"] for n in (1, 2)
    ]
    assert [entry.file for entries in pages for entry in entries] == sorted(
        {*files} - {"labels.csv"}
    )


def test_the_number_of_queries_does_not_grow_with_the_data(client, run_jobs, dataset):
    def count_queries(dataset):
        with CaptureQueriesContext(connection) as captured:
            get_page(client, "datasets:list")
            for tab in TABS:
                get_page(client, f"datasets:{tab}", dataset.pk)
        return len(captured)

    expected = count_queries(dataset)
    assert (
        count_queries(import_dataset(client, run_jobs, build_two_class_files(20, names="abcd")))
        == expected
    )


@pytest.mark.parametrize("tab", TABS)
@pytest.mark.parametrize("deleted", [False, True])
def test_a_page_survives_a_change_made_while_it_loads(client, dataset, monkeypatch, tab, deleted):
    get_visible_dataset = views.get_visible_dataset

    def load_then_change(request, pk):
        monkeypatch.setattr(views, "get_visible_dataset", get_visible_dataset)
        stale = get_visible_dataset(request, pk)
        if deleted:
            editing.delete_dataset(request.user, dataset)
        else:
            editing.apply_choices(request.user, dataset, Choices().rename_class("dark", "dim"))
        return stale

    monkeypatch.setattr(views, "get_visible_dataset", load_then_change)
    assert fetch_status(client, dataset, tab) == (404 if deleted else 200)


def test_a_row_loaded_before_an_edit_reads_the_edited_dataset(client, dataset):
    submit_edit(client, dataset, "class", action="rename", name="dark", new_name="dim")
    assert list(dataset.read_summary()["classes"]) == ["dim", "light"]


def test_boxed_fields_are_shown_as_crops_and_can_be_read_whole(client, run_jobs, tmp_path):
    directory = write_example_fields(tmp_path / "fields", specimens=2, cells_per_field=5)
    files = {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in list_files(directory)
    }
    boxes = sum(data.count(b"\n") for name, data in files.items() if name.startswith("labels/"))
    dataset = import_dataset(client, run_jobs, files)
    assert {fetch_status(client, dataset, tab) for tab in TABS} == {200}
    crops = get_page(client, "datasets:images", dataset.pk).context["page"]
    assert (len(crops), dataset.overview["fields"], dataset.group_count) == (boxes, 4, 2)
    assert fetch_status(client, dataset, "thumbnail", crops[0].digest) == 200
    assert "find_objects" in get_page(client, "runs:customise", dataset.pk).context["form"].fields

    for use_boxes, images in ((False, 4), (True, boxes)):
        initial = get_page(client, "datasets:labels", dataset.pk).context["form"].initial
        assert (
            submit_edit(
                client, dataset, "reading", **initial | {"use_boxes": use_boxes}
            ).image_count
            == images
        )
        assert {fetch_status(client, dataset, tab) for tab in TABS} == {200}


def test_names_stay_text(client, dataset):
    submit_edit(
        client, dataset, "class", action="rename", name="dark", new_name='"><script>x</script>'
    )
    client.post(reverse("datasets:rename", args=[dataset.pk]), {"name": "<script>y</script>"})
    for tab in TABS:
        text = get_page(client, f"datasets:{tab}", dataset.pk).text
        assert "<script>" not in text
        assert "&lt;script&gt;y" in text


def test_a_dataset_is_private_to_its_owner_and_admins(
    client_for, dataset, other_researcher, clinician, admin
):
    digest = dataset.overview["classes"][0]["examples"][0]
    for user, expected in ((other_researcher, 404), (clinician, 403), (admin, 200)):
        browser = client_for(user)
        assert {fetch_status(browser, dataset, tab) for tab in TABS} == {expected}
        assert fetch_status(browser, dataset, "thumbnail", digest) == expected


def test_an_image_is_served_only_under_its_own_dataset(client, run_jobs, dataset):
    other = import_dataset(client, run_jobs, build_two_class_files(first_seed=100))
    assert fetch_status(client, dataset, "full", other.overview["classes"][0]["examples"][0]) == 404


def test_a_colleague_may_view_but_not_change_until_sharing_stops(
    client, client_for, dataset, other_researcher
):
    share, values = reverse("datasets:share", args=[dataset.pk]), {"username": "other-researcher"}
    colleague, digest = client_for(other_researcher), dataset.overview["classes"][0]["examples"][0]
    client.post(share, values)
    assert fetch_status(colleague, dataset, "images") == 200
    assert fetch_status(colleague, dataset, "thumbnail", digest) == 200
    assert fetch_status(colleague, dataset, "uncut", digest) == 404
    for action in ("delete", "rename", "share", "add_files", "edit_class"):
        assert fetch_status(colleague, dataset, action, method="post") == 404
    client.post(share, values | {"stop": ""})
    assert fetch_status(colleague, dataset, "images") == 404


def test_a_dataset_cannot_be_shared_with_a_clinician(client, dataset, clinician):
    response = client.post(reverse("datasets:share", args=[dataset.pk]), {"username": "clinician"})
    assert "No other researcher" in read_messages(response)
    assert not Dataset.objects.visible_to(clinician)


def test_sharing_ignores_letter_case_and_deletion_names_the_colleagues_runs(
    client, dataset, other_researcher
):
    client.post(reverse("datasets:share", args=[dataset.pk]), {"username": "Other-RESEARCHER"})
    assert list(dataset.shared_with.all()) == [other_researcher]
    start_run(other_researcher, dataset, RunSettings())
    assert "1 run by other-researcher" in get_page(client, "datasets:manage", dataset.pk).text
