"""Map each kind of step to its function in ``steps/``."""

from pathlib import Path

from classifier_core.progress import Progress
from classifier_core.runs import stages
from classifier_core.runs.directory import RunDirectory
from classifier_core.runs.stages import Step
from classifier_core.runs.steps import (
    detector,
    extract,
    fields,
    final,
    fold,
    index_images,
    paper,
    prepare,
    report,
)


def dispatch_step(
    run: RunDirectory, step: Step, output_directory: Path, progress: Progress
) -> object:
    """Return the step's storable output. Only the report step writes to ``output_directory``."""
    # Importing the method registers the storable classes in earlier steps' outputs.
    run.settings.build_method()
    match step.kind, step.index:
        case stages.PREPARE, _:
            return prepare.fit_preprocessor(run)
        case stages.EXTRACT, int(chunk):
            extract.extract_chunk(run, chunk, progress)
            return None
        case stages.FOLD, int(fold_index):
            return fold.validate_fold(run, fold_index, progress)
        case stages.PAPER, _:
            return paper.run_paper_protocol(run, progress)
        case stages.FINAL, _:
            return final.fit_final_model(run, progress)
        case stages.INDEX_IMAGES, _:
            return index_images.index_images(run, progress)
        case stages.DETECTOR, _:
            return detector.train_detector(run, progress)
        case stages.FIELDS, int(fold_index):
            return fields.count_held_out_fields(run, fold_index, progress)
    return report.write_results(run, output_directory, progress)
