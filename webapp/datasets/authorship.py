"""Record who brought the labels that an upload or a table adds to a dataset."""

from classifier_core import datasets as core
from webapp.datasets.models import build_author
from webapp.datasets.revisions import Revision


def record_importer(
    revision: Revision, before: core.Dataset, after: core.Dataset, user_id: int
) -> None:
    """Make ``user_id`` the author of each imported label that is new in the draft ``revision``."""
    earlier = {item.id: item.label for item in before.items + before.excluded_items}
    choices, author = revision.read_choices(), build_author(user_id)
    authors = {
        item.id: author
        for item in after.items + after.excluded_items
        if item.label not in (None, earlier.get(item.id))
        and item.id not in choices.labels_by_image_id
    }
    if authors:
        revision.write_choices(choices.record_authors(authors))
