"""Match annotations to images, and crop their boxes."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from classifier_core import limits
from classifier_core.annotations.formats import Annotation, Corners, resolve_class_names
from classifier_core.datasets.audit_issues import MAX_LISTED, AuditIssue, SkippedFile
from classifier_core.datasets.paths import PathIndex
from classifier_core.datasets.scan import Frame, ImageFile
from classifier_core.datasets.scanning.box_numbering import number_boxes
from classifier_core.errors import DatasetError
from classifier_core.image_ids import derive_image_id
from classifier_core.images.picture import Box, Picture, crop_image
from classifier_core.parallel import map_in_threads
from classifier_core.progress import Progress
from classifier_core.text import format_count

_MIN_BOX_SIDE = 2
_FIRST_TRANSPOSING_ORIENTATION = 5
#: The maximum total area of an image's boxes, as a multiple of the image's area.
_MAX_COVERAGE = 200

StoreImage = Callable[[Picture, int], Frame]


@dataclass
class CropResult:
    """The images with their crops, and the annotation files by outcome."""

    images: list[ImageFile]
    used_files: list[str] = field(default_factory=list)
    ignored: list[SkippedFile] = field(default_factory=list)
    rejected: list[SkippedFile] = field(default_factory=list)
    audit_issues: list[AuditIssue] = field(default_factory=list)


def crop_boxes(
    images: Sequence[ImageFile],
    annotations: Sequence[Annotation],
    damaged_files: Sequence[str],
    class_lists: Mapping[str, list[str]],
    load_image: Callable[[str], Picture],
    store_image: StoreImage,
    progress: Progress,
) -> CropResult:
    """Crop and store the boxes of ``annotations``. ``damaged_files`` could not be parsed."""
    result = CropResult(list(images))
    path_index = PathIndex([image.path for image in images])
    boxes: dict[int, dict[Box, str | None]] = {}
    errors: dict[str, str] = {}
    dropped: list[str] = []
    used = set()
    invalid_indices = {
        position
        for file in damaged_files
        for position in path_index.find_images(file.rpartition(".")[0])[0][-1:]
    }
    matches = _match_annotations(annotations, images, path_index, dropped)
    # A half turn leaves the size unchanged, so one transposed size decides for its whole file.
    unrotated_files = {a.file for a, index in matches if _has_stored_size(a, images[index])}
    for annotation, position in matches:
        try:
            named = resolve_class_names(annotation, class_lists)
            if annotation.file in unrotated_files:
                named = _orient_boxes(named, images[position])
            pixel_boxes = _scale_boxes(named, images[position], dropped)
        except DatasetError as error:
            errors.setdefault(annotation.file, str(error))
            dropped.append(f"{annotation.file}: {error}")
            invalid_indices.add(position)
            continue
        # Exports often hold the same boxes in two formats; the first is enough.
        if not boxes.get(position):
            boxes[position] = pixel_boxes
        used.add(annotation.file)

    def crop_field(index: int) -> None:
        image = images[index]
        field_image = load_image(image.frames[0].digest)
        ordered = sorted(boxes[index], key=lambda box: (box[1], box))
        known = {crop.number: crop for crop in (*image.removed_crops, *(image.crops or []))}
        numbers = number_boxes(ordered, {n: crop.box for n, crop in known.items() if crop.box})
        crops = []
        for number, box in zip(numbers, ordered, strict=True):
            crop = store_image(crop_image(field_image, box), number)
            crop.box, crop.label = box, boxes[index][box]
            file = image.format_frame_name(crop)
            crop.id = known[number].id if number in known else derive_image_id(crop.digest, file)
            crops.append(crop)
        removed = [known[number] for number in sorted(known.keys() - numbers)]
        result.images[index] = replace(
            image, crops=crops, has_invalid_boxes=False, removed_crops=removed
        )

    map_in_threads(crop_field, boxes, progress)
    for position in invalid_indices - boxes.keys():
        # A damaged file does not invalidate the boxes of an earlier upload.
        if images[position].crops is None:
            result.images[position] = replace(images[position], has_invalid_boxes=True)
    for file in dict.fromkeys(annotation.file for annotation in annotations):
        if file in used:
            result.used_files.append(file)
        elif file in errors:
            result.rejected.append(SkippedFile(file, errors[file]))
        else:
            result.ignored.append(
                SkippedFile(file, "No image has the name that these boxes are for.")
            )
    if dropped:
        result.audit_issues.append(
            AuditIssue(
                "bad-boxes",
                "note",
                "Some boxes could not be used",
                f"{format_count(len(dropped), 'box or box file', 'boxes or box files')} had no "
                "area, lay outside the image, or fitted no image. They were left out.",
                len(dropped),
                names=dropped[:MAX_LISTED],
            )
        )
    return result


def _match_annotations(
    annotations: Sequence[Annotation],
    images: Sequence[ImageFile],
    path_index: PathIndex,
    dropped: list[str],
) -> list[tuple[Annotation, int]]:
    """Return (annotation, image index) pairs, with each image's best name match first."""
    candidates = defaultdict(list)
    for annotation in sorted(annotations, key=lambda annotation: annotation.file):
        for rank, name in enumerate(annotation.images):
            hints = annotation.file.replace("_", "/").replace(".", "/").split("/")
            found, match_length = (
                path_index.find_images(name, annotation.file, hints) if name else ([], 0)
            )
            if found and not path_index.is_ambiguous(found):
                newest = max(found, key=lambda index: images[index].upload_index)
                candidates[newest].append(((-rank, match_length), annotation))
                break
        else:
            if annotation.boxes:
                dropped.append(f"{annotation.file}: no single image “{annotation.images[0]}”")
    return [
        (annotation, index)
        for index, claimants in candidates.items()
        for _, annotation in sorted(claimants, key=lambda claim: claim[0], reverse=True)
    ]


def _has_stored_size(annotation: Annotation, image: ImageFile) -> bool:
    """Return whether ``annotation`` has the image's size from before its EXIF quarter turn."""
    if image.orientation < _FIRST_TRANSPOSING_ORIENTATION or annotation.size in (None, (1, 1)):
        return False
    width, height = annotation.size or (0, 0)
    return (width - height) * (image.frames[0].width - image.frames[0].height) < 0


def _orient_boxes(annotation: Annotation, image: ImageFile) -> Annotation:
    """Move the boxes as ``apply_orientation`` moved the pixels."""
    orientation, boxes = image.orientation, annotation.boxes
    width, height = annotation.size or (image.frames[0].width, image.frames[0].height)
    if orientation >= _FIRST_TRANSPOSING_ORIENTATION:
        if width != height and not _has_stored_size(annotation, image):
            return annotation
        boxes = [(label, (y0, x0, y1, x1)) for label, (x0, y0, x1, y1) in boxes]
        width, height = height, width
    if orientation in (2, 3, 6, 7):
        boxes = [(label, (width - x1, y0, width - x0, y1)) for label, (x0, y0, x1, y1) in boxes]
    if orientation in (3, 4, 7, 8):
        boxes = [(label, (x0, height - y1, x1, height - y0)) for label, (x0, y0, x1, y1) in boxes]
    return replace(annotation, boxes=boxes, size=(width, height))


def _scale_boxes(
    annotation: Annotation, image: ImageFile, dropped: list[str]
) -> dict[Box, str | None]:
    """Return the label of each box in image pixels. Invalid boxes are added to ``dropped``."""
    width, height = image.frames[0].width, image.frames[0].height
    drawn_width, drawn_height = annotation.size or (width, height)
    scale_x, scale_y = width / drawn_width, height / drawn_height
    if annotation.size != (1, 1) and abs(scale_x / scale_y - 1) > 0.02:
        raise DatasetError(
            f"Its boxes were drawn on {drawn_width:g} × {drawn_height:g} pixels, but "
            f"“{image.name}” is {width} × {height}. Export images and boxes together."
        )

    def round_corners(corners: Corners) -> Box:
        x0, x1 = (min(max(round(x * scale_x), 0), width) for x in corners[::2])
        y0, y1 = (min(max(round(y * scale_y), 0), height) for y in corners[1::2])
        return x0, y0, x1, y1

    boxes: dict[Box, str | None] = {}
    area = 0
    for number, (label, corners) in enumerate(annotation.boxes, 1):
        x0, y0, x1, y1 = box = round_corners(corners)
        if min(x1 - x0, y1 - y0) < _MIN_BOX_SIDE:
            dropped.append(f"{image.name}: box {number} has no area inside the image")
        elif boxes.setdefault(box, label) != label:
            dropped.append(f"{image.name}: box {number} repeats another with a different label")
            boxes[box] = None
        else:
            area += (x1 - x0) * (y1 - y0)
    if len(boxes) > limits.MAX_BOXES_PER_IMAGE or area > _MAX_COVERAGE * width * height:
        raise DatasetError(
            f"“{image.name}” is over the limit of {limits.MAX_BOXES_PER_IMAGE:,} boxes, or they "
            f"cover it more than {_MAX_COVERAGE} times. Cut the image into tiles."
        )
    return boxes
