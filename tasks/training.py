"""The tasks of the `train` queue: the steps of a run, in order, and the work on its results."""

from tasks.base import step_task
from webapp.jobs.runner import run_step


@step_task
def prepare_run(step_id: int) -> None:
    """Fit the preprocessor."""
    run_step(step_id)


@step_task
def extract_features(step_id: int) -> None:
    """Extract and cache the features of one chunk of the run's images."""
    run_step(step_id)


@step_task
def score_paper_protocol(step_id: int) -> None:
    """Score the method with its paper's protocol."""
    run_step(step_id)


@step_task
def fit_final_model(step_id: int) -> None:
    """Fit the model on all training images."""
    run_step(step_id)


@step_task
def fit_fold(step_id: int) -> None:
    """Fit one cross-validation fold, and predict its held-out images."""
    run_step(step_id)


@step_task
def index_images(step_id: int) -> None:
    """Index the training images, for out-of-distribution and overlap checks."""
    run_step(step_id)


@step_task
def train_detector(step_id: int) -> None:
    """Train the object detector."""
    run_step(step_id)


@step_task
def count_fields(step_id: int) -> None:
    """Count the objects in one fold's held-out fields."""
    run_step(step_id)


@step_task
def build_report(step_id: int) -> None:
    """Write the report, the figures and the model file."""
    run_step(step_id)


@step_task
def publish_run(step_id: int) -> None:
    """Write the catalogue of scored images, and register the model."""
    run_step(step_id)


@step_task
def validate_externally(step_id: int) -> None:
    """Score a model on another dataset."""
    run_step(step_id)


@step_task
def prepare_feature_matrix(step_id: int) -> None:
    """Extract the features of a dataset, and reduce them to the matrix that labelling uses."""
    run_step(step_id)


@step_task
def compare_versions(step_id: int) -> None:
    """Score two model versions on the images that both held out."""
    run_step(step_id)


@step_task
def prepare_map(step_id: int) -> None:
    """Lay out a dataset's images by similarity, or check its labels and batches."""
    run_step(step_id)


@step_task
def export_download(step_id: int) -> None:
    """Write a run's result archive or feature table."""
    run_step(step_id)


@step_task
def run_experiment_step(step_id: int) -> None:
    """Execute one step of an experiment: extraction, a fold of one variant, or its report."""
    run_step(step_id)
