import random
import re
import sqlite3
from contextlib import closing

from webapp.datasets.models import Dataset
from webapp.jobs import scrubbing
from webapp.jobs.models import Job, Status
from webapp.jobs.work import erase_deleted_data


def find_name_numbers(directory):
    content = b"".join(path.read_bytes() for path in directory.glob("rows.sqlite3*"))
    return {int(number) for number in re.findall(rb"NAME(\d{5})", content)}


def test_no_deleted_row_survives_in_the_log_or_in_a_rebalanced_page(tmp_path):
    generator, path = random.Random(0), tmp_path / "rows.sqlite3"
    with closing(sqlite3.connect(path)) as database:
        database.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA secure_delete=ON;"
            "CREATE TABLE cases (id INTEGER PRIMARY KEY, name, result);"
            "CREATE INDEX names ON cases (name)"
        )
        for key in range(3000):
            name = f"{generator.random():.4f}NAME{key:05}"
            database.execute("INSERT INTO cases VALUES (?, ?, '')", (key, name))
            result = "x" * generator.randrange(600)
            database.execute("UPDATE cases SET result = ? WHERE id = ?", (result, key - key % 3))
        database.commit()
        deleted_keys = generator.sample(range(3000), 1500)
        database.executemany("DELETE FROM cases WHERE id = ?", zip(deleted_keys))
        database.commit()
        scrubbing.request_scrub(path)
        scrubbing.Scrubber().scrub_database(path)
        assert find_name_numbers(tmp_path) == set(range(3000)) - set(deleted_keys)


def test_the_error_of_a_job_is_erased_with_its_row(researcher):
    datasets = [
        Dataset.objects.create(
            owner=researcher,
            job=Job.objects.create(kind="import", status=Status.FAILED, error=f"{name} is empty"),
        )
        for name in ("kept.png", "deleted.png")
    ]
    datasets[1].delete()
    erase_deleted_data()
    assert set(Job.objects.values_list("error", flat=True)) == {"kept.png is empty", ""}
