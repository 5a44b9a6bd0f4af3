"""Feature selection for one layer, without loading all features of all rows at once."""

from collections.abc import Sequence
from dataclasses import dataclass

from classifier_core.evaluation.sampling import sample_stratified
from classifier_core.features.patches import Grid
from classifier_core.methods.base import IncaCurve, TrainingSet
from classifier_core.methods.patches.predictor import FeatureSubset
from classifier_core.methods.patches.settings import PatchSettings
from classifier_core.parallel import map_in_threads, split_range
from classifier_core.progress import Progress, scale_progress
from classifier_core.selection.chi_square import ChiSquareResult, compute_chi_square
from classifier_core.selection.inca import sweep_sizes
from classifier_core.selection.min_max import fit_min_max
from classifier_core.selection.nca import NcaBudget, fit_nca_weights, rank_by_weight

#: Limits on the rows, and on rows x columns, from which NCA's budget solver samples.
MAX_NCA_ROWS, MAX_NCA_VALUES = 12_800, 2**27
#: INCA's time grows with the square of its rows.
MAX_INCA_ROWS = 5_000
#: Limits on the columns, and on rows x columns, in one chi-square task.
MAX_CHI_SQUARE_COLUMNS, MAX_CHI_SQUARE_VALUES = 4096, 2**25


@dataclass(frozen=True)
class Selection:
    columns: FeatureSubset
    #: Text for the report, by heading.
    facts: dict[str, str]
    inca: IncaCurve | None = None


def select_features(
    settings: PatchSettings, grids: Sequence[Grid], training: TrainingSet, progress: Progress
) -> Selection:
    """Reduce a layer's features by chi-square, NCA and INCA, as ``settings.selector`` specifies."""
    columns, max_features = FeatureSubset.from_grids(grids), settings.max_features
    if "chi-square" in settings.selector and len(columns) > max_features:
        chi_square = _compute_layer_chi_square(grids, training, scale_progress(progress, 0, 0.6))
        columns, progress = (
            columns.select_columns(chi_square.select_best(max_features)),
            scale_progress(progress, 0.6, 1),
        )
    uses_inca = "inca" in settings.selector
    if not uses_inca and (settings.selector != "nca" or len(columns) <= max_features):
        return Selection(columns, {})

    n_rows = count_nca_rows(settings, len(training.labels), len(columns))
    rows = sample_stratified(training.labels, n_rows, training.seed)
    X, labels = columns.read_values(training.features.select_rows(rows)), training.labels[rows]
    X = fit_min_max(X).transform(X)
    weights = fit_nca_weights(
        X, labels, settings.nca_solver, training.seed, scale_progress(progress, 0, 0.6)
    )
    ranking = rank_by_weight(weights)[:max_features]
    facts = {f"NCA ({settings.nca_solver})": str(NcaBudget.for_solver(settings.nca_solver, n_rows))}
    if not uses_inca:
        return Selection(columns.select_columns(ranking), facts)

    inca_rows = sample_stratified(labels, MAX_INCA_ROWS, training.seed)
    sweep = sweep_sizes(
        X[inca_rows[:, None], ranking],
        labels[inca_rows],
        training.folds[rows[inca_rows]],
        settings.min_features,
        balanced=training.balance_classes,
        progress=scale_progress(progress, 0.6, 1),
    )
    facts["INCA"] = f"one nearest neighbour, cross-validated on {len(inca_rows):,} images"
    curve = IncaCurve(
        sizes=sweep.sizes.tolist(), errors=sweep.errors.tolist(), chosen=sweep.best_size
    )
    return Selection(columns.select_columns(ranking[: sweep.best_size]), facts, curve)


def count_nca_rows(settings: PatchSettings, n_rows: int, n_columns: int) -> int:
    """Return the number of rows to pass to NCA."""
    if settings.nca_solver == "full":
        return n_rows
    return min(n_rows, MAX_NCA_ROWS, MAX_NCA_VALUES // n_columns)


def _compute_layer_chi_square(
    grids: Sequence[Grid], training: TrainingSet, progress: Progress
) -> ChiSquareResult:
    width = min(MAX_CHI_SQUARE_COLUMNS, MAX_CHI_SQUARE_VALUES // len(training.labels))
    chunks = [
        (grid.name, columns) for grid in grids for columns in split_range(grid.feature_count, width)
    ]

    def compute_chunk(chunk: tuple[str, slice]) -> ChiSquareResult:
        return compute_chi_square(training.features.read_block(*chunk), training.labels)

    return ChiSquareResult.concatenate(map_in_threads(compute_chunk, chunks, progress))
