"""The jobs that prepare a dataset's feature matrix and its map."""

from dataclasses import replace
from pathlib import Path

from classifier_core import datasets as core
from classifier_core.arrays import Array
from classifier_core.images.margins import Margins
from classifier_core.labelling import review, sprites
from classifier_core.labelling.layout import compute_layout, order_by_detail
from classifier_core.parallel import map_in_threads, split_range
from classifier_core.progress import Progress, scale_progress
from webapp import storage
from webapp.datasets.revisions import Revision
from webapp.datasets.services.labels import read_label_state
from webapp.jobs.kinds import JobKind, Stages, StepPlan
from webapp.labelling.map import storage as map_storage
from webapp.labelling.map.services import list_outdated_steps
from webapp.labelling.models import DatasetMap, FeatureMatrix
from webapp.labelling.services.features import get_matrix_path, load_features


class FeatureWork(JobKind[FeatureMatrix]):
    kind = "features"
    task_name = "tasks.training.prepare_feature_matrix"
    model = FeatureMatrix
    is_controlled_by_viewers = True

    def plan_stages(self, row: FeatureMatrix) -> Stages:
        return [[StepPlan("embed", "Measuring the images")]]

    def execute_step(
        self, row: FeatureMatrix, step: str, output_directory: Path, progress: Progress
    ) -> Path:
        """Write the matrix, and return its destination. The features also serve later runs."""
        from classifier_core.labelling.embedding import embed_dataset

        dataset = row.dataset
        contents = dataset.read_revision(Revision.read_contents)
        destination = get_matrix_path(dataset)
        embedding = embed_dataset(contents, dataset.features_directory, progress=progress)
        embedding.save(output_directory / destination.name)
        return destination

    def commit_step(
        self, row: FeatureMatrix, step: str, output_directory: Path, result: Path
    ) -> None:
        result.parent.mkdir(parents=True, exist_ok=True)
        (output_directory / result.name).replace(result)
        storage.delete_on_commit(*set(result.parent.glob("matrix-*.npz")) - {result})


class MapWork(JobKind[DatasetMap]):
    kind = "map"
    task_name = "tasks.training.prepare_map"
    model = DatasetMap
    is_controlled_by_viewers = True

    def plan_stages(self, row: DatasetMap) -> Stages:
        return [
            [StepPlan(map_storage.REVIEW, "Checking the labels and batches")],
            [StepPlan(map_storage.LAYOUT, "Arranging the images by similarity", 5)],
        ]

    def execute_step(
        self, row: DatasetMap, step: str, output_directory: Path, progress: Progress
    ) -> Path | None:
        """Write the directory ``step``, and return its destination, or None if it is current."""
        dataset = row.dataset
        state = read_label_state(dataset)
        points = load_features(dataset, state.items)
        # After an addition, the next request measures the new images and enqueues another job.
        if points is None or not state.items or step not in list_outdated_steps(dataset, state):
            return None
        contents = replace(state.contents, items=state.items)
        uploads = review.number_uploads(contents, dataset.read_revision(Revision.read_scan))
        directory = output_directory / step
        directory.mkdir()
        if step == map_storage.LAYOUT:
            _write_layout(contents, points, uploads, directory, progress)
        else:
            key = map_storage.compute_review_key(state)
            _build_review(contents, points, uploads, key).save(directory)
        return map_storage.get_map_directory(dataset) / step

    def commit_step(
        self, row: DatasetMap, step: str, output_directory: Path, result: Path | None
    ) -> None:
        if result is not None:
            storage.delete_path(result)
            result.parent.mkdir(parents=True, exist_ok=True)
            (output_directory / step).rename(result)
            storage.delete_on_commit(*set(result.parents[1].glob("map-*")) - {result.parent})


def _write_layout(
    contents: core.Dataset, points: Array, uploads: list[str], directory: Path, progress: Progress
) -> None:
    progress(0.05)
    positions = compute_layout(points)
    order = order_by_detail(positions)
    items = [contents.items[row] for row in order]
    layout = map_storage.Layout(
        storage.generate_name(),
        [item.id for item in items],
        positions[order],
        [uploads[row] for row in order],
    )
    # Margins are rounded to whole pixels of the original, and must hide all of them.
    is_reduced = contents.margins == Margins()

    def write_sheet(rows: slice) -> None:
        images = (contents.store.load_image(i.digest, reduced=is_reduced) for i in items[rows])
        path = directory / layout.get_sheet_name(rows.start // sprites.TILES_PER_SHEET)
        path.write_bytes(sprites.render_sprite_sheet(map(contents.margins.apply_to, images)))

    sheets = split_range(len(items), sprites.TILES_PER_SHEET)
    map_in_threads(write_sheet, sheets, scale_progress(progress, 0.6, 1))
    layout.save(directory)


def _build_review(
    contents: core.Dataset, points: Array, uploads: list[str], key: str
) -> map_storage.Review:
    errors = [
        map_storage.StoredLabelError(
            image_id=contents.items[error.row].id,
            label=str(contents.items[error.row].label),
            suggested_label=error.suggested_label,
            probability=error.probability,
        )
        for error in review.list_label_errors(contents, points)
    ]
    separation = review.summarize_separation(contents, points, uploads)
    return map_storage.Review(key=key, separation=separation, label_errors=errors)
