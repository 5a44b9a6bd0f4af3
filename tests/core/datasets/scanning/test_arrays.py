import io
import itertools

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import savemat

from classifier_core import limits
from classifier_core.errors import UnreadableImageError
from classifier_core.images.decoders.array_layout import find_image_sets
from classifier_core.images.decoding import decode_image

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 12, 16), np.uint8)
LABELS = np.array([0, 1, 1, 0, 1, 1])
TABLE = "id,label\n" + "".join(f"{index},{label}\n" for index, label in enumerate(LABELS))


def encode(save, *arguments, **options):
    save(buffer := io.BytesIO(), *arguments, **options)
    return buffer.getvalue()


def encode_mat_73(**fields):
    """Return a struct as MATLAB writes it: HDF5 after a header, transposed, with UTF-16 text."""
    with h5py.File(buffer := io.BytesIO(), "w", userblock_size=512) as file:
        for name, value in fields.items():
            is_text = isinstance(value, str)
            array = np.array([list(map(ord, value))], np.uint16) if is_text else value
            dataset = file.create_dataset(f"record/{name}", data=np.atleast_2d(array).T)
            dataset.attrs["MATLAB_class"] = np.bytes_("char" if is_text else "double")
    return b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + buffer.getvalue()[128:]


def map_pixels_to_labels(dataset):
    return {dataset.store.load_image(i.digest).pixels.tobytes(): i.label for i in dataset.items}


SOURCES = {
    "npz": {"d.npz": encode(np.savez_compressed, images=IMAGES, labels=LABELS[:, None])},
    "unnamed": {"d.npz": encode(np.savez, IMAGES, LABELS)},
    "one-hot": {"d.npz": encode(np.savez, X=IMAGES[:, None], y=np.eye(2)[LABELS])},
    "siblings": {"d/y.npy": encode(np.save, LABELS), "d/X.npy": encode(np.save, IMAGES)},
    "samples last": {"d.mat": encode(savemat, {"X": np.moveaxis(IMAGES, 0, -1), "y": LABELS})},
    "row order": {"cells.npy": encode(np.save, IMAGES), "t.csv": TABLE},
    "row order of an npz": {"d.npz": encode(np.savez, images=IMAGES), "a.csv": TABLE},
    "row order without a header": {"X.npy": encode(np.save, IMAGES), "y.csv": "0\n1\n1\n0\n1\n1\n"},
    "structs": {
        f"{n}.mat": encode(
            savemat, {"s": {"image": IMAGES[n], "label": LABELS[n]}}, do_compression=True
        )
        for n in range(6)
    },
}


@pytest.mark.parametrize("layout", SOURCES)
def test_each_sample_gets_the_label_that_is_stored_with_it(factory, layout):
    expected = {image.tobytes(): str(label) for image, label in zip(IMAGES, LABELS, strict=True)}
    assert map_pixels_to_labels(factory.read_dataset(SOURCES[layout])) == expected


@pytest.mark.parametrize("first_cells", ["5 4 3 2 1 0", "cells a b c d e"])
def test_row_order_is_not_used_if_the_table_has_another_key(factory, first_cells):
    table = "id,label\n" + "".join(f"{cell},x\n" for cell in first_cells.split())
    dataset = factory.read_dataset({"cells.npy": encode(np.save, IMAGES), "t.csv": table})
    assert {item.source for item in dataset.items} == {"cells.npy"}


def test_variable_names_give_the_split(factory):
    arrays = {
        "x_train": IMAGES[:4],
        "y_train": LABELS[:4],
        "x_test": IMAGES[4:],
        "y_test": LABELS[4:],
    }
    data = encode(np.savez, **arrays)
    for name in ("d.npz", "upload"):
        dataset = factory.read_dataset(factory.write_tree({name: data}) / name)
        assert [item.label for item in dataset.items if item.split == "test"] == ["1", "1"]
        assert dataset.class_counts == {"0": 2, "1": 4}
    with pytest.raises(UnreadableImageError, match="6 separate images"):
        decode_image(data)


@pytest.mark.parametrize("word", ["strain", "survival", "interval", "valve", "intestine", "latest"])
def test_a_word_that_contains_the_name_of_a_split_is_no_split(word):
    (volume,) = find_image_sets({word: IMAGES})
    assert not volume.is_collection
    (image_set,) = find_image_sets({"images": IMAGES, "labels": LABELS, word: np.arange(6)})
    assert image_set.columns.keys() == {"label", word}


@pytest.mark.parametrize("name", ["imagestrain", "XTrain", "train/imgs", "trainingdata"])
def test_the_name_of_a_split_may_be_joined_to_another_word(name):
    assert find_image_sets({name: IMAGES})[0].columns["split"][0] == "train"


def test_matlab_73_structs_give_image_label_and_patient(factory):
    files = {
        f"{n}.mat": encode_mat_73(
            image=IMAGES[n], tumorMask=IMAGES[n] // 200, label=n // 2 + 1.0, PID=f"MR{n // 2}"
        )
        for n in range(6)
    }
    dataset = factory.read_dataset(files)
    item = next(item for item in dataset.items if item.file == "3.mat")
    assert (item.label, item.group) == ("2", "MR1")
    assert_array_equal(dataset.store.load_image(item.digest).pixels, IMAGES[3])


@pytest.mark.parametrize(
    ("shape", "frame_count", "frame_shape"),
    [
        ((20, 30), 1, (20, 30)),
        ((20, 30, 5), 1, (20, 30, 5)),
        ((4, 20, 30), 1, (20, 30, 4)),
        ((18, 20, 20), 18, (20, 20)),
        ((20, 20, 18), 18, (20, 20)),
        ((9, 20, 30, 3), 9, (20, 30, 3)),
    ],
)
def test_axes_are_inferred_from_their_lengths(factory, shape, frame_count, frame_shape):
    frames = decode_image(encode(np.save, factory.generator.random(shape))).frames
    assert (len(frames), frames[0].pixels.shape) == (frame_count, frame_shape)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("x.npy", encode(np.save, np.array([{}])), "pickled"),
        ("x.npz", encode(np.savez, t1=IMAGES[0], t2=IMAGES[1]), "“t1”, “t2” could be the image"),
        ("x.npz", encode(np.savez, x=IMAGES, y=LABELS[:5]), "does not fit the 5 labels"),
        ("x.npz", encode(np.savez, x=IMAGES.reshape(12, -1), y=np.arange(12)), "Reshape"),
        ("x.mat", encode(savemat, {"labels": LABELS}), "save them as CSV"),
        ("x.npy", encode(np.save, IMAGES)[:-9], "damaged"),
        ("labels.parquet", b"PAR1", "CSV or xlsx"),
        ("x.h5", b"\x89HDF", ".npz"),
        ("cvat.xml", b"<annotations><image/></annotations>", "COCO"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_array_or_label_file_is_rejected_by_name(factory, name, data, cause):
    [rejected] = factory.read_dataset(factory.encode_two_classes() | {name: data}).rejected
    assert rejected.file == name
    assert cause in rejected.reason


def test_arrays_are_refused_before_they_unpack_past_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ARRAY_BYTES", 10_000)
    blank = np.zeros((200, 200))
    for data in (
        encode(np.savez_compressed, image=blank),
        encode(savemat, {"s": {"image": blank}}, do_compression=True),
        encode_mat_73(image=blank),
    ):
        with pytest.raises(UnreadableImageError, match="over the limit"):
            decode_image(data)


def test_the_samples_of_each_of_many_files_share_a_fold(factory):
    stacks = factory.generator.integers(0, 256, (8, 2, 12, 16), np.uint8)
    files = {f"{n}.npz": encode(np.savez, x=stack, y=[0, 1]) for n, stack in enumerate(stacks)}
    studies = {(item.file[0], item.study) for item in factory.read_dataset(files).items}
    assert len(studies) == len({study for _, study in studies}) == 8


def test_no_damaged_byte_of_a_mat_file_crashes_the_process():
    data = encode(savemat, {"s": {"image": IMAGES[0], "label": 1, "note": "abc"}})
    refused_count = 0
    for offset, value in itertools.product(range(128, len(data)), (8, 14, 200)):
        try:
            decode_image(data[:offset] + bytes([value]) + data[offset + 1 :])
        except UnreadableImageError:
            refused_count += 1
    assert refused_count > 100
