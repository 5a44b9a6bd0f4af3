import os
import re

import numpy as np
import pytest

from tests.web.clinic import encode_image
from webapp.watcher.client import RequestRefusedError, SiteUnavailableError
from webapp.watcher.command import REFERENCE_PATTERNS
from webapp.watcher.journal import Journal
from webapp.watcher.watching import DirectoryWatcher

IMAGE = encode_image(np.random.default_rng(0).integers(0, 255, (32, 32), np.uint8))


class Harness:
    """A watcher with a simulated clock, whose requests are recorded."""

    def __init__(self, directory):
        self.directory, self.state_path = directory / "images", directory / "state.sqlite3"
        self.time, self.error, self.watcher = 0, None, None
        self.submissions, self.keys, self.completions = [], [], []
        self.restart_watcher()

    def restart_watcher(self):
        if self.watcher:
            self.watcher.journal.close()
        pattern = re.compile(REFERENCE_PATTERNS["directory"])
        arguments = (self.directory, self, Journal(self.state_path), pattern, 3, 60)
        self.watcher = DirectoryWatcher(*arguments, print, lambda: self.time)

    def submit_image(self, name, content, reference, idempotency_key):
        self.keys.append(idempotency_key)
        if self.error:
            raise self.error
        self.submissions.append((reference, name, content))

    def complete_specimen(self, reference):
        self.completions.append(reference)
        return []

    def write_file(self, name, content=IMAGE):
        (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (self.directory / name).write_bytes(content)

    def advance_time(self, seconds):
        for _ in range(seconds):
            self.time += 1
            self.watcher.poll_directory()


@pytest.fixture
def harness(tmp_path):
    harness = Harness(tmp_path)
    yield harness
    harness.watcher.journal.close()


def test_a_file_is_sent_only_once_it_is_whole(harness):
    for name in ("S-1/a.png.part", "S-1/.b.png", "S-1/notes.txt"):
        harness.write_file(name)
    harness.write_file("S-1/a.png", IMAGE[:200])
    harness.advance_time(30)
    assert harness.submissions == []
    harness.write_file("S-1/a.png")
    harness.advance_time(5)
    assert harness.submissions == [("S-1", "a.png", IMAGE)]


def test_a_file_that_stays_damaged_is_sent_before_its_specimen_is_complete(harness):
    harness.write_file("S-1/a.png")
    harness.write_file("S-1/b.png", b"")
    harness.advance_time(70)
    assert (len(harness.submissions), harness.completions) == (2, [])


def test_a_specimen_is_completed_once_also_across_a_restart(harness):
    for name in ("S-1/a.png", "S-1/b.png"):
        harness.write_file(name)
        harness.advance_time(50)
    harness.restart_watcher()
    os.utime(harness.directory / "S-1/a.png", (1, 1))
    assert harness.completions == []
    harness.advance_time(200)
    assert (len(harness.keys), harness.completions) == (2, ["S-1"])


def test_a_request_whose_reply_was_lost_is_repeated_with_its_key(harness):
    harness.write_file("S-1/a.png")
    harness.error = SiteUnavailableError("down")
    with pytest.raises(SiteUnavailableError):
        harness.advance_time(5)
    harness.error = None
    harness.restart_watcher()
    harness.advance_time(5)
    assert harness.keys == [harness.keys[0]] * 2


def test_a_refused_file_keeps_its_specimen_open(harness, capsys):
    harness.write_file("S-1/a.png")
    harness.error = RequestRefusedError("HTTP 413")
    harness.advance_time(200)
    assert harness.completions == []
    assert capsys.readouterr().err.count("HTTP 413") == 1


@pytest.mark.parametrize(
    ("source", "path", "expected"),
    [
        ("directory", "2027-01-08/S 1/a.png", "2027-01-08/S 1"),
        ("directory", "a.png", None),
        ("name", "day_1/S_17_003.png", "S_17"),
        ("none", "S-1/a.png", ""),
    ],
)
def test_the_reference_comes_from_the_path(source, path, expected):
    assert re.search(REFERENCE_PATTERNS[source], path)[1] == expected


def test_an_image_without_an_extension_is_recognised_by_its_header(harness):
    for name in ("IM0001", "1.2.840.7", "IM0002.tmp", "DICOMDIR"):
        harness.write_file(f"S-1/{name}")
    harness.write_file("S-1/LOG", b"Scan finished")
    harness.advance_time(70)
    assert [name for _, name, _ in harness.submissions] == ["1.2.840.7", "IM0001"]
    assert harness.completions == ["S-1"]
