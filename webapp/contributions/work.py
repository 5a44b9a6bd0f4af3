"""The job that applies a dataset's pending contributions: new images, and changed labels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from classifier_core import datasets as core
from classifier_core.datasets.scan import hash_patient_id
from classifier_core.errors import DatasetError
from classifier_core.progress import Progress, scale_progress
from classifier_core.text import format_count
from webapp.contributions.models import Contribution
from webapp.contributions.reviews import ReviewedLabel, find_class_name
from webapp.datasets.history import EditHistory
from webapp.datasets.models import Dataset, build_author
from webapp.datasets.revisions import Revision, derive_patient_key
from webapp.datasets.work import ImportWork
from webapp.jobs.kinds import Stages, StepPlan
from webapp.predictions.object_reviews import parse_box_key
from webapp.predictions.services.case_images import StoredImageError, load_image

if TYPE_CHECKING:
    from classifier_core.datasets.scanning.contributed_images import ContributedSource


class ContributionWork(ImportWork):
    kind = "contribution"
    task_name = "tasks.datasets.apply_contributions"

    def plan_stages(self, row: Dataset) -> Stages:
        return [[StepPlan("contribute", "Adding the contributed images and labels")]]

    def execute_step(
        self, row: Dataset, step: str, output_directory: Path, progress: Progress
    ) -> Any:
        """Write a pack and a revision, and return the unsaved contributions that they apply."""
        from classifier_core.datasets.scanning.contributed_images import add_contributed_images

        pending = row.contributions.filter_active().filter(is_pending=True)
        contributions = list(pending.select_related("case", "user"))
        scan, choices = core.Scan(), core.Choices(label_from="none", group_from="none")
        history = EditHistory()
        if row.revision_key:
            scan, choices = row.read_revision(Revision.read_inputs)
            history = row.read_revision(Revision.read_history)
        scan, added_ids = add_contributed_images(
            scan,
            row.store,
            output_directory / "pixels",
            _iterate_sources(contributions, scale_progress(progress, 0, 0.6)),
            scale_progress(progress, 0.6, 0.9),
        )
        if not scan.images:
            raise DatasetError("The images of these cases are gone. Send them again.")
        for contribution in contributions:
            for key in contribution.labels.keys() - contribution.image_ids.keys():
                contribution.image_ids[key] = added_ids.get((contribution.source_name, key))
        stored_ids = set(scan.map_files_to_ids().values())
        revision = Revision(output_directory / "revision", row.store)
        labelled = _apply_labels(row, choices, contributions, stored_ids)
        revision.write(scan, labelled, keep_table=row.keep_table)
        history = _record_edits(history, contributions, set(added_ids.values()))
        revision.write_history(history, choices, keep_table=row.keep_table)
        return contributions

    def commit_step(self, row: Dataset, step: str, output_directory: Path, result: Any) -> None:
        super().commit_step(row, step, output_directory, row.table_expires_at)
        latest_labels = dict(row.contributions.select_for_update().values_list("pk", "labels"))
        for contribution in result:
            Contribution.objects.filter(pk=contribution.pk).update(
                image_ids=contribution.image_ids,
                applied_labels=contribution.labels,
                # The review may have changed while the step ran.
                is_pending=latest_labels.get(contribution.pk) != contribution.labels,
            )


def _iterate_sources(
    contributions: list[Contribution], progress: Progress
) -> Iterator[ContributedSource]:
    """Yield the images that no earlier job processed, one case at a time."""
    from classifier_core.datasets.scanning.contributed_images import ContributedSource
    from classifier_core.images.picture import crop_image

    for index, contribution in enumerate(contributions):
        progress(index / len(contributions))
        keys = [key for key in contribution.labels if key not in contribution.image_ids]
        images = {}
        # The case may have been deleted since the job started.
        with suppress(StoredImageError):
            if keys and contribution.case:
                image = load_image(contribution.case)
                images = {k: crop_image(image, parse_box_key(k)) if k else image for k in keys}
        group, hashes = contribution.group_key or None, []
        if group and contribution.case:
            hashes = sorted(hash_patient_id(contribution.case.reference, derive_patient_key()))
        yield ContributedSource(contribution.source_name, group, hashes, images)


def _apply_labels(
    dataset: Dataset, choices: core.Choices, contributions: list[Contribution], stored_ids: set[str]
) -> core.Choices:
    """Return ``choices`` with the changed reviews. A label that someone else has edited stays."""
    classes = choices.list_classes()

    def resolve_label(contribution: Contribution, review: ReviewedLabel) -> str | None:
        is_editor = dataset.is_editable_by(contribution.user)
        return find_class_name(choices, classes, review.label, is_editor=is_editor)

    cleared_ids, authors = [], {}
    ids_by_label = defaultdict(list)
    for contribution in contributions:
        for key, image_id in contribution.image_ids.items():
            review, applied = contribution.labels[key], contribution.applied_labels.get(key)
            if image_id not in stored_ids or review == applied:
                continue
            author = choices.authors_by_image_id.get(image_id)
            if author and author[0] != (applied and ReviewedLabel(*applied).user_id):
                continue
            cleared_ids.append(image_id)
            review = review and ReviewedLabel(*review)
            if review and (class_name := resolve_label(contribution, review)):
                ids_by_label[class_name, review.origin].append(image_id)
                authors[image_id] = build_author(review.user_id)
    choices = choices.clear_labels(cleared_ids)
    for (class_name, origin), image_ids in ids_by_label.items():
        choices = choices.relabel_images(image_ids, class_name, origin)
    return choices.record_authors(authors)


def _record_edits(
    history: EditHistory, contributions: list[Contribution], added_ids: set[str]
) -> EditHistory:
    """List each contributor's images as an addition, which the dataset's owner can undo."""
    ids_by_user: dict[int, list[str]] = defaultdict(list)
    for contribution in contributions:
        ids_by_user[contribution.user_id] += added_ids.intersection(contribution.image_ids.values())
    for user_id, image_ids in ids_by_user.items():
        if image_ids:
            summary = f"Contributed {format_count(len(image_ids), 'image')}"
            history = history.record_addition(summary, user_id, sorted(image_ids), [])
    for user_id in {each.user_id for each in contributions if _has_changed_review(each)}:
        history = history.record_addition(
            "Changed the review of contributed cases", user_id, [], []
        )
    return history


def _has_changed_review(contribution: Contribution) -> bool:
    applied = contribution.applied_labels
    return any(contribution.labels[key] != review for key, review in applied.items())
