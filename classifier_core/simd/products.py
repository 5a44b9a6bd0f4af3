"""Products of small matrices, in tiles whose sums stay in registers."""

from classifier_core.arrays import Array
from classifier_core.simd.vectors import (
    Vectors,
    broadcast,
    compile_vector_function,
    sum_lanes,
)


@compile_vector_function
def write_dot_products(left: Vectors, right: Vectors, products: Array, upper_only: bool) -> None:
    """Write ``left @ right.T``. With ``upper_only``, entries below the diagonal are undefined."""
    row_count, column_count = products.shape
    for i0 in range(0, row_count, 3):
        # A tile at the edge repeats the last row or column.
        i1, i2 = min(i0 + 1, row_count - 1), min(i0 + 2, row_count - 1)
        for j0 in range(i0 * upper_only, column_count, 2):
            j1 = min(j0 + 1, column_count - 1)
            sum00 = sum01 = sum10 = sum11 = sum20 = sum21 = broadcast(0)
            for k in range(left.shape[1]):
                left0, left1, left2 = left[i0, k], left[i1, k], left[i2, k]
                right0, right1 = right[j0, k], right[j1, k]
                sum00, sum01 = sum00 + left0 * right0, sum01 + left0 * right1
                sum10, sum11 = sum10 + left1 * right0, sum11 + left1 * right1
                sum20, sum21 = sum20 + left2 * right0, sum21 + left2 * right1
            products[i0, j0], products[i0, j1] = sum_lanes(sum00), sum_lanes(sum01)
            products[i1, j0], products[i1, j1] = sum_lanes(sum10), sum_lanes(sum11)
            products[i2, j0], products[i2, j1] = sum_lanes(sum20), sum_lanes(sum21)


@compile_vector_function
def write_matrix_product(left: Array, right: Vectors, product: Vectors) -> None:
    """Write ``left @ right``. The number of rows of ``left`` must be a multiple of 4."""
    for j in range(right.shape[1]):
        for i in range(0, left.shape[0], 4):
            sum0 = sum1 = sum2 = sum3 = broadcast(0)
            for k in range(left.shape[1]):
                values = right[k, j]
                sum0, sum1 = sum0 + left[i, k] * values, sum1 + left[i + 1, k] * values
                sum2, sum3 = sum2 + left[i + 2, k] * values, sum3 + left[i + 3, k] * values
            product[i, j], product[i + 1, j] = sum0, sum1
            product[i + 2, j], product[i + 3, j] = sum2, sum3
