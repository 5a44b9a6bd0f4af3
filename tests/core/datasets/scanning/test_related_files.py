import numpy as np
import pytest
from numpy.testing import assert_array_equal

from classifier_core.datasets import Choices, PixelStore
from classifier_core.datasets.scan import Scan
from classifier_core.datasets.scanning.scanner import scan_source
from classifier_core.datasets.scanning.variants import add_related_files, select_images
from classifier_core.inference.file_batches import map_decoded_files

GUID = "10E01AFB-34C4-416E-A9D3-51B90AB5372{}"


@pytest.fixture
def store(tmp_path):
    return PixelStore(tmp_path / "pixels")


@pytest.fixture
def scan_files(factory, store):
    def scan_and_reload(files):
        scan_source(factory.write_zip(files), store, key=b"key").save(
            path := factory.allocate_path()
        )
        return Scan.load(path)

    return scan_and_reload


def select_paths(scan, **choices):
    view, ambiguities = select_images(scan, Choices(**choices))
    return sorted(image.path for image in view.images), [each.kind for each in ambiguities]


def draw_mask(level=255):
    return np.pad(np.full((12, 12), level, np.uint8), 10)


@pytest.mark.parametrize(
    ("pattern", "tokens", "is_ambiguous"),
    [
        ("f{n}_{token}.png", ["red", "green", "blue", "yellow"], False),
        ("f{n}-{token}.png", ["DAPI", "FITC"], False),
        ("f{n}_{token}.png", ["ch1", "ch2", "ch9", "ch10"], False),
        ("f{n}_{token}.png", [f"w{n}{GUID.format(n)}" for n in (1, 2)], False),
        ("{token}-f{n}.png", ["C1", "C2"], True),
        ("{token}/f{n}.png", ["dapi", "gfp"], True),
    ],
)
def test_channel_files_are_one_image(factory, store, scan_files, pattern, tokens, is_ambiguous):
    planes = {(n, token): factory.generate_noise() for n in range(3) for token in tokens}
    files = {pattern.format(n=n, token=t): factory.encode_image(p) for (n, t), p in planes.items()}
    scan = scan_files(files)
    merged_paths = ["f0.png", "f1.png", "f2.png"]
    assert select_paths(scan) == (merged_paths, ["channels"] * is_ambiguous)
    assert select_paths(scan, channels="merge") == (merged_paths, [])
    assert select_paths(scan, channels="separate") == (sorted(files), [])
    merged = next(image for image in scan.images if image.path == "f1.png")
    pixels = store.load_image(merged.frames[0].digest).pixels
    assert_array_equal(pixels[..., : len(tokens)], np.dstack([planes[1, t] for t in tokens]))
    assert add_related_files(scan, ["f1.png"]) == {"f1.png", *(f for f in files if "f1" in f)}


def test_colour_photographs_named_after_colours_stay_separate(factory, scan_files):
    files = {
        f"{n}_{colour}.png": factory.encode_image(factory.generate_noise(32, 96).reshape(32, 32, 3))
        for n in range(3)
        for colour in ("red", "green")
    }
    assert select_paths(scan_files(files)) == (sorted(files), [])


def test_a_table_with_a_row_for_each_channel_file_raises_a_question(factory, scan_files):
    files = factory.encode_images(*(f"{n}_{stain}.png" for n in "123" for stain in ("dapi", "gfp")))
    table = "file,label\n" + "".join(f"{name},{name[2]}\n" for name in files)
    assert select_paths(scan_files(files | {"t.csv": table}))[1] == ["channels"]


@pytest.mark.parametrize(
    ("pattern", "content", "outcome"),
    [
        ("a/x{n}.png", "mask", "ignored"),
        ("a/x{n}_lesion.png", "mask", "ignored"),
        ("a/expert_x{n}.png", "instances", "ignored"),
        ("a/x{n}_Probabilities.tif", "float", "ignored"),
        ("a/x{n}_macro.png", "small", "ignored"),
        ("a/x{n}_filtered.tif", "float", "ambiguous"),
        ("a/x{n}_heatmap.png", "photograph", "ambiguous"),
        ("b/x{n}.png", "mask", "ambiguous"),
        ("b/x{n}.png", "photograph", "kept"),
        ("a/x{n}_left.png", "photograph", "kept"),
        ("a/y{n}_probabilities.png", "photograph", "kept"),
    ],
)
def test_derived_images_are_recognised_by_their_source(
    factory, scan_files, pattern, content, outcome
):
    encoders = {
        "mask": lambda: factory.encode_image(draw_mask()),
        "instances": lambda: factory.encode_image(
            np.arange(16, dtype=np.uint8).reshape(8, 2).repeat(4, 0).repeat(16, 1)
        ),
        "float": lambda: factory.encode_image(factory.generate_noise() / np.float32(255), "TIFF"),
        "small": lambda: factory.encode_image(factory.generate_noise(16, 16)),
        "photograph": factory.encode_image,
    }
    sources = {f"a/x{n}.bmp": factory.encode_image(kind="BMP") for n in range(4)}
    others = {pattern.format(n=n): encoders[content]() for n in range(4)}
    scan, everything = scan_files(sources | others), sorted(sources | others)
    expected = everything if outcome == "kept" else sorted(sources)
    assert select_paths(scan) == (expected, ["derived"] * (outcome == "ambiguous"))
    expected = sorted(sources) if outcome == "ignored" else everything
    assert select_paths(scan, derived="keep") == (expected, [])


@pytest.mark.parametrize(
    ("tokens", "channel_count", "is_merged"),
    [
        (["red", "green", "blue", "yellow"], 4, True),
        (["red", "green", "blue"], 3, True),
        (["w1", "w2", "w3", "w4"], 4, True),
        (["d1", "d2", "d3"], 3, False),
        (["red", "green", "blue", "yellow"], 3, False),
        (["red", "green", "blue"], None, False),
    ],
)
def test_prediction_merges_channel_files_as_the_import_does(
    factory, tokens, channel_count, is_merged
):
    planes = {f"f_{token}.png": factory.generate_noise() for token in tokens}
    directory = factory.write_tree({name: factory.encode_image(p) for name, p in planes.items()})
    paths = sorted(directory / name for name in planes)
    [batch] = map_decoded_files(list, paths, channel_count)
    for path, decoded in zip(paths, batch, strict=True):
        expected = np.dstack(list(planes.values())) if is_merged else planes[path.name]
        assert_array_equal(decoded.frames[0].pixels, expected)
