import io
import struct
import tarfile
import zipfile
import zlib

import inflate64
import pytest

from classifier_core import limits
from classifier_core.datasets import PixelStore, read_dataset, walk_source
from classifier_core.errors import DatasetError


def write_tar(factory, files, mode="w", links=()):
    path = factory.allocate_path()
    with tarfile.open(path, mode) as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
        for name, kind, target in links:
            info = tarfile.TarInfo(name)
            info.type, info.linkname = kind, target
            archive.addfile(info)
    return path


def write_raw_zip(factory, members):
    """A zip of (name bytes, flags, method, packed bytes, data), which zipfile will not write."""
    body = directory = b""
    for name, flags, method, packed, data in members:
        sizes = zlib.crc32(data), len(packed), len(data), len(name)
        common = struct.pack("<5H3I2H", 21, flags, method, 0, 33, *sizes, 0)
        directory += b"PK\1\2\x15\0" + common + struct.pack("<3H2I", 0, 0, 0, 0, len(body)) + name
        body += b"PK\3\4" + common + name + packed
    end = struct.pack("<4H2IH", 0, 0, len(members), len(members), len(directory), len(body), 0)
    path = factory.allocate_path(".zip")
    path.write_bytes(body + directory + b"PK\5\6" + end)
    return path


def list_stored_files(factory):
    return [path for path in (factory.directory / "pixels").rglob("*") if path.is_file()]


def test_directory_zip_and_tar_give_the_same_dataset_in_any_order(factory):
    files = factory.encode_two_classes()
    backwards = dict(reversed(files.items()))
    sources = [
        factory.write_tree(files),
        factory.write_zip(backwards),
        write_tar(factory, files),
        write_tar(factory, files, "w:gz"),
    ]
    first, *others = (factory.read_dataset(source).items for source in sources)
    assert len(first) == 12
    assert all(items == first for items in others)


def test_system_files_are_ignored_and_counted(factory):
    shadow = b"\0\5\x16\7"
    litter = {"__MACOSX/a/._1.png": shadow, "a/._2.png": shadow}
    litter |= {"a/.DS_Store": b"x", "b/Thumbs.db": b"x"}
    dataset = factory.read_dataset(factory.encode_two_classes() | litter)
    assert dataset.class_counts == {"a": 6, "b": 6}
    assert set(dataset.build_summary()["ignored"]) == litter.keys()
    assert "4 system files ignored." in dataset.import_report.statements


def test_images_are_recognised_by_content_and_every_file_is_accounted_for(factory):
    files = {
        "a/1.JPG": factory.encode_image(kind="JPEG"),
        "a/2.Jpeg": factory.encode_image(kind="JPEG"),
        "b/3.TIF": factory.encode_image(kind="TIFF"),
        "b/4.jpg": factory.encode_image(),
        "b/5": factory.encode_image(),
        "b/6.png": b"<html>",
        "notes.txt": "Taken in May.",
        "labels.csv": "file,patient\n1.JPG,x\n",
        "budget.csv": "item,price\nslides,3\n",
    }
    summary = factory.read_dataset(files).build_summary()
    assert summary["classes"] == {"a": 2, "b": 3}
    assert (summary["files"], summary["imported"]) == (9, 6)
    assert summary["ignored"] == ["notes.txt", "budget.csv"]
    assert [each["file"] for each in summary["rejected"]] == ["b/6.png"]


@pytest.mark.parametrize(
    ("names", "encoding", "is_known"),
    [
        (["红细胞", "白细胞"], "utf-8", True),
        (["Lökosit", "Işık"], "utf-8", True),
        (["红细胞", "白细胞"], "gbk", False),
        (["Lökosit", "Işık"], "cp857", False),
    ],
)
def test_names_in_a_zip_need_no_utf8_flag(factory, find_issue, names, encoding, is_known):
    files = factory.encode_images(*(f"{name}/{n}.png" for name in names for n in range(6)))
    members = [(name.encode(encoding), 0, 0, data, data) for name, data in files.items()]
    dataset = factory.read_dataset(write_raw_zip(factory, members))
    assert list(dataset.class_counts.values()) == [6, 6]
    assert set(dataset.classes) == set(names) or encoding == "cp857"
    assert bool(find_issue(dataset, "encoding-guessed")) != is_known


def test_decomposed_accents_and_backslashes_are_normalised(factory):
    dataset = factory.read_dataset(
        factory.encode_images("be\u0301nin\\1.png", "b\xe9nin/2.png", "malin/1.png")
    )
    assert dataset.class_counts == {"b\xe9nin": 2, "malin": 1}


def test_deflate64_is_decoded_and_damage_in_it_is_named(factory):
    def compress_deflate64(data):
        deflater = inflate64.Deflater()
        return deflater.deflate(data) + deflater.flush()

    members = [
        (name.encode(), 0, 9, compress_deflate64(data), data)
        for name, data in factory.encode_two_classes().items()
    ]
    members.append(
        (
            b"a/bad.png",
            0,
            9,
            compress_deflate64(factory.encode_image())[:-40],
            factory.encode_image(),
        )
    )
    dataset = factory.read_dataset(write_raw_zip(factory, members))
    assert dataset.class_counts == {"a": 6, "b": 6}
    assert [skipped.file for skipped in dataset.rejected] == ["a/bad.png"]


@pytest.mark.parametrize(("flags", "method", "cause"), [(1, 0, "password"), (0, 98, "method")])
def test_a_zip_that_cannot_be_unpacked_is_refused_whole(factory, flags, method, cause):
    with pytest.raises(DatasetError, match=cause):
        factory.read_dataset(write_raw_zip(factory, [(b"a/1.png", flags, method, b"x", b"x")]))


def test_archives_dropped_together_with_a_table_are_opened(factory):
    files = {
        f"{c}.zip": factory.write_zip(
            factory.encode_images(f"{c}/1.png", f"{c}/2.png")
        ).read_bytes()
        for c in "ab"
    }
    files["labels.csv"] = b"file,patient\na/1.png,p\na/2.png,p\nb/1.png,q\nb/2.png,r\n"
    summary = factory.read_dataset(write_tar(factory, files)).build_summary()
    assert (summary["classes"], summary["groups"]) == ({"a": 2, "b": 2}, 3)


@pytest.mark.parametrize("name", ["../x.png", "/x.png", "a/../../x.png", "C:\\x.png", "..\\x.png"])
def test_a_path_that_leaves_the_archive_is_refused_and_nothing_remains(factory, name):
    files = factory.encode_images(*(f"a/{n}.png" for n in range(260)), name)
    for source in (factory.write_zip(files), write_tar(factory, files)):
        with pytest.raises(DatasetError, match="out of the archive"):
            factory.read_dataset(source)
    assert list_stored_files(factory) == []


def test_links_that_leave_are_refused_and_hard_links_inside_are_files(factory):
    files = factory.encode_two_classes()
    for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE):
        with pytest.raises(DatasetError, match="points out"):
            factory.read_dataset(
                write_tar(factory, files, links=[("a/x.png", kind, "../../elsewhere.png")])
            )
    link = zipfile.ZipInfo("a/x.png")
    link.external_attr = 0o120777 << 16
    with pytest.raises(DatasetError, match="points out"):
        factory.read_dataset(factory.write_zip({link: "/elsewhere.png"}))
    dataset = factory.read_dataset(
        write_tar(factory, files, links=[("a/7.png", tarfile.LNKTYPE, "a/1.png")])
    )
    assert dataset.build_summary()["copies"] == [["a/1.png", "a/7.png"]]


def test_a_loop_of_directory_links_ends(factory):
    root = factory.write_tree(factory.encode_two_classes())
    (root / "a" / "again").symlink_to(root, target_is_directory=True)
    assert sum(bool(entry.data) for entry in walk_source(root)) == 12


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MAX_FILES", 5, "5 files"),
        ("MAX_TOTAL_BYTES", 1000, "GB"),
        ("EXPANSION_ALLOWANCE", 1000, "200 times"),
    ],
)
def test_a_zip_past_a_limit_is_refused_before_its_first_file(
    factory, monkeypatch, limit, value, message
):
    monkeypatch.setattr(limits, limit, value)
    source = factory.write_zip(
        factory.encode_two_classes() | {"zeros": bytes(8_000_000)}, zipfile.ZIP_DEFLATED
    )
    with pytest.raises(DatasetError, match=message):
        next(walk_source(source))


def test_many_huge_blank_images_are_refused(factory, monkeypatch):
    monkeypatch.setattr(limits, "PIXEL_ALLOWANCE", 1000)
    with pytest.raises(DatasetError, match="pixels for each byte"):
        factory.read_dataset(
            {"1.png": factory.encode_image(factory.generate_noise(1000, 1000) > 255)}
        )


def test_an_archive_that_is_truncated_is_refused(factory):
    files = factory.encode_two_classes()
    for path, length in (
        (factory.write_zip(files), 9000),
        (write_tar(factory, files), 4096),
        (write_tar(factory, files), 5000),
    ):
        path.write_bytes(path.read_bytes()[:length])
        with pytest.raises(DatasetError, match="cut short"):
            factory.read_dataset(path)


def test_a_source_without_images_says_so(factory):
    with pytest.raises(DatasetError, match="No images were found"):
        factory.read_dataset({"readme.txt": "Nothing yet."})
    with pytest.raises(DatasetError, match="does not exist"):
        factory.read_dataset(factory.allocate_path())


def test_cancelling_discards_only_the_new_pixels(factory):
    files = factory.encode_two_classes()
    factory.read_dataset(files)
    before = list_stored_files(factory)

    def raise_cancellation(fraction):
        if fraction > 0.5:
            raise KeyboardInterrupt

    source = factory.write_zip(files | factory.encode_images("a/7.png", "a/8.png"))
    with pytest.raises(KeyboardInterrupt):
        read_dataset(source, PixelStore(factory.directory / "pixels"), progress=raise_cancellation)
    assert list_stored_files(factory) == before


@pytest.mark.parametrize("target", ["", "a/1.png", "missing.png"])
def test_a_link_that_leaves_its_directory_is_refused(factory, target):
    root, other = (
        factory.write_tree(factory.encode_two_classes()),
        factory.write_tree(factory.encode_two_classes()),
    )
    (root / "a" / "x.png").symlink_to(other / target)
    with pytest.raises(DatasetError, match="points out of the folder"):
        next(walk_source(root))


def test_links_are_read_only_as_files_inside_the_directory(factory):
    root, other = (
        factory.write_tree(factory.encode_two_classes()),
        factory.write_tree(factory.encode_two_classes()),
    )
    (root / "a" / "7.png").symlink_to("1.png")
    (root / "latest").symlink_to("a")
    (root / ".cache").symlink_to(other)
    dataset = factory.read_dataset(root)
    assert dataset.class_counts == {"a": 7, "b": 6}
    assert [skipped.file for skipped in dataset.ignored] == [".cache", "latest"]
