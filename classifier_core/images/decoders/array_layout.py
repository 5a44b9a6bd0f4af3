"""Find the images and their labels among named arrays, and infer the meaning of the axes."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from classifier_core import limits
from classifier_core.arrays import Array
from classifier_core.errors import UnreadableImageError
from classifier_core.images.picture import DecodedFile, Picture, sample_indices
from classifier_core.text import quote_names

_MIN_SIDE = 8
#: An unnamed axis up to these lengths is channels. A longer one is slices.
_MAX_TRAILING_CHANNELS, _MAX_LEADING_CHANNELS = 16, 4
#: It may be joined to another word, as in "xtrain". The lookarounds exclude "strain", "survival",
#: "interval", "value", "valve", "latest", "intestine" and "testis".
_SPLIT_WORD = re.compile(
    r"(?<!(?<![a-z])s)(train)(?:ing)?"
    r"|(?<!survi)(?<!inter)(val)(?:id(?:ation)?)?(?!ue|ve)"
    r"|(?<!(?<![a-z])la)(test)(?:ing)?(?!in[ae]|is|ic)"
)
_IMAGE_NAME = re.compile(r"x|i|im|data|(image|img|volume|vol|frame)s?|arr_0")
_LABEL_NAME = re.compile(r"y|(label|target)s?|class(es)?|arr_1")
_AUXILIARY_NAME = re.compile(r"mask|label|border|annot|feature|(?<![a-z])(seg|gt|roi|y)(?![a-z])")


@dataclass(frozen=True)
class ImageSet:
    """The images of one variable."""

    variable: str
    #: Indexed by sample. Each sample is an image or a volume.
    samples: Array
    #: False if the variable is a single image or volume.
    is_collection: bool
    #: The values of the variables that have one for each sample, such as "label".
    columns: dict[str, list[str]] = field(default_factory=dict)


def is_conventional_name(name: str) -> bool:
    """Return whether ``name`` is one such as ``X_train``, ``images`` or ``labels``."""
    role = _parse_name(name)[1]
    return bool(_IMAGE_NAME.fullmatch(role) or _LABEL_NAME.fullmatch(role))


def find_image_sets(
    variables: Mapping[str, Array], row_counts: Collection[int] = ()
) -> list[ImageSet]:
    """Return a set for each split that the names of ``variables`` mention.

    A stack whose length is in ``row_counts``, the sizes of tables of labels, is not a volume.

    Raises
    ------
    UnreadableImageError
        If no variable is an image, or if several could be.
    """
    by_split: dict[str, dict[str, Array]] = defaultdict(dict)
    for name, array in variables.items():
        by_split[_parse_name(name)[0]][name] = array
    image_sets = []
    for split, arrays in by_split.items():
        names = [name for name, array in arrays.items() if _is_image(name, array)]
        names = [name for name in names if _IMAGE_NAME.fullmatch(_parse_name(name)[1])] or names
        if len(names) > 1:
            raise UnreadableImageError(
                f"Each of the arrays {quote_names(names)} could be the image. "
                "Save one to a file, or call it “image”."
            )
        image_sets += [_build_image_set(name, arrays, split, row_counts) for name in names]
    if not image_sets:
        raise UnreadableImageError(
            f"It holds no array of numbers with at least {_MIN_SIDE} rows and columns that could "
            "be an image. If it holds labels, save them as CSV with a column of file names."
        )
    return image_sets


def decode_array(array: Array, file_type: str, max_frames: int) -> DecodedFile:
    """Decode one image, or evenly spaced slices of a volume."""
    stack = _arrange_axes(array.squeeze())
    *leading_shape, height, width, channel_count = stack.shape
    frame_count = int(np.prod(leading_shape))
    indices = sample_indices(frame_count, max_frames)
    limits.check_image_size(width, height, len(indices) * channel_count)
    frames = [Picture.from_array(stack[np.unravel_index(i, leading_shape)].copy()) for i in indices]
    return DecodedFile(frames, file_type, [index + 1 for index in indices], frame_count)


def _arrange_axes(array: Array) -> Array:
    """Return a view of shape (frames, ..., rows, columns, channels)."""
    shape = array.shape
    if array.ndim == 2:
        return array[None, ..., None]
    if shape[-1] <= _MAX_TRAILING_CHANNELS and shape[-1] < min(shape[-3:-1]):
        return array[None]
    if shape[-3] <= _MAX_LEADING_CHANNELS:
        return np.moveaxis(array, -3, -1)[None]
    if array.ndim == 4 and shape[0] <= _MAX_LEADING_CHANNELS:
        return np.moveaxis(array, 0, -1)
    # Slices are usually square, or else larger than their number.
    is_stacked_last = shape[-2] != shape[-1] and (
        shape[-3] == shape[-2] or shape[-1] < min(shape[-3:-1])
    )
    return (np.moveaxis(array, -1, -3) if is_stacked_last else array)[..., None]


def _parse_name(name: str) -> tuple[str, str]:
    """Return the split and the rest: "train" and "x" for ``X_train`` and for ``train/x``."""
    name = name.lower()
    match = _SPLIT_WORD.search(name)
    split = match[match.lastindex or 0] if match else ""
    return split, _SPLIT_WORD.sub("", name.rpartition("/")[2]).strip("_- .")


def _is_image(name: str, array: Array) -> bool:
    has_plane = sum(side >= _MIN_SIDE for side in array.shape) >= 2
    is_auxiliary = _AUXILIARY_NAME.search(_parse_name(name)[1])
    return has_plane and array.dtype.kind in "buif" and not is_auxiliary


def _build_image_set(
    name: str, arrays: Mapping[str, Array], split: str, row_counts: Collection[int]
) -> ImageSet:
    array = arrays[name]
    others = {key: value.squeeze() for key, value in arrays.items() if key != name}
    label_counts = (
        [
            len(value)
            for key, value in others.items()
            if _LABEL_NAME.fullmatch(_parse_name(key)[1])
            and value.ndim in (1, 2)
            # A label with the shape of the image is a mask.
            and value.shape not in (array.shape[:2], array.shape[-2:])
        ]
        or [count for count in row_counts if count in (len(array), array.shape[-1])]
    )
    is_one_image = array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= _MAX_LEADING_CHANNELS)
    if array.ndim == 2 and len(array) in label_counts:
        raise UnreadableImageError(
            f"The array “{name}” has one row of {array.shape[1]:,} values for each label. "
            "Reshape it to (images, rows, columns)."
        )
    # Without labels or a split, the images may be slices of one volume, and must share a fold.
    if is_one_image or not (label_counts or split):
        samples, is_collection = array[None], False
    elif not label_counts or len(array) in label_counts:
        samples, is_collection = array, True
    elif array.shape[-1] in label_counts:
        samples, is_collection = np.moveaxis(array, -1, 0), True
    else:
        raise UnreadableImageError(
            f"The array “{name}” of shape {array.shape} does not fit the {label_counts[0]:,} "
            "labels beside it. Save one label for each image."
        )
    columns = {"split": [split] * len(samples)} if split else {}
    for key, value in others.items():
        heading = _parse_name(key)[1]
        heading = "label" if _LABEL_NAME.fullmatch(heading) else heading
        columns.update(_iterate_columns(heading, np.atleast_1d(value), len(samples)))
    return ImageSet(name, samples, is_collection, columns)


def _iterate_columns(heading: str, values: Array, count: int) -> Iterator[tuple[str, list[str]]]:
    if len(values) != count or values.dtype.kind not in "buifUS":
        return
    if values.ndim == 1:
        yield heading, list(map(_format_value, values.tolist()))
    elif heading == "label" and values.ndim == 2 and np.isin(values, (0, 1)).all():
        if (values.sum(axis=1) == 1).all():
            yield from _iterate_columns(heading, values.argmax(axis=1), count)
        else:
            for index, column in enumerate(values.T[: limits.MAX_TABLE_COLUMNS]):
                yield from _iterate_columns(f"finding {index}", column, count)


def _format_value(value: float | str | bytes) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").strip()
    if isinstance(value, float):
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    return str(value).strip()
