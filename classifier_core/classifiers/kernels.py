"""SVM kernel functions, evaluated from dot products."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from classifier_core.arrays import Array
from classifier_core.jit import compile_kernel
from classifier_core.serialization import storable

_GAUSSIAN = 0
DEGREES = {"gaussian": _GAUSSIAN, "linear": 1, "quadratic": 2, "cubic": 3}

#: numba fastmath flags that allow vectorisation and preserve infinities and NaN.
VECTOR_MATH = {"contract", "reassoc", "nsz", "arcp"}


@storable("kernel")
@dataclass(frozen=True)
class Kernel:
    """``(1 + gamma x.y) ** degree - 1``, or with degree 0, ``exp(-gamma |x - y|^2) - 1``.

    An SVM's weights sum to zero, so the ``- 1`` changes no decision. It keeps the precision of a
    wide kernel, whose values would all lie close to 1.
    """

    degree: int
    gamma: float

    def evaluate_products(self, products: Array, row_norms: Array, column_norms: Array) -> Array:
        """Return kernel values (n, m) from dot products (n, m) and squared norms, (n,) and (m,)."""
        if self.degree == _GAUSSIAN:
            return np.expm1(self.gamma * (2 * products - row_norms[:, None] - column_norms))
        t = self.gamma * products
        return t if self.degree == 1 else t * (2 + t) if self.degree == 2 else t * (3 + t * (3 + t))


#: Returns the dot products unchanged, for a matrix that already holds kernel values.
IDENTITY_KERNEL = Kernel(1, 1.0)


@njit(inline="always", fastmath=VECTOR_MATH)
def approximate_expm1(x: np.float32) -> np.float32:
    """Return ``exp(x) - 1`` for x <= 0, to float32 precision. Unlike libm's, it vectorises."""
    one, two = np.float32(1), np.float32(2)
    t = max(x, np.float32(-20)) * np.float32(1 / 32)
    e = np.float32(1 / 24) + t * (np.float32(1 / 120) + t * np.float32(1 / 720))
    e = t * (one + t * (np.float32(1 / 2) + t * (np.float32(1 / 6) + t * e)))
    for _ in range(5):  # Each pass doubles the exponent.
        e *= two + e
    return e


@compile_kernel(fastmath=VECTOR_MATH)
def _compute_kernel_row(
    products: Array, norm: np.float32, norms: Array, degree: int, gamma: np.float32, out: Array
) -> None:
    """Write one row of ``Kernel.evaluate_products`` to ``out``."""
    if degree == _GAUSSIAN:
        for j in range(len(out)):
            exponent = gamma * (products[j] + products[j] - norm - norms[j])
            out[j] = approximate_expm1(min(exponent, np.float32(0)))
    else:
        linear, quadratic = np.float32(degree), np.float32(degree * (degree - 1) // 2)
        cubic = np.float32(degree == 3)
        for j in range(len(out)):
            t = gamma * products[j]
            out[j] = t * (linear + t * (quadratic + t * cubic))


@compile_kernel()
def fill_kernel_tile(
    products: Array, row_norms: Array, norms: Array, degree: int, gamma: np.float32, out: Array
) -> None:
    """Write ``Kernel.evaluate_products`` to ``out``, in float32."""
    for i in range(len(products)):
        _compute_kernel_row(products[i], row_norms[i], norms, degree, gamma, out[i])


@compile_kernel()
def fill_kernel_block(
    products: Array, norms: Array, rows: Array, degree: int, gamma: np.float32, block: Array
) -> None:
    """Write the kernel matrix of the row indices ``rows`` to ``block``."""
    gathered, row_norms = np.empty(len(rows), np.float32), np.empty(len(rows), np.float32)
    for i in range(len(rows)):
        row_norms[i] = norms[rows[i]]
    for i in range(len(rows)):
        row = products[rows[i]]
        for j in range(len(rows)):
            gathered[j] = row[np.uint64(rows[j])]
        _compute_kernel_row(gathered, row_norms[i], row_norms, degree, gamma, block[i])


@compile_kernel(fastmath=VECTOR_MATH)
def add_weighted_kernel_rows(
    products: Array,
    norms: Array,
    rows: Array,
    degree: int,
    gamma: np.float32,
    weights: Array,
    sums: Array,
) -> None:
    """Add ``weights @ kernel(rows, all rows)`` to ``sums``, without storing the kernel."""
    values = np.empty(len(norms), np.float32)
    for i in range(len(rows)):
        _compute_kernel_row(products[rows[i]], norms[rows[i]], norms, degree, gamma, values)
        for k in range(len(weights)):
            weight, total = weights[k, i], sums[k]
            if weight != 0:
                for j in range(len(values)):
                    total[j] += weight * values[j]
