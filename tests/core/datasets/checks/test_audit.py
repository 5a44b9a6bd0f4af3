import io

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from classifier_core.datasets import Fingerprints, PixelStore, example, read_dataset
from classifier_core.datasets.duplicates.neighbours import find_nearest_neighbours
from classifier_core.datasets.duplicates.spectra import FINGERPRINT_NORM
from classifier_core.images.margins import Margins
from classifier_core.serialization import deserialize_value, serialize_value


def generate_texture(factory, side=96):
    waves = sum(
        size * gaussian_filter(factory.generator.normal(size=(side, side)), size) for size in (1, 4)
    )
    return np.clip(128 + 40 * waves / waves.std(), 0, 255).astype(np.uint8)


def generate_duplicates(factory, pixels):
    image = Image.fromarray(pixels)
    return {
        "resaved": factory.encode_image(image, "JPEG", quality=60),
        "smaller": factory.encode_image(image.resize((48, 48))),
        "larger": factory.encode_image(image.resize((200, 200))),
        "cropped": factory.encode_image(pixels[3:, 2:]),
        "shifted": factory.encode_image(np.roll(pixels, (2, -3), (0, 1))),
        "deeper": factory.encode_image(pixels.astype(np.uint16) * 257),
    }


def test_resaved_resized_and_shifted_copies_share_a_fold(factory):
    files, expected = {}, []
    for number in range(6):
        pixels = generate_texture(factory)
        kind, data = list(generate_duplicates(factory, pixels).items())[number]
        files |= {f"a/{number}.png": factory.encode_image(pixels), f"a/{kind}.png": data}
        expected.append([f"a/{number}.png", f"a/{kind}.png"])
    dataset = factory.read_dataset(files)
    assert dataset.build_summary()["copies"] == expected
    assert len(set(dataset.compute_linked_groups())) == 6


def test_mirrored_and_rotated_copies_share_a_fold(factory):
    files = {}
    for orientation in Image.Transpose:
        image = Image.fromarray(generate_texture(factory)[:80])
        files[f"a/{orientation.name}.png"] = factory.encode_image(image)
        files[f"a/{orientation.name}.jpg"] = factory.encode_image(
            image.transpose(orientation), "JPEG", quality=85
        )
    expected = [
        [f"a/{orientation.name}.jpg", f"a/{orientation.name}.png"]
        for orientation in Image.Transpose
    ]
    assert factory.read_dataset(files).build_summary()["copies"] == sorted(expected)


def test_a_image_in_all_its_orientations_is_one_set(factory):
    image = Image.fromarray(generate_texture(factory))
    files = {
        f"a/{orientation.name}.png": factory.encode_image(image.transpose(orientation))
        for orientation in Image.Transpose
    }
    assert factory.read_dataset(factory.encode_two_classes() | files).build_summary()["copies"] == [
        sorted(files)
    ]


def test_the_same_image_under_two_labels_is_shown_side_by_side(factory, find_issue):
    files = factory.encode_two_classes()
    again = factory.encode_image(Image.open(io.BytesIO(files["a/1.png"])), "JPEG")
    dataset = factory.read_dataset(files | {"b/9.png": files["a/1.png"], "b/10.jpg": again})
    conflict = find_issue(dataset, "copies-labelled-differently")
    assert conflict.sets == [["a/1.png", "b/10.jpg", "b/9.png"]]


def test_plain_shapes_that_differ_only_in_noise_are_not_copies(factory):
    y_extent, x_extent = np.mgrid[:128, :128]
    shapes = {"disc": np.hypot(y_extent - 64, x_extent - 64) < 35, "stripes": x_extent // 8 % 2}
    files = {
        f"{name}/{n}.png": factory.encode_image(
            (60 + 120 * shape + factory.generate_noise(128, 128) // 10).astype("u1")
        )
        for name, shape in shapes.items()
        for n in range(8)
    }
    assert factory.read_dataset(files).copies == []


def test_the_example_has_no_copies_and_some_dim_specimens(example_dataset):
    assert example_dataset.copies == []
    assert example_dataset.classes == list(example.PATTERNS)
    peaks = {"positive": [], "intermediate": []}
    for item in example_dataset.items:
        peaks[item.columns["intensity"]].append(
            example_dataset.store.load_image(item.digest).pixels.max()
        )
    assert np.median(peaks["intermediate"]) < np.median(peaks["positive"]) / 2


def test_the_example_fields_have_a_bright_cell_in_each_box(factory):
    dataset = factory.read_dataset(
        example.write_example_fields(factory.allocate_path(), specimens=2, cells_per_field=5)
    )
    assert (len(dataset.fields), len(dataset.items), dataset.build_summary()["groups"]) == (
        4,
        20,
        2,
    )
    for item in dataset.items:
        green = dataset.store.load_image(item.digest).pixels[..., 1]
        assert green[15:-15, 15:-15].mean() > 1.5 * green[0].mean()


def test_copies_and_patients_that_cross_the_split_are_reported(factory, find_issue):
    files = factory.encode_images("train/a/1.png", "train/b/2.png", "test/b/3.png")
    files["test/a/4.png"] = files["train/a/1.png"]
    dataset = factory.read_dataset(
        files | {"t.csv": "file,patient\n1.png,p\n2.png,q\n3.png,q\n4.png,r\n"}
    )
    assert find_issue(dataset, "copies-cross-split").sets == [["test/a/4.png", "train/a/1.png"]]
    assert find_issue(dataset, "groups-cross-split").names == ["q"]


def test_a_class_from_one_patient_is_named(factory, find_issue):
    rows = [f"a/{n}.png,p{n}\nb/{n}.png,only\n" for n in range(1, 7)]
    few = find_issue(
        factory.read_dataset(
            factory.encode_two_classes() | {"t.csv": "file,patient\n" + "".join(rows)}
        ),
        "few-groups",
    )
    assert few.names == ["b: 1 group"]
    assert "“b”" in few.message


def generate_marked_image(factory):
    pixels = factory.generate_noise()
    pixels[:2, :8] = 255
    return pixels


@pytest.mark.parametrize(
    ("kind", "draw"),
    [
        (None, lambda factory: factory.encode_image()),
        ("size", lambda factory: factory.encode_image(factory.generate_noise(32, 30))),
        (
            "brightness",
            lambda factory: factory.encode_image(np.maximum(factory.generate_noise(), 100)),
        ),
        ("file-type", lambda factory: factory.encode_image(kind="BMP")),
        ("border", lambda factory: factory.encode_image(generate_marked_image(factory))),
    ],
)
def test_only_a_planted_confounder_is_reported(factory, kind, draw):
    files = factory.encode_images(*(f"a/{n}.png" for n in range(25)))
    dataset = factory.read_dataset(files | {f"b/{n}": draw(factory) for n in range(25)})
    found = {f.kind.removeprefix("shortcut-") for f in dataset.audit_issues if "shortcut" in f.kind}
    assert found - {"border" if kind == "brightness" else ""} == {kind} - {None}


def test_cropping_the_margin_clears_the_border_issue(factory, find_issue):
    files = factory.encode_images(*(f"a/{n}.png" for n in range(25)))
    files |= {f"b/{n}.png": factory.encode_image(generate_marked_image(factory)) for n in range(25)}
    assert (
        find_issue(factory.read_dataset(files, margins=Margins(top=0.07)), "shortcut-border")
        is None
    )


def test_a_feature_of_the_patient_is_no_confounder_of_the_class(factory, find_issue):
    widths = 20 + factory.generator.permutation(16)
    files = {
        f"{'ab'[patient % 2]}/p{patient}/{n}.png": factory.encode_image(
            factory.generate_noise(16, width)
        )
        for patient, width in enumerate(widths)
        for n in range(6)
    }
    assert find_issue(factory.read_dataset(files), "shortcut-size") is None


def test_stored_fingerprints_recognise_training_images_and_their_copies(factory):
    originals = [generate_texture(factory) for _ in range(12)]
    training = factory.read_dataset(
        {f"{n}.png": factory.encode_image(p) for n, p in enumerate(originals)}
    )
    arrays = []
    stored = deserialize_value(
        serialize_value(Fingerprints.from_items(training.store, training.items), arrays),
        arrays.__getitem__,
    )
    seen = {"exact": factory.encode_image(originals[11], "BMP")}
    seen |= [list(generate_duplicates(factory, originals[n]).items())[n] for n in range(6)]
    other = factory.read_dataset(
        seen | {f"new{n}": factory.encode_image(generate_texture(factory)) for n in range(12)}
    )
    hits = stored.find_duplicates(other.store, other.items)
    assert {item.file for item, hit in zip(other.items, hits, strict=True) if hit} == seen.keys()
    assert sum(array.nbytes for array in arrays) < 12 * 120


@pytest.mark.parametrize(("count", "least_recall"), [(3_000, 1.0), (30_000, 0.98)])
def test_the_neighbour_search_finds_planted_neighbours(factory, count, least_recall):
    def as_prints(vectors):
        return (
            np.rint(vectors * FINGERPRINT_NORM / np.linalg.norm(vectors, axis=1)[:, None])
            .clip(-127, 127)
            .astype("i1")
        )

    vectors = factory.generator.normal(size=(count, 102))
    queries = as_prints(vectors[:300] + 0.4 * factory.generator.normal(size=(300, 102)))
    rows, similarities = find_nearest_neighbours(queries, as_prints(vectors), 2, 0.65)
    assert np.mean(rows[:, 0] == np.arange(300)) >= least_recall
    assert (rows[:, 1] == -1).all()
    assert np.median(similarities[:, 0]) == pytest.approx(1 / np.hypot(1, 0.4), abs=0.01)


@pytest.mark.shared_data
def test_breastmnist_has_its_split_and_its_image_with_two_labels(shared, tmp_path, find_issue):
    dataset = read_dataset(shared / "data/breastmnist.zip", PixelStore(tmp_path))
    assert dataset.build_summary()["splits"] == {"test": 156, "train": 546, "val": 78}
    twins = {"test/normal_or_benign/test_076.png", "train/malignant/train_115.png"}
    assert any(twins <= set(s) for s in find_issue(dataset, "copies-labelled-differently").sets)


@pytest.mark.shared_data
def test_fetal_planes_has_its_patients_and_six_identical_pairs(fetal_planes):
    dataset = fetal_planes
    assert (len(dataset.items), len(dataset.classes), dataset.build_summary()["groups"]) == (
        1581,
        4,
        834,
    )
    assert sum(len({item.digest for item in items}) == 1 for items in dataset.copies) == 6
