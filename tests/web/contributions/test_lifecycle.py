"""What happens to a copy when its case is reviewed again, deleted, withdrawn or expires."""

from importlib import import_module

import pytest
from django.apps import apps
from django.urls import reverse

from classifier_core.datasets.erasure.patients import PatientSelection
from webapp.contributions.models import Contribution
from webapp.contributions.services import contributing
from webapp.contributions.services.synchronization import synchronize_contributions
from webapp.datasets.models import Dataset
from webapp.datasets.services import editing, labels
from webapp.erasure.services import request_patient_erasure
from webapp.predictions.models import Case
from webapp.predictions.services import deletion, review


@pytest.fixture
def synchronize(open_dataset, run_jobs, read_contributed_items):
    def synchronize_and_read():
        synchronize_contributions()
        run_jobs()
        return read_contributed_items(open_dataset)

    return synchronize_and_read


def test_the_label_follows_the_review_until_the_owner_edits_it(
    open_dataset, add_case, contribute, synchronize, clinician, researcher
):
    contribute(case := add_case(100))
    for correction, expected in [("light", "light"), ("", None), ("light", "light")]:
        review.review_case(case, correction, clinician)
        (item,) = synchronize()
        assert item.label == expected

    change = labels.LabelChange(item.id, "dark")
    labels.set_labels(researcher, open_dataset, [change], overwrite=True)
    review.review_case(case, "", clinician)
    assert [item.label for item in synchronize()] == ["dark"]


def test_withdrawing_a_case_erases_its_pixels_from_the_dataset(
    open_dataset, add_case, contribute, synchronize, clinician
):
    contribute(case := add_case(100, "light"), add_case(101))
    (digest,) = (item.digest for item in synchronize() if item.label == "light")
    contributing.withdraw_contributions(clinician, case.contributions.all())

    assert [item.label for item in synchronize()] == ["dark"]
    assert digest not in open_dataset.store
    assert Contribution.objects.count() == 1


@pytest.mark.parametrize("is_expiry", [True, False])
def test_a_deleted_case_keeps_its_copy_until_its_reference_is_withdrawn(
    add_case, contribute, synchronize, clinician, other_researcher, client_for, is_expiry
):
    contribute(add_case(100, reference="S-1"), add_case(101, "light", reference="S-2"))
    deletion.delete_cases(Case.objects.all(), is_expiry=is_expiry)
    client_for(other_researcher).post(reverse("contributions:list"), {"reference": "S-1"})
    assert len(synchronize()) == 2

    client_for(clinician).post(reverse("contributions:list"), {"reference": "S-1"})
    assert [item.label for item in synchronize()] == ["light"]


def test_a_case_that_is_deleted_before_the_job_runs_is_never_copied(
    open_dataset, add_case, clinician, synchronize
):
    case = add_case(100)
    contributing.contribute_cases(clinician, Case.objects.all(), open_dataset)
    deletion.delete_case(case, clinician)
    assert synchronize() == []
    assert synchronize() == []
    assert not Contribution.objects.filter(is_pending=True).exists()


def test_an_erased_image_does_not_return_with_a_later_review(
    open_dataset, add_case, contribute, synchronize, clinician, researcher
):
    contribute(case := add_case(100, reference="S-1"))
    (item,) = synchronize()
    selection = PatientSelection(identifiers=[item.group], files=[item.source], copies=[])
    request_patient_erasure(researcher, open_dataset, selection)
    review.review_case(case, "light", clinician)
    assert synchronize() == []
    assert not Contribution.objects.exists()


def test_the_owner_can_undo_a_contribution(
    open_dataset, add_case, contribute, researcher, read_contributed_items
):
    contribute(add_case(100))
    open_dataset.refresh_from_db()
    editing.undo_edit(researcher, open_dataset, open_dataset.revision.read_history().edits[-1].id)
    assert read_contributed_items(open_dataset) == []


@pytest.mark.usefixtures("client")
def test_a_dataset_is_deleted_with_the_last_case_that_it_was_made_from(
    add_case, researcher, run_jobs
):
    case = add_case(100)
    contributing.create_dataset_from_cases(researcher, Case.objects.all(), "Second lab")
    run_jobs()
    contributing.withdraw_contributions(researcher, case.contributions.all())
    assert not Dataset.objects.exists()


def test_the_upgrade_matches_a_copy_that_was_stored_without_reference_hashes(
    add_case, contribute, synchronize, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr("webapp.contributions.work.hash_patient_id", lambda reference, key: set())
        contribute(add_case(100, reference="p0-3"))
    assert [item.group for item in synchronize()] != ["p0-3"]

    migration = import_module("webapp.contributions.migrations.0002_match_references")
    migration.mark_contributions_pending(apps, None)
    assert [(item.group, item.label) for item in synchronize()] == [("p0-3", "dark")]
