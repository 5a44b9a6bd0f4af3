"""Pending single cases share one call of their model, and fail only on their own."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from classifier_core.errors import PatchlensError
from classifier_core.inference import Model
from tests.web.clinic import build_upload
from webapp.jobs import batching, dispatch, lifecycle, steps
from webapp.jobs.kinds import get_job_kinds
from webapp.jobs.models import Step
from webapp.predictions.models import Case
from webapp.predictions.services import case_images, cases, inference
from webapp.registry.services.loading import load_version


@pytest.fixture
def paths(example_directory):
    """Four different images, spread over the classes."""
    paths = sorted(example_directory.rglob("*.png"))
    return paths[:: len(paths) // 4][:4]


@pytest.fixture
def submit_cases(approved, clinician, paths):
    def submit_all(version=approved, **options):
        return [cases.submit_case(clinician, version, build_upload(p), **options) for p in paths]

    return submit_all


@pytest.fixture
def call_sizes(monkeypatch):
    sizes, original_method = [], Model.answer

    def record_call(model, images):
        sizes.append(len(images))
        return original_method(model, images)

    monkeypatch.setattr(Model, "answer", record_call)
    return sizes


def claim_next_batch(worker):
    first_step = dispatch.filter_ready_steps("predict").first()
    return batching.claim_batch(batching.select_steps(first_step, get_job_kinds()["case"]), worker)


def list_statuses():
    return [case.status for case in Case.objects.order_by("pk")]


def test_each_case_of_a_shared_call_gets_the_librarys_prediction(
    submit_cases, approved, paths, run_jobs, call_sizes
):
    submit_cases()
    assert (run_jobs(), call_sizes) == (1, [4])
    for case, path in zip(Case.objects.order_by("pk"), paths, strict=True):
        (expected,) = load_version(approved).answer_files([path])
        assert (case.status, case.outcome) == ("done", expected.outcome)
        assert case.probabilities == pytest.approx(expected.probabilities, abs=1e-6)


def test_cases_of_different_models_never_share_a_call(submit_cases, draft, run_jobs, call_sizes):
    submit_cases()
    submit_cases(draft)
    submit_cases()
    assert (run_jobs(), call_sizes) == (2, [8, 4])


def test_a_case_costs_the_worker_one_query(submit_cases, run_jobs):
    def count_queries(repeat_count):
        for _ in range(repeat_count):
            submit_cases()
        with CaptureQueriesContext(connection) as queries:
            run_jobs()
        return len(queries)

    assert count_queries(3) - count_queries(1) == 8


def test_an_image_that_the_model_rejects_fails_no_other_case(submit_cases, run_jobs, monkeypatch):
    image, original_method = case_images.load_image(submit_cases()[2]), Model.answer

    def reject_image(model, images):
        if image.digest in [each.digest for each in images]:
            raise PatchlensError("Rejected.")
        return original_method(model, images)

    monkeypatch.setattr(Model, "answer", reject_image)
    run_jobs()
    assert list_statuses() == ["done", "done", "failed", "done"]


def test_a_missing_image_fails_no_other_case(submit_cases, run_jobs):
    submit_cases()[1].pixels_path.unlink()
    run_jobs()
    assert list_statuses() == ["done", "failed", "done", "done"]


def test_an_image_that_kills_its_worker_fails_no_other_case(submit_cases, run_jobs):
    fatal_job_id = submit_cases()[0].job_id
    for _ in range(steps.MAX_CRASHES):
        claimed = claim_next_batch("worker")
        assert claimed[0].job_id == fatal_job_id
        steps.requeue_steps(claimed, crashed=True)
    run_jobs()
    assert list_statuses() == ["failed", "done", "done", "done"]


def test_two_workers_claim_disjoint_cases(submit_cases, monkeypatch):
    submitted = submit_cases()
    pixel_count = sum(case.width * case.height for case in submitted[:3])
    monkeypatch.setattr(inference, "MAX_BATCH_PIXELS", pixel_count)
    candidates = list(Step.objects.all())
    claims = [claim_next_batch("first"), batching.claim_batch(candidates, "second")]
    job_ids = [case.job_id for case in submitted]
    assert [[step.job_id for step in claim] for claim in claims] == [job_ids[:3], job_ids[3:]]


def test_a_field_is_claimed_alone(submit_cases):
    submit_cases(as_field=True)
    submit_cases()
    assert [len(claim_next_batch("worker")) for _ in range(5)] == [1, 1, 1, 1, 4]


def test_a_case_cancelled_during_the_call_keeps_no_result(submit_cases, run_jobs, monkeypatch):
    cancelled, original_method = submit_cases()[2], Model.answer

    def cancel_case(model, images):
        lifecycle.cancel_job(cancelled.job)
        return original_method(model, images)

    monkeypatch.setattr(Model, "answer", cancel_case)
    run_jobs()
    assert list_statuses() == ["done", "done", "cancelled", "done"]
