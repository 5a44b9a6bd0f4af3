"""The image measurements that MSCS takes from MATLAB's toolboxes."""

import numpy as np

from classifier_core.arrays import Array
from classifier_core.jit import compile_kernel


@compile_kernel()
def measure_intensity(image: Array, levels: Array) -> tuple[float, int, float, int]:
    """Return the standard deviation, foreground area, their ratio, and the object count.

    The deviation is that of ``image``. The foreground is the uint8 ``levels`` above Otsu's
    threshold.
    """
    histogram = np.zeros(256, np.int64)
    total = squares = 0.0
    for (i, j), value in np.ndenumerate(image):
        histogram[levels[i, j]] += 1
        total, squares = total + value, squares + value * value
    deviation = np.sqrt(max(squares - total * total / image.size, 0) / (image.size - 1))
    threshold, area = _compute_otsu_threshold(histogram), 0
    for level in range(threshold + 1, 256):
        area += histogram[level]
    return deviation, area, deviation / area if area else 0.0, _count_objects(levels, threshold)


@compile_kernel()
def _compute_otsu_threshold(histogram: Array) -> int:
    """Return the last bin of Otsu's lower class, or the last bin if only one is non-empty."""
    total, moment = 0.0, 0.0
    for level in range(len(histogram)):
        total += histogram[level]
        moment += level * histogram[level]
    best, threshold, below, moment_below = 0.0, len(histogram) - 1, 0.0, 0.0
    for level in range(len(histogram)):
        below += histogram[level]
        moment_below += level * histogram[level]
        if 0 < below < total:
            between = (moment * below - moment_below * total) ** 2 / (below * (total - below))
            if between > best:
                best, threshold = between, level
    return threshold


@compile_kernel()
def _count_objects(levels: Array, threshold: int) -> int:
    """Return the number of 8-connected components above ``threshold``."""
    rows, cols = levels.shape
    width = cols + 2
    unvisited = np.zeros((rows + 2) * width, np.bool_)
    for i in range(rows):
        for j in range(cols):
            unvisited[(i + 1) * width + j + 1] = levels[i, j] > threshold
    stack = np.empty(levels.size, np.int64)
    count = 0
    for start in range(len(unvisited)):
        if not unvisited[start]:
            continue
        count += 1
        unvisited[start], stack[0], depth = False, start, 1
        while depth:
            depth -= 1
            index = stack[depth]
            for step in (-width - 1, -width, -width + 1, -1, 1, width - 1, width, width + 1):
                if unvisited[index + step]:
                    unvisited[index + step], stack[depth] = False, index + step
                    depth += 1
    return count


@compile_kernel()
def compute_cooccurrence(levels: Array) -> Array:
    """``graycomatrix`` of a uint8 image: (8, 8) counts of a level and its right neighbour's."""
    counts = np.zeros((8, 8), np.int64)
    for row in levels:
        for j in range(len(row) - 1):
            counts[row[j] >> 5, row[j + 1] >> 5] += 1
    return counts


@compile_kernel()
def compute_texture_properties(counts: Array) -> tuple[float, float, float, float]:
    """``graycoprops``: contrast, correlation (1 for a flat image), energy and homogeneity."""
    total = sum_i = sum_j = 0.0
    for (i, j), count in np.ndenumerate(counts):
        total, sum_i, sum_j = total + count, sum_i + i * count, sum_j + j * count
    contrast = energy = homogeneity = covariance = variance_i = variance_j = 0.0
    for (i, j), count in np.ndenumerate(counts):
        probability, off_i, off_j = count / total, i - sum_i / total, j - sum_j / total
        contrast += probability * (i - j) ** 2
        energy += probability * probability
        homogeneity += probability / (1 + abs(i - j))
        covariance += probability * off_i * off_j
        variance_i += probability * off_i * off_i
        variance_j += probability * off_j * off_j
    std_product = np.sqrt(variance_i * variance_j)
    return contrast, covariance / std_product if std_product > 0 else 1.0, energy, homogeneity


@compile_kernel()
def compute_haar_powers(image: Array) -> tuple[float, float, float, float]:
    """Return the mean squares of the Haar bands LL, LH, HL and HH. Both sides must be even."""
    ll = lh = hl = hh = 0.0
    for i in range(0, image.shape[0] - 1, 2):
        for j in range(0, image.shape[1] - 1, 2):
            a, b, c, d = image[i, j], image[i, j + 1], image[i + 1, j], image[i + 1, j + 1]
            ll += (a + b + c + d) ** 2
            lh += (a + b - c - d) ** 2
            hl += (a - b + c - d) ** 2
            hh += (a - b - c + d) ** 2
    return ll / image.size, lh / image.size, hl / image.size, hh / image.size


@compile_kernel(fastmath=True)
def compute_top_eigenvalues(matrix: Array, count: int) -> Array:
    """Return the ``count`` largest eigenvalues of the columns' covariance, as MATLAB's ``pca``."""
    rows, cols = matrix.shape
    centred, covariance = np.empty((cols, rows)), np.empty((cols, cols))
    for a in range(cols):
        total = 0.0
        for i in range(rows):
            total += matrix[i, a]
        for i in range(rows):
            centred[a, i] = matrix[i, a] - total / rows
        for b in range(a + 1):
            product = 0.0
            for i in range(rows):
                product += centred[a, i] * centred[b, i]
            covariance[a, b] = covariance[b, a] = product / (rows - 1)
    # LAPACK finds all the eigenvalues, which would take longer than every other feature together.
    diagonal, squares = _reduce_to_tridiagonal(covariance)
    return _bisect_eigenvalues(diagonal, squares, count)


@compile_kernel(fastmath=True)
def _reduce_to_tridiagonal(matrix: Array) -> tuple[Array, Array]:
    """Apply Householder's reduction in place. Return the diagonal and the squared subdiagonal."""
    n = len(matrix)
    diagonal, squares, update = np.empty(n), np.zeros(n), np.empty(n)
    for last in range(n - 1, -1, -1):
        reflector = matrix[last]
        diagonal[last] = reflector[last]
        square = 0.0
        for j in range(last):
            square += reflector[j] * reflector[j]
        if square < 1e-100:
            continue
        squares[last] = square
        length = np.copysign(np.sqrt(square), reflector[last - 1])
        half = square + length * reflector[last - 1]
        reflector[last - 1] += length
        projection = 0.0
        for i in range(last):
            total = 0.0
            for j in range(last):
                total += matrix[i, j] * reflector[j]
            update[i] = total / half
            projection += update[i] * reflector[i]
        for i in range(last):
            update[i] -= projection / (2 * half) * reflector[i]
        for i in range(last):
            row, a, b = matrix[i], reflector[i], update[i]
            for j in range(last):
                row[j] -= a * update[j] + b * reflector[j]
    return diagonal, squares


@compile_kernel(fastmath=False, error_model="numpy")
def _bisect_eigenvalues(diagonal: Array, squares: Array, count: int) -> Array:
    """Return the largest eigenvalues of a positive semi-definite tridiagonal matrix, by bisection.

    The number of eigenvalues above x is the number of positive pivots of the matrix minus x I
    (Sturm sequence).
    """
    step = 0.0
    for value in diagonal:
        step += value
    eigenvalues, pivots, above = np.zeros(count), np.ones(count), np.zeros(count)
    for _ in range(40):
        step /= 2
        for i in range(len(diagonal)):
            for k in range(count):
                pivot = diagonal[i] - eigenvalues[k] - step - squares[i] / pivots[k]
                pivots[k] = pivot if pivot != 0 else -1e-200
                above[k] += pivot > 0
        for k in range(count):
            eigenvalues[k] += step * (above[k] > k)
            above[k] = 0
    return eigenvalues
