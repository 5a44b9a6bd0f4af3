"""Recognise the photographs of a slide's label and glass, which show names and barcodes."""

import re
from collections.abc import Sequence
from typing import Any

SLIDE_PHOTOGRAPH_REASON = (
    "It is a slide's label, macro or overview photograph, which can show a name and is never "
    "stored. Give the scanned image."
)

_WORD = r"(slide[ _]?)?(label|macro|overview|thumbnail|preview)([ _]?image)?"
#: As in "Macro", "label image" and "slide.svs [macro image]", but not "GFP label".
_SERIES_NAME = re.compile(rf"(^|\[|#\d+ | - ){_WORD}\]?$", re.I)
#: Aperio and Philips write the word at the start of a line, and Ventana as the whole description.
_DESCRIPTION = re.compile(rf"^{_WORD}( \d+x\d+| -|\s*$)", re.I | re.M)


def remove_slide_photographs(stacks: Sequence[Any]) -> list[Any]:
    """Return the tifffile series in ``stacks`` that show the specimen."""
    # Converters drop the names. Only the scanned regions are pyramids.
    pyramid_areas = [_get_area(series) for series in stacks if series.is_pyramidal]
    return [
        series
        for series in stacks
        if not _SERIES_NAME.search(series.name or "")
        and not _DESCRIPTION.search(series.keyframe.description[:200])
        and (series.is_pyramidal or _get_area(series) >= max(pyramid_areas, default=0))
    ]


def _get_area(series: Any) -> int:
    return int(series.keyframe.imagewidth * series.keyframe.imagelength)
