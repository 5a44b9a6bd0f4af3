"""Damaged input gives a dataset that accounts for every file, or a clear error: never a crash."""

import json
import os
import random

import pytest

from classifier_core.datasets import (
    Choices,
    PixelStore,
    drop_unused_columns,
    interpret_scan,
    scan_source,
)
from classifier_core.errors import DatasetError

ROUNDS = int(os.environ.get("PATCHLENS_FUZZ_ROUNDS", "40"))
FUZZ_TOKENS = [
    *(
        b",",
        b";",
        b'"',
        b"\n",
        b"\t",
        b" ",
        b"\0",
        b"\xff",
        b"/",
        b"\\",
        b"..",
        b"#",
        b"-",
        b"9" * 30,
    ),
    *(b"1e999", b"nan", b"null", b"[]", b"{}", b"<", b"&", b"patient", b"label", b"split", b"test"),
]
COCO = {
    "images": [{"id": 1, "file_name": "1.png", "width": 32, "height": 32}],
    "categories": [{"id": 1, "name": "a"}],
    "annotations": [{"image_id": 1, "category_id": 1, "bbox": [2, 2, 9, 9]}],
}
SEEDS = {
    "labels.csv": "file,label,patient,split\na/1.png,a,p,train\n2.png,b,q,test\n",
    "patients.csv": "patient;diagnosis;age\n1;x;3\n2;y;4\n",
    "boxes.csv": "file,label,x,y,w,h,patient\n1.png,a,1,2,9,9,p\n2.png,b,3,4,9,9,q\n",
    "a/1.txt": "0 0.5 0.5 0.4 0.4\n1 0.1 0.1 0.5 0.1 0.5 0.6\n",
    "data.yaml": "names:\n  0: a\n  1: b\n",
    "coco.json": json.dumps(COCO),
    "a/1.xml": "<annotation><size><width>32</width><height>32</height></size><object><name>a</name>"
    "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>20</xmax><ymax>21</ymax></bndbox></object></annotation>",
}


def corrupt_bytes(data, chance):
    for _ in range(chance.randint(1, 4)):
        start = chance.randrange(len(data) + 1)
        stop = start + chance.choice([0, 0, 1, 3, 12])
        data = data[:start] + chance.choice([b"", chance.randbytes(1), *FUZZ_TOKENS]) + data[stop:]
    return data


def check_file_accounting(factory, source, n_files=None):
    store = PixelStore(factory.directory / "pixels")
    try:
        scan = scan_source(source, store, key=b"k")
    except DatasetError:
        return
    dataset = interpret_scan(scan, store, Choices(), key=b"k")
    assert n_files in (None, dataset.import_report.files_seen)
    assert len({item.file for item in dataset.items}) == len(dataset.items)
    assert all(item.label != "" and item.digest in store for item in dataset.items)
    trimmed = drop_unused_columns(scan, Choices(), key=b"k")
    assert interpret_scan(trimmed, store, Choices(), key=b"k").items == dataset.items


@pytest.mark.parametrize("name", SEEDS)
def test_damaged_tables_and_box_files(factory, name):
    chance, images = random.Random(name), factory.encode_images("a/1.png", "b/2.png")
    for _ in range(ROUNDS):
        check_file_accounting(
            factory,
            factory.write_zip(images | {name: corrupt_bytes(SEEDS[name].encode(), chance)}),
            3,
        )


def test_random_layouts(factory):
    chance, pool = random.Random(0), [factory.encode_image() for _ in range(6)]
    directories = [
        "a",
        "A",
        "b",
        "train",
        "test",
        "images",
        "masks",
        "p1",
        "p2",
        "1",
        " ",
        ".x",
        "é",
    ]
    names = ["1.png", "1_mask.png", "P1_2.PNG", "x", "1.png#1", "_.png"]
    for _ in range(2 * ROUNDS):
        files = {
            "/".join(
                [*chance.choices(directories, k=chance.randrange(4)), chance.choice(names)]
            ): data
            for data in chance.choices(pool, k=chance.randint(1, 8))
        }
        files |= {name: SEEDS[name] for name in chance.sample(sorted(SEEDS), chance.randrange(3))}
        check_file_accounting(factory, factory.write_zip(files), len(files))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damaged_images_and_archives(factory):
    chance = random.Random(0)
    seeds = [
        factory.encode_image(factory.generate_noise(8, 8), kind)
        for kind in ("PNG", "JPEG", "TIFF", "GIF", "BMP")
    ]
    seeds.append(factory.encode_dicom(factory.generate_noise(8, 8)))
    for _ in range(ROUNDS):
        check_file_accounting(
            factory,
            factory.write_zip({f"{n}.png": corrupt_bytes(s, chance) for n, s in enumerate(seeds)}),
            6,
        )
        path = factory.write_zip({"a/1.png": seeds[0], "é/1.png": seeds[1]}, method=8)
        path.write_bytes(corrupt_bytes(path.read_bytes(), chance))
        check_file_accounting(factory, path)
