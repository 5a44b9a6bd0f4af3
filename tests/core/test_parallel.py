import threading
from contextlib import closing
from itertools import count, islice

import pytest

from classifier_core.parallel import batch_by_size, iterate_in_threads


@pytest.fixture(autouse=True)
def use_three_threads(monkeypatch):
    monkeypatch.setenv("PATCHLENS_THREADS", "3")


def test_items_run_concurrently_and_results_keep_their_order():
    barrier = threading.Barrier(3, timeout=30)

    def square_number(number):
        barrier.wait()
        return number**2

    assert list(iterate_in_threads(square_number, range(6), 8)) == [0, 1, 4, 9, 16, 25]


@pytest.mark.parametrize("max_workers", [1, 2])
def test_items_are_read_at_most_one_per_thread_ahead(max_workers):
    items = count()
    with closing(iterate_in_threads(str, items, max_workers)) as results:
        assert list(islice(results, 4)) == ["0", "1", "2", "3"]
    assert next(items) <= 4 + max_workers


def test_an_error_in_a_thread_reaches_the_caller():
    with pytest.raises(ValueError, match="three"):
        list(iterate_in_threads(int, ["1", "2", "three", "4"], 2))


def test_a_batch_ends_at_its_count_or_its_size():
    batches = batch_by_size([1, 1, 1, 1, 9, 20, 2], abs, max_count=3, max_size=10)
    assert list(batches) == [[1, 1, 1], [1, 9], [20], [2]]
