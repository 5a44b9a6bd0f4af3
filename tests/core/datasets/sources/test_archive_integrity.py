"""A corrupt or truncated archive never yields wrong or missing files silently."""

import io
import tarfile
import zipfile

import numpy as np
import pytest

from classifier_core.datasets import walk_source
from classifier_core.errors import DatasetError

FILES = {f"a/{index}.png": np.random.default_rng(index).bytes(120) for index in range(3)}


def build_archive(kind):
    buffer = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in FILES.items():
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    else:
        with tarfile.open(fileobj=buffer, mode=f"w:{kind}") as archive:
            for name, data in FILES.items():
                info = tarfile.TarInfo(name)
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def iterate_bit_flips(data, first_offset=8):
    """Flip one bit of each byte after the magic number."""
    for offset in range(first_offset, len(data)):
        yield data[:offset] + bytes([data[offset] ^ 1 << offset % 8]) + data[offset + 1 :]


@pytest.mark.parametrize("kind", ["gz", "bz2", "xz"])
def test_a_flipped_bit_is_refused_before_the_first_file(tmp_path, kind):
    path, refused_count = tmp_path / "archive", 0
    data = build_archive(kind)
    for corrupt in iterate_bit_flips(data):
        path.write_bytes(corrupt)
        entries = walk_source(path)
        try:
            first = next(entries)
        except DatasetError:
            refused_count += 1
        else:
            # The bit was padding or a header field without meaning.
            assert {entry.name: entry.data for entry in (first, *entries)} == FILES
    assert refused_count > 0.9 * len(data)


def test_a_flipped_bit_in_a_zip_never_changes_or_hides_a_file(tmp_path):
    path = tmp_path / "archive"
    for corrupt in iterate_bit_flips(build_archive("zip")):
        path.write_bytes(corrupt)
        try:
            entries = list(walk_source(path))
        except DatasetError:
            continue
        assert len(entries) == len(FILES)
        assert all(e.rejected or e.ignored or e.data == FILES[e.name] for e in entries)


@pytest.mark.parametrize("kind", ["", "gz", "bz2", "xz", "zip"])
def test_a_truncated_archive_is_refused_before_the_first_file(tmp_path, kind):
    path, data = tmp_path / "archive", build_archive(kind)
    # A plain tar ends in padding, whose loss is harmless.
    end = len(data) if kind else 1024 * len(FILES) + 512
    for size in [*range(300, end, 37), end - 1, *([] if kind else [1024, 2048])]:
        path.write_bytes(data[:size])
        with pytest.raises(DatasetError, match="damaged or cut short"):
            next(walk_source(path))


def test_a_corrupt_header_in_a_plain_tar_is_refused(tmp_path):
    data = bytearray(build_archive(""))
    data[2048 + 3] ^= 1
    (tmp_path / "archive").write_bytes(data)
    with pytest.raises(DatasetError, match="damaged"):
        next(walk_source(tmp_path / "archive"))


def test_a_corrupt_table_in_a_zip_refuses_the_import(factory):
    path = factory.write_zip(
        factory.encode_two_classes() | {"labels.csv": "file,label\na/1.png,benign"}
    )
    path.write_bytes(path.read_bytes().replace(b"benign", b"cenign"))
    with pytest.raises(DatasetError, match=r"labels\.csv” is damaged"):
        factory.read_dataset(path)


@pytest.mark.parametrize("name", ["upload", "images.zip"])
def test_a_zip_with_a_damaged_header_names_the_damage(factory, name):
    data = factory.write_zip(factory.encode_two_classes()).read_bytes()
    dataset = factory.read_dataset(factory.write_tree({name: bytes(40) + data[40:]}) / name)
    assert len(dataset.items) == 11
    assert "damaged inside the archive" in dataset.rejected[0].reason
    for damaged in (bytes(40) + data[40:-30], bytes(len(data))):
        with pytest.raises(DatasetError, match="archive is damaged"):
            factory.read_dataset(factory.write_tree({"x.zip": damaged}) / "x.zip")
