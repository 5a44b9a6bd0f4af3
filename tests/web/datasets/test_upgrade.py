"""The migrations of dataset rows."""

import json

from tests.web.upgrading import use_earlier_schema
from webapp.datasets.models import Dataset


def test_whole_fields_are_no_longer_counted_as_patients(transactional_db, researcher):
    overviews = [
        json.dumps({"reading": {"group_from": "none"}}),
        json.dumps({"import_report": {"group_from": "none"}}),
        json.dumps({"reading": {"group_from": "column:patient"}}),
        "corrupt",
    ]
    with use_earlier_schema("datasets", "0001_initial") as apps:
        for text in overviews:
            row = apps.get_model("datasets", "Dataset").objects.create(
                owner_id=researcher.pk, revision_key="a", group_count=7
            )
            directory = Dataset(pk=row.pk, revision_key="a").revision.directory
            directory.mkdir(parents=True)
            (directory / "overview.json").write_text(text, encoding="utf-8")
    assert [dataset.group_count for dataset in Dataset.objects.order_by("pk")] == [0, 0, 7, 7]
