"""Select the images to label next, with their suggestions and the score so far."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from classifier_core import datasets as core
from classifier_core.arrays import Array
from webapp.accounts.models import User
from webapp.datasets.models import Dataset
from webapp.datasets.services.labels import LabelState, read_label_state
from webapp.jobs.models import Job, Status
from webapp.labelling import schemas
from webapp.labelling.services import features, reservations

if TYPE_CHECKING:
    from classifier_core.labelling.suggestions import Suggestions


def count_labels(state: LabelState) -> schemas.LabelCounts:
    labels = Counter(item.label for item in state.items)
    provenances = Counter(item.provenance for item in state.items)
    return schemas.LabelCounts(
        classes=[schemas.ClassCount(name=n, image_count=labels[n]) for n in state.class_names],
        labelled_count=len(state.items) - labels[None],
        undecided_count=provenances["undecided"],
        remaining_count=sum(map(_is_open, state.items)),
        test_count=provenances["random"],
    )


def list_test_rows(state: LabelState) -> list[int]:
    """Return the rows of the test sample in random order. Those labelled as such stay in it."""
    # Imported here, since it would slow the site's start-up.
    from classifier_core.labelling.sampling import select_test_sample

    labelled = [row for row, item in enumerate(state.items) if item.provenance == "random"]
    return list(dict.fromkeys([*select_test_sample(state.contents).tolist(), *labelled]))


def build_queue(user: User, dataset: Dataset, query: schemas.QueueQuery) -> schemas.LabelQueue:
    """Return and reserve the next images for ``user``. It enqueues the features' job if needed."""
    state = read_label_state(dataset)
    items = state.items
    test_rows = list_test_rows(state) if query.has_test_sample and items else []
    held_rows = {state.indices[each] for each in query.held_ids if each in state.indices}
    reserved_ids = reservations.read_other_reservations(user, dataset)
    available = {row for row, item in enumerate(items) if _is_open(item)} - held_rows
    reserved = {row for row in available if items[row].id in reserved_ids}

    suggestions = progress = None
    if (points := features.load_features(dataset, items)) is not None:
        undecided = {row for row, item in enumerate(items) if item.provenance == "undecided"}
        skipped_rows = sorted(undecided | held_rows | reserved)
        suggestions = _fit_suggestions(state, points, test_rows, skipped_rows, query.count)
    elif items:
        progress = _describe_progress(features.request_features(user, dataset))

    def describe_images(rows: Sequence[int]) -> list[schemas.RequestedImage]:
        """Reserved images come last, and from the end that their holder reaches last."""
        rows = [row for row in dict.fromkeys(rows) if row in available]
        rows = [r for r in rows if r not in reserved] + [r for r in rows[::-1] if r in reserved]
        return [
            schemas.RequestedImage(
                image_id=items[row].id,
                file=items[row].file,
                digest=items[row].digest,
                suggestion=_get_suggestion(suggestions, row),
            )
            for row in rows[: query.count]
        ]

    # The items are in digest order, which is random. That serves until there is a ranking.
    ranked_rows = suggestions.requested_rows.tolist() if suggestions else []
    images = describe_images([*ranked_rows, *sorted(available.difference(test_rows))])
    test_images = describe_images(test_rows)
    # Reserving another user's images would make both users take them from the same end.
    new_ids = {image.image_id for image in images + test_images} - reserved_ids
    reservations.reserve_images(user, dataset, [*query.held_ids, *new_ids])
    return schemas.LabelQueue(
        images=images,
        test_images=test_images,
        held_suggestions={
            items[row].id: suggestion
            for row in held_rows
            if (suggestion := _get_suggestion(suggestions, row))
        },
        score=_get_score(suggestions),
        features=progress,
        counts=count_labels(state),
    )


def _is_open(item: core.Item) -> bool:
    return item.label is None and item.provenance != "undecided"


def _fit_suggestions(
    state: LabelState, points: Array, test_rows: list[int], skipped_rows: list[int], count: int
) -> Suggestions:
    from classifier_core.labelling.suggestions import suggest_labels

    labels = [item.label for item in state.items]
    for row in test_rows:
        # A label that was not requested at random would bias the score.
        if state.items[row].provenance != "random":
            labels[row] = None
    groups = state.contents.compute_linked_groups()
    return suggest_labels(
        points, labels, groups, test_rows=test_rows, skipped_rows=skipped_rows, count=count
    )


def _get_suggestion(suggestions: Suggestions | None, row: int) -> schemas.Suggestion | None:
    if suggestions is None or (label := suggestions.get_label(row)) is None:
        return None
    return schemas.Suggestion(label=label, probability=float(suggestions.probabilities[row]))


def _get_score(suggestions: Suggestions | None) -> schemas.SampleScore | None:
    if suggestions is None or (score := suggestions.test_score) is None:
        return None
    return schemas.SampleScore(
        balanced_accuracy=score.balanced_accuracy,
        interval=score.intervals["balanced_accuracy"],
        image_count=score.images,
    )


def _describe_progress(job: Job | None) -> schemas.FeatureProgress:
    """Without ``job``, the features wait for an import or an edit to end."""
    shown = job or Job(status=Status.QUEUED)
    return schemas.FeatureProgress(
        job_id=shown.pk,
        status=shown.status,
        progress=shown.progress,
        time_left=shown.time_left,
        error=shown.error,
    )
