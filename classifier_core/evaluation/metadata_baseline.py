"""Predict the classes from metadata alone, on the folds that validated the image model."""

from collections.abc import Mapping, Sequence
from datetime import date

import numpy as np

from classifier_core.arrays import Array
from classifier_core.evaluation.analysis_settings import AnalysisError
from classifier_core.evaluation.comparators import Comparator, build_comparator
from classifier_core.evaluation.folds import assign_folds
from classifier_core.evaluation.held_out import HeldOutPredictions
from classifier_core.evaluation.subgroups import MAX_SUBGROUPS, CellValue
from classifier_core.formatting import format_list

#: For predictions that have no folds: a test set's, or an external validation's.
FOLD_COUNT = 5


def _encode_column(values: Sequence[CellValue]) -> tuple[list[float] | list[str], bool]:
    """Return ``values`` as numbers with NaN, or as strings, and whether they are numbers."""
    if not any(isinstance(value, float | date) for value in values):
        return [str(value or "") for value in values], False
    numbers = (value.toordinal() if isinstance(value, date) else value for value in values)
    return [np.nan if number is None else float(number) for number in numbers], True


def predict_from_metadata(
    columns: Sequence[Sequence[CellValue]],
    truth: Array,
    groups: Array,
    folds: Array,
    class_count: int,
) -> Array:
    """Return out-of-fold probabilities, of shape (n_rows, class_count), at equal class weights."""
    # Imported here, because a run without this baseline does not load scikit-learn.
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    encoded, is_numeric = zip(*map(_encode_column, columns), strict=True)
    table, numeric_mask = np.array(encoded, dtype=object).T, np.array(is_numeric)
    imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    model = make_pipeline(
        make_column_transformer(
            (make_pipeline(imputer, StandardScaler()), numeric_mask),
            (OneHotEncoder(handle_unknown="ignore", max_categories=MAX_SUBGROUPS), ~numeric_mask),
        ),
        LogisticRegression(class_weight="balanced", max_iter=1000),
    )
    probabilities = np.zeros((len(truth), class_count))
    for is_fold in (folds == fold for fold in np.unique(folds)):
        # A patient can be in several folds where the folds are sites.
        is_fitted = ~np.isin(groups, groups[is_fold])
        if len(np.unique(truth[is_fitted])) < 2:
            raise AnalysisError("Too few patients of each class remain to fit it in every fold.")
        model.fit(table[is_fitted], truth[is_fitted])
        probabilities[np.ix_(is_fold, model.classes_)] = model.predict_proba(table[is_fold])
    return probabilities


def score_metadata_baseline(
    held_out: HeldOutPredictions,
    positives: Sequence[int],
    columns: Mapping[str, Sequence[CellValue]],
) -> Comparator:
    """Compare ``held_out`` with a logistic regression on ``columns``. Raises ``AnalysisError``."""
    truth, folds = held_out.truth, held_out.folds
    if folds is None:
        folds = assign_folds(truth, held_out.groups, FOLD_COUNT, seed=0)
    probabilities = predict_from_metadata(
        list(columns.values()), truth, held_out.groups, folds, len(held_out.classes)
    )
    return build_comparator(
        format_list(list(columns)),
        held_out,
        positives,
        probabilities.argmax(axis=1),
        probabilities[:, list(positives)].sum(axis=1),
    )
