"""Select among the alternative readings that a scan stores, and ask where the evidence is weak.

A scan keeps both the channel files and their merged image, and every image that may be derived,
so that the researcher can choose after the upload itself has been deleted.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from classifier_core.datasets.ambiguities import Ambiguity, AmbiguityOption
from classifier_core.datasets.audit_issues import SkippedFile
from classifier_core.datasets.choices import Choices
from classifier_core.datasets.scan import ImageFile, Scan
from classifier_core.text import format_count, quote_names

_DERIVED_REASON = "It seems to be computed from another image, like a mask or a probability map."


def select_images(scan: Scan, choices: Choices) -> tuple[Scan, list[Ambiguity]]:
    """Return a view of ``scan`` with the images that ``choices`` selects, and what is unresolved.

    Under "auto", the first option of each ambiguity applies. The view must not be saved.
    """
    related = [image for image in scan.images if image.relation]
    if not related:
        return scan, []
    derived = [image for image in related if image.relation == "possibly derived"]
    merged = [image for image in related if image.relation != "possibly derived"]
    channel_names = {name for image in merged for name in image.sources or ()}
    hidden = {image.name for image in merged} if choices.channels == "separate" else channel_names
    ignored = [] if choices.derived == "keep" else [image.name for image in derived]
    hidden = hidden | set(ignored)
    images = [image for image in scan.images if image.name not in hidden]
    ambiguities = []
    doubtful = [image for image in merged if image.relation == "possible channels"]
    if doubtful and choices.channels == "auto":
        separate_count = len(images) - len(merged) + len(channel_names)
        ambiguities.append(_build_channel_ambiguity(doubtful[0], len(images), separate_count))
    if derived and choices.derived == "auto":
        ambiguities.append(_build_derived_ambiguity(derived, len(images)))
    skipped = [SkippedFile(name, _DERIVED_REASON) for name in ignored]
    return replace(scan, images=images, ignored=scan.ignored + skipped), ambiguities


def add_related_files(scan: Scan, names: Collection[str]) -> set[str]:
    """Return ``names`` with the other readings of those files, and the images derived from them."""
    found = set(names)
    # Twice, since a derived image can precede the merged image that links its source.
    for image in [image for image in scan.images if image.sources] * 2:
        family = {image.name, *(image.sources or ())}
        if not found.isdisjoint(family):
            found |= family
    return found


def _build_channel_ambiguity(
    example: ImageFile, merged_count: int, separate_count: int
) -> Ambiguity:
    merged, separate = format_count(merged_count, "image"), format_count(separate_count, "image")
    return Ambiguity(
        "channels",
        f"Are files such as {quote_names(example.sources or ())} the channels of one image?",
        [
            AmbiguityOption.from_choices("Channels of one image", merged, channels="merge"),
            AmbiguityOption.from_choices("Separate images", separate, channels="separate"),
        ],
    )


def _build_derived_ambiguity(derived: Sequence[ImageFile], image_count: int) -> Ambiguity:
    without, including = (format_count(image_count + n, "image") for n in (0, len(derived)))
    return Ambiguity(
        "derived",
        f"Were files such as “{derived[0].name}” computed from other images, such as "
        f"{quote_names(derived[0].sources or ())}? Training on masks or probability maps gives "
        "a misleading score.",
        [
            AmbiguityOption.from_choices("Computed: leave them out", without, derived="ignore"),
            AmbiguityOption.from_choices("Images of their own", including, derived="keep"),
        ],
    )
