"""Scaling each column to 0..1, which is the scale on which NCA and INCA measure distances."""

import numpy as np

from classifier_core.arrays import Array
from classifier_core.classifiers.base import Scaling


def fit_min_max(X: Array) -> Scaling:
    """Fit the scaling that maps each column of ``X`` onto 0..1.

    New rows are not clipped. A constant column is divided by 1, so that new values in it stay
    finite.

    Parameters
    ----------
    X : ndarray of shape (n_rows, n_features)

    Returns
    -------
    scaling : Scaling
        In float32, unless ``X`` needs more.
    """
    precision = np.result_type(X.dtype, np.float32)
    minima = X.min(axis=0).astype(precision)
    ranges = X.max(axis=0) - minima
    return Scaling(minima, np.where(ranges > 0, ranges, 1))
