import io
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

from classifier_core import memory_budget
from classifier_core.images.decoding import decode_image
from classifier_core.images.picture import Picture
from classifier_core.parallel import map_in_threads

TIMEOUT_SECONDS = 60
LARGE_BYTES = 100 * 100 * 3


class ObservedSemaphore(threading.Semaphore):
    def __init__(self):
        super().__init__(1)
        self.has_waiter = threading.Event()

    def acquire(self, blocking=True):
        if super().acquire(blocking=False):
            return True
        if blocking:
            self.has_waiter.set()
        return blocking and super().acquire(timeout=TIMEOUT_SECONDS)


@pytest.fixture(autouse=True)
def large_slots(monkeypatch):
    """Scale the budget down: one slot for images of 100 x 100 pixels, and one for smaller ones."""
    size_classes = (
        memory_budget.SizeClass(LARGE_BYTES - 1, ObservedSemaphore()),
        memory_budget.SizeClass(float("inf"), ObservedSemaphore()),
    )
    monkeypatch.setattr(memory_budget, "UNLIMITED_BYTES", 0)
    monkeypatch.setattr(memory_budget, "SIZE_CLASSES", size_classes)
    return size_classes[-1].slots


@contextmanager
def hold_large_slot():
    with memory_budget.open_scope():
        memory_budget.reserve_memory(LARGE_BYTES)
        yield


def encode_image(side, file_type="PNG"):
    buffer = io.BytesIO()
    Image.new("RGB", (side, side), (9, 90, 200)).save(buffer, file_type)
    return buffer.getvalue()


@memory_budget.open_scope()
def decode_in_scope(data):
    return decode_image(data).frames[0].width


@pytest.mark.parametrize("file_type", ["PNG", "JPEG", "TIFF"])
def test_a_large_image_waits_for_its_slot_and_a_small_one_does_not(large_slots, file_type):
    with ThreadPoolExecutor(2) as pool:
        with hold_large_slot():
            large = pool.submit(decode_in_scope, encode_image(100, file_type))
            assert large_slots.has_waiter.wait(TIMEOUT_SECONDS)
            assert pool.submit(decode_in_scope, encode_image(99, file_type)).result() == 99
            assert not large.done()
        assert large.result() == 100


def test_stored_images_that_a_thread_pool_loads_use_the_callers_slot(large_slots, monkeypatch):
    monkeypatch.setenv("PATCHLENS_THREADS", "2")
    data = Picture.from_array(np.zeros((100, 100), np.uint8)).to_bytes()
    with memory_budget.open_scope():
        assert len(map_in_threads(Picture.from_bytes, [data] * 4)) == 4
        assert not large_slots.acquire(blocking=False)
    assert large_slots.acquire(blocking=False)


def test_a_waiting_thread_holds_neither_its_file_nor_a_smaller_slot(large_slots):
    file_references = []

    @memory_budget.open_scope()
    @memory_budget.restart_when_available
    def read_and_decode():
        memory_budget.reserve_memory(10)
        file = io.BytesIO(encode_image(100))
        file_references.append(weakref.ref(file))
        return decode_image(file.read()).frames[0].width

    with ThreadPoolExecutor(2) as pool:
        with hold_large_slot():
            large = pool.submit(read_and_decode)
            assert large_slots.has_waiter.wait(TIMEOUT_SECONDS)
            assert [reference() for reference in file_references] == [None]
            assert pool.submit(decode_in_scope, encode_image(9)).result() == 9
        assert large.result() == 100


def test_a_nested_scope_shares_the_slot_and_an_exception_releases_it(large_slots):
    with pytest.raises(ZeroDivisionError), hold_large_slot():
        decode_in_scope(encode_image(100)) / 0
    assert not large_slots.has_waiter.is_set()
    assert large_slots.acquire(blocking=False)
