import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image, ImageOps

BOX = (20, 10, 60, 50)
RING = [[20, 10], [60, 10], [60, 50], [20, 50], [20, 10]]


def build_feature(ring, name=None, object_type="annotation"):
    properties = {"objectType": object_type, "classification": name and {"name": name}}
    geometry = {"type": "Polygon", "coordinates": [ring]}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def build_coco(*annotations, width=100, height=80):
    return json.dumps(
        {
            "images": [{"id": 1, "file_name": "f.png", "width": width, "height": height}],
            "categories": [{"id": 1, "name": "a"}],
            "annotations": [
                {"image_id": 1, "category_id": 1, "bbox": [20, 10, 40, 40]} | annotation
                for annotation in annotations
            ],
        }
    )


REGION_RING = [[0, 0], [99, 0], [99, 79], [0, 0]]
REGION = build_feature(REGION_RING)
POLYGON = {"type": "Polygon", "coordinates": [RING]}
LABELME = {"imagePath": "f.png", "shapes": [{"label": "a", "points": [[60, 50], [20, 10]]}]}
EXPORTS = {
    "QuPath": {
        "f.geojson": json.dumps(
            {"type": "FeatureCollection", "features": [build_feature(RING, "a")]}
        )
    },
    "QuPath cells": {"f.png.json": json.dumps([REGION, build_feature(RING, "a", "cell")])},
    "QuPath 0.3 cells": {
        "f.geojson": json.dumps(
            [build_feature(REGION_RING, "b"), build_feature(RING, "a", "cell")]
        ).replace("objectType", "object_type")
    },
    "QuPath 0.2 cells": {
        "f.geojson": json.dumps(
            [
                build_feature(REGION_RING, "b", None) | {"id": "PathAnnotationObject"},
                build_feature(RING, "a", None) | {"id": "PathCellObject"},
            ]
        )
    },
    "GeoJSON without an area": {
        "f.geojson": json.dumps(
            [
                build_feature(RING, "a") | {"geometry": geometry}
                for geometry in (
                    {"type": "GeometryCollection", "geometries": [POLYGON]},
                    {"type": "MultiPoint", "coordinates": [[5, 5], [90, 70]]},
                    None,
                )
            ]
        )
    },
    "LabelMe": {"f.json": json.dumps(LABELME)},
    "CVAT mask": {"coco.json": build_coco({"iscrowd": 1, "attributes": {"occluded": False}})},
    "true crowd": {"coco.json": build_coco({}, {"iscrowd": 1, "bbox": [0, 0, 100, 80]})},
    "YOLO pose": {
        "f.txt": "0 .4 .375 .4 .5 .3 .3 .5 .5",
        "z.yaml": "kpt_shape: [2, 2]\nnames: [a]",
    },
    "YOLO visibility": {"f.txt": "0 .4 .375 .4 .5 .3 .3 2 0 0 0", "classes.txt": "a"},
    "ImageJ": {
        "Results.csv": " ,Label,X,Y,BX,BY,Width,Height,class\n1,f.png:roi,40.5,30,20,10,40,40,a"
    },
    "VOC": {
        "f.xml": "<annotation><object><name>a</name><bndbox><xmin>21</xmin><ymin>11</ymin>"
        "<xmax>60</xmax><ymax>50</ymax></bndbox></object></annotation>"
    },
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_each_tool_gives_the_box_that_was_drawn(factory, tool):
    files = {"f.png": factory.encode_image(factory.generate_noise(80, 100))} | EXPORTS[tool]
    assert [(item.label, item.box) for item in factory.read_dataset(files).items] == [("a", BOX)]


def test_imagej_boxes_in_calibrated_units_are_refused(factory):
    table = "Label,BX,BY,Width,Height\nf.png,2.250,1.125,4.500,4.500\n"
    [rejected] = factory.read_dataset(factory.encode_images("f.png") | {"r.csv": table}).rejected
    assert "calibrated units" in rejected.reason


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_coco_boxes_from_before_the_exif_rotation_follow_the_pixels(factory, orientation):
    stored = Image.fromarray(factory.generate_noise(80, 100))
    stored.getexif()[ExifTags.Base.Orientation] = orientation
    field = factory.encode_image(stored, exif=stored.getexif())
    dataset = factory.read_dataset({"f.png": field, "coco.json": build_coco({})})
    expected = stored.crop(BOX)
    expected.getexif()[ExifTags.Base.Orientation] = orientation
    crop = dataset.store.load_image(dataset.items[0].digest)
    assert_array_equal(crop.pixels, np.asarray(ImageOps.exif_transpose(expected)))
