import pytest
from django.urls import reverse

from classifier_core.methods import METHODS
from classifier_core.runs import RunSettings
from tests.web.dataset_helpers import (
    build_identifying_files,
    build_two_class_files,
    get_page,
    import_dataset,
    list_files,
    read_messages,
    submit_edit,
)
from webapp.datasets.models import Dataset
from webapp.jobs.models import Job
from webapp.registry.models import ModelVersion
from webapp.runs.models import Run


def post_train_form(client, dataset, **values):
    return client.post(reverse("runs:train", args=[dataset.pk]), values)


def test_train_queues_the_default_method_and_shows_its_progress(client, dataset):
    response = post_train_form(client, dataset)
    run = Run.objects.get()
    assert (response.url, run.method, run.changes) == (run.get_absolute_url(), "fusion", "")
    assert "Cancel" in client.get(response.url).text


def test_a_class_from_one_patient_is_refused_by_name_before_queueing(client, run_jobs):
    dataset = import_dataset(client, run_jobs, build_identifying_files())
    submit_edit(client, dataset, "images", action="relabel", file=["dark/0-0.png"], label="lonely")
    assert "lonely" in read_messages(post_train_form(client, dataset))
    assert not Job.objects.filter(kind="run")
    assert Dataset.objects.get().table_expires_at, (
        "a rejected run must not delete the unused columns"
    )


def test_compare_all_queues_every_method_on_the_same_folds(client, dataset):
    response = post_train_form(client, dataset, all="")
    runs = Run.objects.all()
    assert {run.method for run in runs} == set(METHODS)
    assert len({tuple(run.core_run.folds) for run in runs}) == 1
    assert "0 of 4 runs finished" in client.get(response.url).text


@pytest.mark.parametrize("method", METHODS)
def test_the_untouched_form_gives_the_methods_defaults(customise, dataset, method):
    customise(dataset, method, folds=5, paper_folds=10)
    defaults = RunSettings(method=method).with_explicit_options()
    assert Run.objects.get().settings == defaults.model_dump(mode="json")


def test_custom_settings_reach_the_run_and_can_be_reused(client, customise, dataset):
    options = {"option-patch_sizes": "60, 120", "option-descriptors": ["lbp", "hog"]}
    customise(dataset, "swin-lbp", **options)
    run = Run.objects.get()
    assert run.core_run.settings.build_method().patch_sizes == (60, 120)
    assert "Descriptors: lbp, hog" in run.changes
    assert 'value="60, 120"' in get_page(client, "runs:customise", dataset.pk, like=run.pk).text


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"option-patch_sizes": "70"}, "do not tile"),
        ({"option-patch_sizes": "big"}, "“big” is not a whole number"),
        ({"option-descriptors": []}, "at least 1"),
        ({"folds": 101}, "less than or equal to 100"),
        ({"target_sensitivity": 90}, "needs a positive class"),
    ],
)
def test_settings_that_cannot_work_are_refused_in_the_form(customise, dataset, changes, reason):
    assert reason in customise(dataset, "swin-lbp", **changes).text
    assert not Run.objects.all()


def test_a_run_keeps_the_labels_that_it_was_started_with(client, customise, dataset, run_jobs):
    customise(dataset)
    submit_edit(client, dataset, "class", action="leave-out", name="dark")
    run_jobs()
    assert Run.objects.get().read_report().classes == ["dark", "light"]


def test_later_runs_count_changed_labels_and_deleted_runs_but_not_renaming(client, dataset, run):
    client.post(reverse("runs:delete", args=[run.pk]))
    submit_edit(client, dataset, "class", action="rename", name="dark", new_name="dim")
    submit_edit(client, dataset, "images", action="relabel", file=["dark/0-0.png"], label="light")
    post_train_form(client, dataset)
    history = Run.objects.get().core_run.history
    assert (history.runs_tried, history.labels_changed) == (2, 1)


def test_deleting_a_run_frees_its_files_and_keeps_its_model(client, run):
    client.post(reverse("runs:delete", args=[run.pk]))
    assert not run.directory.exists()
    assert ModelVersion.objects.get().path.exists()


def test_deleting_a_dataset_stops_its_runs_and_leaves_only_models(client, run, data_dir):
    post_train_form(client, run.dataset)
    queued_job = Run.objects.latest("pk").job
    client.post(reverse("datasets:delete", args=[run.dataset_id]))
    queued_job.refresh_from_db()
    assert queued_job.status == "cancelled"
    assert list_files(data_dir) == [ModelVersion.objects.get().path]


def test_the_example_is_marked_synthetic_and_starts_training_by_itself(client, run_jobs):
    waiting_page = client.post(reverse("runs:example")).url
    run_jobs(limit=1)
    run = Run.objects.get()
    assert client.get(waiting_page).url == run.get_absolute_url()
    assert "Synthetic" in get_page(client, "runs:detail", run.pk).text


def test_sharing_a_dataset_shares_its_runs(client, client_for, run, other_researcher):
    colleague = client_for(other_researcher)
    assert colleague.get(run.get_absolute_url()).status_code == 404
    assert post_train_form(colleague, run.dataset).status_code == 404
    run.dataset.shared_with.add(other_researcher)
    assert colleague.get(run.get_absolute_url()).status_code == 200
    assert colleague.post(reverse("runs:delete", args=[run.pk])).status_code == 404
    assert (
        post_train_form(colleague, run.dataset).url == Run.objects.latest("pk").get_absolute_url()
    )


def test_without_patients_the_result_says_that_it_is_per_image(client, run_jobs, train):
    files = build_two_class_files()
    del files["labels.csv"]
    run = train(import_dataset(client, run_jobs, files))
    assert "per image" in get_page(client, "runs:detail", run.pk).text
