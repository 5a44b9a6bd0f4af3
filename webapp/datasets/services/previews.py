"""Render previews of a dataset's images, and cache the thumbnails of large ones."""

from dataclasses import astuple, dataclass
from typing import Literal
from urllib.parse import urlencode

from classifier_core.cache_files import read_cache_file, write_cache_file
from classifier_core.datasets.pixels.margin_erasure import erase_margins
from classifier_core.images.margins import Margins
from classifier_core.images.previews import render_preview
from webapp.datasets.models import Dataset

PreviewKind = Literal["thumbnail", "full", "uncut"]

THUMBNAIL_SIDE = 200
FULL_SIDE = 1400
#: Smaller images decode fast enough without a cached thumbnail.
_CACHED_ABOVE_PIXELS = 500_000


@dataclass(frozen=True)
class Preview:
    dataset: Dataset
    digest: str
    kind: PreviewKind
    #: Cropped or blanked, as for training.
    margins: Margins
    #: Blanked before ``margins`` is applied.
    hidden_margins: Margins

    @property
    def cache_key(self) -> str:
        margins = map(_format_margins, (self.margins, self.hidden_margins))
        return "-".join([self.digest, self.kind, *margins])

    def render_image(self) -> bytes:
        """Return the encoded preview, from the thumbnail cache if it is there."""
        dataset, is_thumbnail = self.dataset, self.kind == "thumbnail"
        cache_path = dataset.thumbnails_directory / self.cache_key
        if (cached := read_cache_file(cache_path)) is not None:
            return cached
        # Margins are rounded to whole pixels of the original, and must hide all of them.
        is_reduced = is_thumbnail and self.margins == self.hidden_margins == Margins()
        image = dataset.store.load_image(self.digest, reduced=is_reduced)
        image = erase_margins(image, self.hidden_margins)
        data = render_preview(image, THUMBNAIL_SIDE if is_thumbnail else FULL_SIDE, self.margins)
        is_large = image.width * image.height > _CACHED_ABOVE_PIXELS
        # An active job may be an erasure, which this write could outlive.
        is_idle = not (dataset.job and dataset.job.active)
        if is_thumbnail and is_large and is_idle and self.margins == Margins(**dataset.margins):
            write_cache_file(cache_path, data)
        return data


def build_margins_query(margins: Margins) -> str:
    """Return the query string that makes an image URL apply ``margins``, such as a run's."""
    return urlencode({"margins": _format_margins(margins)})


def parse_margins(text: str) -> Margins:
    """Parse "left_top_right_bottom_blank". Raise ValueError or DatasetError if it is invalid."""
    left, top, right, bottom, blank = map(float, text.split("_"))
    return Margins(left, top, right, bottom, bool(blank))


def _format_margins(margins: Margins) -> str:
    return "_".join(str(float(value)) for value in astuple(margins))
