import struct

import numpy as np
import pytest

from classifier_core.datasets import Picture, PixelStore
from classifier_core.datasets.pixels.packs import verify_pack
from classifier_core.datasets.pixels.store import PackWriter
from classifier_core.errors import DatasetError


def write_pack(store, images, retained):
    with PackWriter(store) as pack:
        for image in images:
            pack.add_image(image)
        pack.commit({image.digest for image in retained})


def test_images_that_are_not_retained_leave_no_trace(factory):
    images = [Picture(factory.generate_noise(side, side)) for side in (30, 8, 50, 20, 9)]
    store = PixelStore(factory.allocate_path())
    write_pack(store, images, images[1::2])
    assert [image.digest in store for image in images] == [False, True, False, True, False]
    assert all((store.load_image(each.digest).pixels == each.pixels).all() for each in images[1::2])
    (pack,) = store.directory.iterdir()
    assert not any(each.to_bytes()[-40:] in pack.read_bytes() for each in images[::2])


def test_a_store_in_use_finds_later_images_and_tolerates_a_damaged_pack(factory):
    first, second, third = (Picture(factory.generate_noise()) for _ in range(3))
    store = PixelStore(factory.allocate_path())
    write_pack(store, [first], [first])
    store.load_image(first.digest)
    write_pack(PixelStore(store.directory), [second], [second])
    (store.directory / "cut.pack").write_bytes(b"not an index")
    assert store.load_image(second.digest).digest == second.digest
    with pytest.raises(DatasetError, match="missing"):
        store.load_image(third.digest)


@pytest.mark.parametrize("shape", [(1, 1), (7, 5, 3), (3, 500), (400, 300, 3)])
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_pixels_round_trip_exactly(factory, shape, dtype):
    pixels = factory.generator.uniform(0, 255 if dtype == "u1" else 65535, shape).astype(dtype)
    restored = Picture.from_bytes(Picture.from_array(pixels).to_bytes()).pixels
    assert restored.dtype == pixels.dtype
    assert (restored == pixels).all()


def write_format_1_pack(store, images):
    """Write a pack as the first release did: images, sorted index, row count."""
    body, rows = b"", []
    for image in images:
        data = image.to_bytes()
        rows.append(struct.pack("<32sQQ", image.digest.encode(), len(body), len(data)))
        body += data
    store.directory.mkdir(parents=True)
    trailer = struct.pack("<Q", len(rows))
    (store.directory / "1.pack").write_bytes(body + b"".join(sorted(rows)) + trailer)


@pytest.mark.parametrize("format_version", [1, 2])
def test_corruption_anywhere_in_a_pack_is_reported_with_its_file_name(factory, format_version):
    images = [Picture(factory.generate_noise(8, 8)) for _ in range(3)]
    store = PixelStore(factory.allocate_path())
    if format_version == 1:
        write_format_1_pack(store, images)
    else:
        write_pack(store, images, images)
    (path,) = store.list_packs()
    verify_pack(path)
    assert all(np.array_equal(store.load_image(each.digest).pixels, each.pixels) for each in images)

    data = path.read_bytes()
    variants = [data[:i] + bytes([data[i] ^ 1]) + data[i + 1 :] for i in range(len(data))]
    variants += [data[:size] for size in range(0, len(data), 7)] + [bytes(len(data))]
    for corrupt in variants:
        path.write_bytes(corrupt)
        with pytest.raises(DatasetError, match=path.name):
            verify_pack(path)
        with pytest.raises(DatasetError, match=path.name):
            list(map(PixelStore(store.directory).load_image, (each.digest for each in images)))


def test_an_open_store_reads_a_pack_that_was_replaced(factory):
    first, second = (Picture(factory.generate_noise()) for _ in range(2))
    store = PixelStore(factory.allocate_path())
    write_pack(store, [first, second], [first, second])
    store.load_image(second.digest)
    with PackWriter(store, store.list_packs()[0]) as pack:
        pack.add_image(second)
        pack.commit({second.digest})
    assert np.array_equal(store.load_image(second.digest).pixels, second.pixels)


def test_a_pack_without_commit_leaves_no_file(factory):
    store = PixelStore(factory.allocate_path())
    with pytest.raises(RuntimeError, match="without commit"), PackWriter(store) as pack:
        pack.add_image(Picture(factory.generate_noise()))
    assert not list(store.directory.iterdir())
