import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

WIDTH, HEIGHT = 64, 48
NAMES = ["red", "no"]
BOXES = {"f1": [("red", (4, 6, 24, 20)), ("no", (30, 10, 62, 44))], "f2": [("no", (0, 0, 9, 48))]}


def build_voc(boxes, size=(WIDTH, HEIGHT)):
    edges = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    return {
        f"Annotations/{stem}.xml": "<annotation><filename>renamed.jpg</filename>"
        "<size><width>{}</width><height>{}</height></size>".format(*size)
        + "".join(
            f"<object><name>{name}</name><bndbox>{edges.format(x + 1, y + 1, *far)}</bndbox>"
            "</object>"
            for name, (x, y, *far) in found
        )
        + "</annotation>"
        for stem, found in boxes.items()
    }


def build_yolo(boxes):
    return {"data.yaml": "nc: 2\nnames: [red, no]\n"} | {
        f"labels/{stem}.txt": "".join(
            f"{NAMES.index(name)} {(x0 + x1) / 2 / WIDTH:.6f} {(y0 + y1) / 2 / HEIGHT:.6f} "
            f"{(x1 - x0) / WIDTH:.6f} {(y1 - y0) / HEIGHT:.6f}\r\n"
            for name, (x0, y0, x1, y1) in found
        )
        for stem, found in boxes.items()
    }


def build_coco(boxes):
    document = {
        "images": [{"id": stem, "file_name": f"{stem}.png"} for stem in boxes],
        "categories": [{"id": 7 + index, "name": name} for index, name in enumerate(NAMES)],
        "annotations": [
            {"image_id": stem, "category_id": 7 + NAMES.index(name), "bbox": [x, y, x1 - x, y1 - y]}
            for stem, found in boxes.items()
            for name, (x, y, x1, y1) in found
        ],
    }
    return {"annotations/instances.json": json.dumps(document)}


def build_corner_table(boxes):
    rows = [
        f"{stem}.png,{WIDTH},{HEIGHT},{name},{x0},{y0},{x1},{y1}\n"
        for stem, found in boxes.items()
        for name, (x0, y0, x1, y1) in found
    ]
    return {"boxes.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\n" + "".join(rows)}


def build_size_table(boxes):
    rows = [
        f"{stem};{name};{x0},0;{y0};{x1 - x0};{y1 - y0}\n"
        for stem, found in boxes.items()
        for name, (x0, y0, x1, y1) in found
    ]
    return {"boxes.csv": "Image;Label;X;Y;Width;Height\n" + "".join(rows)}


FORMATS = [build_voc, build_yolo, build_coco, build_corner_table, build_size_table]


def build_fields(factory, *stems):
    return {
        f"images/{stem}.png": factory.encode_image(factory.generate_noise(HEIGHT, WIDTH))
        for stem in stems
    }


def collect_boxes(dataset):
    return sorted((item.source[7:-4], item.label, item.box) for item in dataset.items)


def flatten_boxes(boxes):
    return sorted((stem, name, box) for stem, found in boxes.items() for name, box in found)


@pytest.mark.parametrize("write", FORMATS)
def test_boxes_become_crops_that_keep_their_field_and_patient(factory, write):
    patients = {"patients.csv": "file,patient\nf1.png,p\nf2.png,q\nf3.png,q\n"}
    files = build_fields(factory, "f1", "f2", "f3") | write(BOXES) | patients
    dataset = factory.read_dataset(files)
    assert collect_boxes(dataset) == flatten_boxes(BOXES)
    assert dataset.build_summary()["files"] == dataset.build_summary()["imported"] == len(files)
    whole = {field.file: field for field in dataset.fields}
    assert sorted(field.group for field in whole.values()) == ["p", "q", "q"]
    for item in dataset.items:
        x0, y0, x1, y1 = item.box
        expected = dataset.store.load_image(whole[item.source].digest).pixels[y0:y1, x0:x1]
        assert_array_equal(dataset.store.load_image(item.digest).pixels, expected)
        assert item.group == whole[item.source].group


corners = st.tuples(
    st.integers(0, 30), st.integers(0, 20), st.integers(32, 64), st.integers(22, 48)
)


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.dictionaries(corners, st.sampled_from(NAMES), min_size=1, max_size=4),
    st.sampled_from(FORMATS),
)
def test_any_boxes_are_read_back_from_any_format(factory, labelled, write):
    boxes = {"f1": [(name, box) for box, name in labelled.items()]}
    assert collect_boxes(
        factory.read_dataset(build_fields(factory, "f1") | write(boxes))
    ) == flatten_boxes(boxes)


def test_yolo_splits_pair_files_of_one_name_and_polygons_become_boxes(factory):
    files = {
        f"{s}/images/1.png": factory.encode_image(factory.generate_noise(HEIGHT, WIDTH))
        for s in ("train", "test")
    }
    files |= {"train/labels/1.txt": "0 0.5 0.5 0.5 0.5", "classes.txt": "red\nwhite\n"}
    files |= {"test/labels/1.txt": "1 0.25 0.25 0.5 0.25 0.5 1.0"}
    found = {(item.split, item.label, item.box) for item in factory.read_dataset(files).items}
    assert found == {("train", "red", (16, 12, 48, 36)), ("test", "white", (16, 12, 32, 48))}


def test_boxes_without_area_are_reported_and_others_are_clipped(factory, find_issue):
    boxes = {"f1": [("red", (5, 5, 5, 9)), ("red", (50, 40, 99, 99)), ("no", (70, 0, 80, 9))]}
    dataset = factory.read_dataset(build_fields(factory, "f1") | build_voc(boxes))
    assert collect_boxes(dataset) == [("f1", "red", (50, 40, 64, 48))]
    assert find_issue(dataset, "bad-boxes").count == 2


def test_boxes_follow_an_image_that_was_scaled_but_not_one_that_was_rotated(factory):
    doubled = build_voc({"f1": [("red", (8, 12, 48, 40))]}, (128, 96))
    turned = build_voc({"f2": BOXES["f2"]}, (HEIGHT, WIDTH))
    dataset = factory.read_dataset(build_fields(factory, "f1", "f2") | doubled | turned)
    assert collect_boxes(dataset) == [("f1", "red", (4, 6, 24, 20))]
    assert "drawn on 48 × 64" in dataset.rejected[0].reason


@pytest.mark.parametrize(
    ("text", "cause"),
    [("5 0.5 0.5 0.2 0.2", "class 5"), ("0 20 20 8 8", "shares"), ("0 .5 .5 .2 nan", "invalid")],
)
def test_a_field_with_a_bad_box_file_is_not_taken_for_an_empty_one(factory, text, cause):
    dataset = factory.read_dataset(
        build_fields(factory, "f1", "f2") | build_yolo(BOXES) | {"labels/f2.txt": text}
    )
    assert [field.file for field in dataset.fields] == ["images/f1.png"]
    assert cause in dataset.rejected[0].reason


def test_a_box_table_that_lacks_an_edge_does_not_label_whole_fields(factory):
    dataset = factory.read_dataset(
        build_fields(factory, "f1") | {"t.csv": "file,label,xmin,ymin,xmax\nf1.png,a,1,2,9"}
    )
    assert dataset.classes == []
    assert "the fourth is missing" in dataset.rejected[0].reason


def test_xml_entities_are_not_expanded(factory):
    bomb = '<!DOCTYPE a [<!ENTITY x "xx"><!ENTITY y "&x;&x;">]><annotation>&y;</annotation>'
    dataset = factory.read_dataset(
        build_fields(factory, "f1", "f2") | build_voc(BOXES) | {"Annotations/f2.xml": bomb}
    )
    assert [skipped.file for skipped in dataset.rejected] == ["Annotations/f2.xml"]


def test_copied_fields_share_a_fold_although_their_boxes_differ(factory):
    files = build_fields(factory, "f1")
    files["images/f2.png"] = files["images/f1.png"]
    assert len(set(factory.read_dataset(files | build_voc(BOXES)).compute_linked_groups())) == 1


def test_boxes_of_one_kind_take_the_class_of_their_directory_and_can_be_ignored(factory):
    files = factory.encode_images("a/1.png", "b/1.png") | {
        f"{c}/1.txt": "0 .5 .5 .5 .5" for c in "ab"
    }
    assert {(item.label, item.width) for item in factory.read_dataset(files).items} == {
        ("a", 16),
        ("b", 16),
    }
    assert {item.width for item in factory.read_dataset(files, use_boxes=False).items} == {32}


def test_coco_may_write_its_numbers_as_text(factory):
    objects = [
        {"image_id": "1", "category_id": kind, "iscrowd": crowd, "bbox": [left, "2", "8", height]}
        for kind, crowd, left, height in (
            ("1", "0", "1", "8"),
            ("1", "1", "11", "28"),
            ("2", "0", "21", "8"),
        )
    ]
    coco = {
        "images": [{"id": "1", "file_name": "1.png"}],
        "categories": [{"id": "1", "name": "cell"}, {"id": "2", "name": None}],
        "annotations": objects,
    }
    dataset = factory.read_dataset(factory.encode_images("1.png") | {"coco.json": json.dumps(coco)})
    assert {item.box[0]: item.label for item in dataset.items} == {1: "cell", 21: None}
