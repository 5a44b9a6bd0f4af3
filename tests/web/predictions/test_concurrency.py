"""Concurrent requests. SQLite serialises all writers, so these need PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from django.db import connection

from tests.web.clinic import build_upload, list_files
from webapp.api.models import Token
from webapp.api.services import issue_token
from webapp.predictions.models import Case
from webapp.predictions.services import case_images, cases

pytestmark = [
    pytest.mark.skipif(connection.vendor != "postgresql", reason="Needs TEST_DATABASE_URL"),
    pytest.mark.django_db(transaction=True),
]
REQUEST_COUNT = 4


def test_concurrent_retries_insert_one_case(approved, clinician, cell, monkeypatch, data_dir):
    issue_token(clinician, "test")
    token, barrier = Token.objects.get(), Barrier(REQUEST_COUNT)
    decode_image = case_images.decode_image
    statements = []

    def read_after_all_lookups(data):
        barrier.wait(timeout=60)
        return decode_image(data)

    def record_statement(execute, sql, *arguments):
        statements.append(sql)
        return execute(sql, *arguments)

    def submit_case(_):
        try:
            with connection.execute_wrapper(record_statement):
                options = {"token_id": token.pk, "idempotency_key": "key"}
                return cases.submit_case(clinician, approved, build_upload(cell), **options).pk
        finally:
            connection.close()

    monkeypatch.setattr(case_images, "decode_image", read_after_all_lookups)
    with ThreadPoolExecutor(REQUEST_COUNT) as pool:
        case_ids = set(pool.map(submit_case, range(REQUEST_COUNT)))
    case = Case.objects.get()
    assert case_ids == {case.pk}
    assert sum('INSERT INTO "predictions_case"' in sql for sql in statements) == 1
    assert list_files(data_dir / "cases") == [case.pixels_path]
