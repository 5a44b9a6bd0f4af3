"""Parse bounding boxes in the Pascal VOC, COCO, YOLO, GeoJSON and LabelMe formats."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from classifier_core import limits
from classifier_core.errors import DatasetError
from classifier_core.text import decode_text, normalize_text, parse_boolean

Corners = tuple[float, float, float, float]
BoxEncoding = Literal["corners", "corner and size", "centre and size"]

_CLASS_LIST_NAME = re.compile(
    r"(^|/)(classes\.txt|labels\.txt|_darknet\.labels|[^/]+\.names)$", re.I
)
_INCOMPLETE_COCO = (
    "It is not complete COCO: it needs images, categories, and annotations that each have a bbox "
    "and a known category_id."
)
_MIN_CROWD_RATIO = 2
#: COCO's annotators outlined about this many objects of a class, and the rest as one crowd.
_CROWD_THRESHOLD = 10
_QUPATH_DETECTIONS = (
    *("detection", "cell", "tile"),
    *("PathDetectionObject", "PathCellObject", "PathTileObject"),
)
_NUMERIC_TEXT = re.compile(r"[\s\d.,eE+\-]*")


@dataclass(frozen=True)
class Annotation:
    """The boxes of one image."""

    #: The path of the annotation file.
    file: str
    #: Candidate names of the image, in order of priority.
    images: list[str]
    boxes: list[tuple[str | None, Corners]] = field(default_factory=list)
    #: The (width, height) of the coordinate system: (1, 1) for fractions, None for image pixels.
    size: tuple[float, float] | None = None
    #: Whether the labels are indices into a class list.
    has_class_indices: bool = False
    #: For YOLO rows that were read as polygons, the boxes if they are boxes with keypoints.
    pose_boxes: list[tuple[str | None, Corners]] = field(default_factory=list)


def read_annotations(file: str, data: bytes) -> list[Annotation] | None:
    """Parse a file of boxes or outlines. Return None for any other type of file.

    Raises
    ------
    DatasetError
        If it is a box file but is damaged.
    """
    extension = file.rpartition(".")[2].lower()
    readers = {"xml": _parse_voc, "json": _parse_json, "geojson": _parse_json, "txt": _parse_yolo}
    reader = readers.get(extension)
    return reader(file, data) if reader and len(data) <= limits.MAX_TEXT_BYTES else None


def read_class_list(file: str, data: bytes) -> list[str] | None:
    """Parse YOLO class names from ``classes.txt``, ``obj.names`` or ``data.yaml``, else None."""
    if len(data) > limits.MEGABYTE:
        return None
    if _CLASS_LIST_NAME.search(file):
        names = [normalize_text(line) for line in decode_text(data).rstrip().splitlines()]
        is_table = any(re.search(r"\.(png|jpe?g|tiff?|bmp|dcm)\b", name, re.I) for name in names)
        return None if is_table or not names else names
    if not file.lower().endswith((".yaml", ".yml")):
        return None
    import yaml

    try:
        # BaseLoader keeps every value as text: a class may be called "no".
        names = yaml.load(decode_text(data), yaml.BaseLoader)["names"]
        if isinstance(names, dict):
            names = [names.get(str(index), str(index)) for index in range(len(names))]
    except (yaml.YAMLError, KeyError, TypeError, ValueError, RecursionError):
        return None
    is_list = isinstance(names, list) and all(isinstance(name, str) for name in names)
    return [normalize_text(name) for name in names] if is_list else None


def declares_keypoints(class_list: bytes) -> bool:
    """Return whether a ``data.yaml`` has ``kpt_shape``, the key of Ultralytics' pose datasets."""
    return bool(re.search(r"^\W?kpt_shape\W?\s*:", decode_text(class_list), re.M))


def resolve_class_names(annotation: Annotation, class_lists: Mapping[str, list[str]]) -> Annotation:
    """Replace class indices with names. Without a class list, the indices are the names.

    Of ``class_lists``, the one whose path shares the most directories with the annotation is used.
    """
    if not (annotation.has_class_indices and class_lists):
        return annotation
    directories = set(annotation.file.split("/")[:-1])
    nearest = max(sorted(class_lists), key=lambda file: len(directories & set(file.split("/"))))
    names = {str(index): name for index, name in enumerate(class_lists[nearest]) if name}
    for label, _ in annotation.boxes:
        if label not in names:
            raise DatasetError(
                f"It uses class {label}, but “{nearest}” names only {len(names)}, counted from 0. "
                "Add the missing names."
            )
    return replace(annotation, boxes=[(names[str(label)], box) for label, box in annotation.boxes])


def _parse_numbers(values: Sequence[Any], location: str) -> list[float]:
    try:
        numbers = [float(str(value).replace(",", ".")) for value in values]
    except ValueError:
        numbers = [math.nan]
    if not all(abs(number) < 1e9 for number in numbers):
        raise DatasetError(f"{location} has a box with a missing or invalid number. Correct it.")
    return numbers


def parse_corners(values: Sequence[Any], encoding: BoxEncoding, location: str) -> Corners:
    """Convert four values to (x0, y0, x1, y1). ``location`` names them in error messages."""
    x, y, x_extent, y_extent = _parse_numbers(values, location)
    if encoding == "centre and size":
        x, y = x - x_extent / 2, y - y_extent / 2
    if encoding != "corners":
        x_extent, y_extent = x + x_extent, y + y_extent
    return min(x, x_extent), min(y, y_extent), max(x, x_extent), max(y, y_extent)


def _parse_size(width: Any, height: Any) -> tuple[float, float] | None:
    try:
        size = float(width), float(height)
    except (TypeError, ValueError):
        return None
    return size if all(1 < side < 1e9 for side in size) else None


def _parse_voc(file: str, data: bytes) -> list[Annotation] | None:
    from defusedxml.ElementTree import ParseError, fromstring

    text = decode_text(data)
    if re.search(r"<(ASAP_)?[Aa]nnotations[\s>]", text[:2000]):
        raise DatasetError(
            "The XML of CVAT, ASAP and ImageScope is not read. "
            "Export the objects as COCO, Pascal VOC or GeoJSON."
        )
    if not re.search(r"<annotation[\s>]", text[:2000]):
        return None
    try:
        root = fromstring(text.strip())
    except (ParseError, ValueError):
        raise DatasetError("Its XML is damaged or cut short. Export it again.") from None
    objects = []
    for number, element in enumerate(root.findall("object"), 1):
        edges = [element.findtext(f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax")]
        label = normalize_text(element.findtext("name", "")) or None
        objects.append((label, _parse_numbers(edges, f"Object {number}")))
    # VOC numbers pixels from 1 and includes the last. A 0 or a fraction shows another convention.
    origin = int(all(edge >= 1 and edge.is_integer() for _, edges in objects for edge in edges))
    boxes = [
        (label, parse_corners([x0 - origin, y0 - origin, x1, y1], "corners", file))
        for label, (x0, y0, x1, y1) in objects
    ]
    # <filename> is stale after a rename, so the annotation file's own name has priority.
    images = [file[: -len(".xml")], normalize_text(root.findtext("filename", ""))]
    size = _parse_size(root.findtext("size/width"), root.findtext("size/height"))
    return [Annotation(file, images, boxes, size)]


def _parse_json(file: str, data: bytes) -> list[Annotation] | None:
    text = decode_text(data)
    formats = (
        (("images", "annotations"), _read_coco, _INCOMPLETE_COCO),
        (("geometry", "coordinates"), _read_geojson, "It is not complete GeoJSON."),
        (("FeatureCollection",), _read_geojson, "It is not complete GeoJSON."),
        (("shapes", "imagePath"), _read_labelme, "It is not a complete LabelMe file."),
    )
    for keys, read_document, fault in formats:
        if all(f'"{key}"' in text for key in keys):
            try:
                return read_document(file, json.loads(text))
            except json.JSONDecodeError as error:
                fault = f"Its JSON is damaged or cut short at line {error.lineno}."
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                pass
            raise DatasetError(f"{fault} Export it again.")
    if '"shape_attributes"' in text or '"rectanglelabels"' in text:
        raise DatasetError(
            "Boxes in the JSON of VIA or Label Studio are not read. Export them as COCO."
        )
    return None


def _read_coco(file: str, document: Any) -> list[Annotation]:
    names = {
        str(kind["id"]): "" if kind["name"] is None else normalize_text(str(kind["name"]))
        for kind in document["categories"]
    }
    objects = []
    largest_areas: dict[str | None, float] = {}
    for number, element in enumerate(document["annotations"], 1):
        # CVAT, which writes "attributes", marks every object that was drawn as a mask as a crowd.
        is_crowd = parse_boolean(str(element.get("iscrowd"))) and "attributes" not in element
        x0, y0, x1, y1 = parse_corners(element["bbox"], "corner and size", f"Annotation {number}")
        label, area = names[str(element["category_id"])] or None, (x1 - x0) * (y1 - y0)
        objects.append((str(element["image_id"]), label, (x0, y0, x1, y1), area if is_crowd else 0))
        if not is_crowd:
            largest_areas[label] = max(area, largest_areas.get(label, 0))
    crowded = Counter((image_id, label) for image_id, label, _, area in objects if area)
    counts = Counter((image_id, label) for image_id, label, *_ in objects)
    boxes = defaultdict(list)
    for image_id, label, corners, crowd_area in objects:
        # A true crowd covers many objects: it is larger than any, or the rest of a dozen.
        is_remainder = crowded[image_id, label] == 1 and counts[image_id, label] > _CROWD_THRESHOLD
        is_large = crowd_area > _MIN_CROWD_RATIO * largest_areas.get(label, math.inf)
        if not (crowd_area and (is_large or is_remainder)):
            boxes[image_id].append((label, corners))
    return [
        Annotation(
            file,
            [normalize_text(image["file_name"])],
            boxes[str(image["id"])],
            _parse_size(image.get("width"), image.get("height")),
        )
        for image in document["images"]
    ]


def _read_geojson(file: str, document: Any) -> list[Annotation]:
    """Read QuPath's objects, whose coordinates are pixels from the top left corner."""
    features = document if isinstance(document, list) else document.get("features", [document])
    boxes_by_type = defaultdict(list)
    for number, feature in enumerate(features, 1):
        properties = feature.get("properties") or {}
        classification = properties.get("classification") or {}
        if isinstance(classification, dict):
            names = classification.get("names", [])
            classification = classification.get("name") or ": ".join(names)
        label = normalize_text(classification) or None
        # QuPath 0.3 wrote "object_type", and earlier versions the type as the id.
        object_type = properties.get("objectType") or properties.get("object_type")
        is_detection = (object_type or str(feature.get("id"))) in _QUPATH_DETECTIONS
        for coordinates in _list_outlines(feature["geometry"]):
            corners = _compute_bounding_box(coordinates, f"Feature {number}")
            boxes_by_type[is_detection].append((label, corners))
    # Beside classified cells, an annotation is the region in which they were detected.
    detections, annotations = boxes_by_type[True], boxes_by_type[False]
    boxes = detections if any(label for label, _ in detections) else annotations or detections
    return [Annotation(file, [file.rpartition(".")[0]], boxes)]


def _list_outlines(geometry: Any) -> list[Any]:
    """Return the coordinates of each object in a GeoJSON ``geometry``, which may be null."""
    if geometry is None:
        return []
    if geometry.get("type") == "GeometryCollection":
        return [each for part in geometry["geometries"] for each in _list_outlines(part)]
    # The points of a count mark separate objects, and enclose none.
    is_count = geometry.get("type") == "MultiPoint"
    return list(geometry["coordinates"]) if is_count else [geometry["coordinates"]]


def _read_labelme(file: str, document: Any) -> list[Annotation] | None:
    boxes = []
    for number, shape in enumerate(document["shapes"], 1):
        points = shape["points"]
        if shape.get("shape_type") == "circle":
            (x, y), radius = points[0], math.dist(*points)
            points = [[x - radius, y - radius], [x + radius, y + radius]]
        label = normalize_text(shape["label"]) or None
        boxes.append((label, _compute_bounding_box(points, f"Shape {number}")))
    if not boxes and document.get("flags"):
        # It labels the whole image.
        return None
    images = [file.rpartition(".")[0], normalize_text(document["imagePath"])]
    size = _parse_size(document.get("imageWidth"), document.get("imageHeight"))
    return [Annotation(file, images, boxes, size)]


def _compute_bounding_box(coordinates: list[Any], location: str) -> Corners:
    """Return the bounding box of [x, y] positions, nested to any depth."""
    points = [coordinates]
    while isinstance(points[0][0], list):
        points = [point for part in points for point in part]
    xs, ys = ([point[axis] for point in points] for axis in (0, 1))
    return parse_corners([min(xs), min(ys), max(xs), max(ys)], "corners", location)


def _parse_yolo(file: str, data: bytes) -> list[Annotation] | None:
    text = decode_text(data)
    if not _NUMERIC_TEXT.fullmatch(normalize_text(text[:8])):
        return None
    boxes: list[tuple[str | None, Corners]] = []
    pose_boxes: list[tuple[str | None, Corners]] = []
    for number, line in enumerate(text.splitlines(), 1):
        if not (cells := normalize_text(line).split()):
            continue
        if len(cells) < 5 and not boxes:
            return None
        location = f"Line {number}"
        class_index, *values = _parse_numbers(cells, location)
        # Keypoints may have a third value, their visibility.
        has_visibility = len(values) % 3 == 1 and set(values[6::3]) <= {0, 1, 2}
        if len(values) >= 6 and len(values) % 2 == 0 and not has_visibility:
            xs, ys = values[::2], values[1::2]
            corners = min(xs), min(ys), max(xs), max(ys)
        elif len(values) >= 4:
            corners = parse_corners(values[:4], "centre and size", location)
        if len(values) < 4 or class_index != int(class_index) or max(corners) >= 2:
            raise DatasetError(
                f"{location} is not a YOLO box: a class number, then centre and size as shares of "
                "the image (0 to 1). Export it again."
            )
        label = str(int(class_index))
        boxes.append((label, corners))
        if len(values) > 4:
            corners = parse_corners(values[:4], "centre and size", location)
        pose_boxes.append((label, corners))
    return [Annotation(file, [file[: -len(".txt")]], boxes, (1, 1), True, pose_boxes)]
