"""Locate an image inside a uniform border, or inside the window of a viewer."""

import numpy as np

from classifier_core.arrays import Array, Image

#: In grey levels. It allows for the noise that compression adds to a uniform colour.
TOLERANCE = 3
#: The fraction of a line that must have the border's colour.
MIN_UNIFORM_FRACTION = 0.995
#: A viewer's window is at least this flat, and the image in it fills at least this fraction.
MIN_FLAT_FRACTION, MIN_PANEL_FRACTION = 0.2, 0.08
MIN_CONTENT_SIDE = 12
#: JPEG ringing beside an edge spans at most one block of this many lines, and changes them by at
#: most this many grey levels on average.
MAX_RINGING_LINES, MAX_RINGING_LEVEL = 16, 12


def measure_borders(pixels: Image) -> Array:
    """Return the widths in pixels of the uniform top, bottom, left and right borders."""
    planes = np.atleast_3d(np.asarray(pixels))
    columns = planes.swapaxes(0, 1)
    return np.array(
        [_count_uniform_lines(x) for x in (planes, planes[::-1], columns, columns[::-1])]
    )


def measure_edge_levels(pixels: Image) -> Array:
    """Return the grey levels at the middle of the top, bottom, left and right edges."""
    row, col = len(pixels) // 2, pixels.shape[1] // 2
    return np.atleast_3d(np.asarray(pixels))[[0, -1, row, row], [col, col, 0, -1]].mean(axis=1)


def measure_window(pixels: Image) -> Array:
    """Return the widths of the four sides around a rectangle on a flat background, or zeros."""
    planes = np.atleast_3d(np.asarray(pixels))
    total = planes[..., 0].astype(np.float32)
    for channel in range(1, planes.shape[2]):
        total += planes[..., channel]
    grey = total.astype(np.uint16)
    is_flat = (grey[1:, 1:] == grey[:-1, 1:]) & (grey[1:, 1:] == grey[1:, :-1])
    if np.count_nonzero(is_flat) <= MIN_FLAT_FRACTION * grey.size:
        return np.zeros(4, int)
    background = np.bincount(grey[1:, 1:][is_flat]).argmax()
    is_different = grey != background
    # Compression makes the background uneven beside each edge, and joins nearby regions.
    is_distinct = np.abs(total - background) > 2 * TOLERANCE * planes.shape[2]
    widths = _locate_panel(is_distinct, is_different, is_flat)
    return widths if widths.any() else _locate_panel(is_different, is_different, is_flat)


def _locate_panel(is_foreground: Array, is_different: Array, is_flat: Array) -> Array:
    """Return the widths around the most detailed region if it is a large rectangle, or zeros.

    The regions are those of ``is_foreground``. ``is_different`` also marks the pixels that differ
    only slightly from the background.
    """
    from scipy import ndimage

    no_window, (height, width) = np.zeros(4, int), is_foreground.shape
    regions = ndimage.label(is_foreground)[0]
    # Toolbars and side panels are regions too, but are mostly flat.
    detail = np.bincount(regions[1:, 1:][~is_flat], minlength=2)[1:]
    if not detail.any():
        return no_window
    region = regions == detail.argmax() + 1
    # Ringing and annotations that touch the panel lie in lines that the region barely covers.
    rows, cols = (_find_dense_span(region.sum(axis=axis)) for axis in (1, 0))
    widths = np.array([rows.start, height - rows.stop, cols.start, width - cols.stop])
    panel = is_different[rows, cols]
    if not widths.all() or panel.size < MIN_PANEL_FRACTION * height * width:
        return no_window
    inner_edges = panel[0], panel[-1], panel[:, 0], panel[:, -1]
    # One line is skipped, which scaling may have blended with the panel.
    top, bottom, left, right = np.clip(
        [rows.start - 2, rows.stop + 1, cols.start - 2, cols.stop + 1],
        0,
        np.repeat(region.shape, 2) - 1,
    )
    outer_edges = region[top, cols], region[bottom, cols], region[rows, left], region[rows, right]
    is_rectangle = all(edge.mean() > 0.8 for edge in inner_edges) and all(
        edge.mean() < 0.15 for edge in outer_edges
    )
    return widths if is_rectangle else no_window


def _find_dense_span(counts: Array) -> slice:
    dense = np.flatnonzero(counts > counts.max() / 3)
    return slice(dense[0], dense[-1] + 1)


def include_ringing(pixels: Image, widths: Array) -> Array:
    """Extend the nonzero ``widths`` over border lines that compression or scaling altered."""
    planes = np.atleast_3d(np.asarray(pixels))
    top, bottom, left, right = widths
    rows = planes[:, left : planes.shape[1] - right]
    columns = planes[top : len(planes) - bottom].swapaxes(0, 1)
    return widths + [
        _count_ringing_lines(lines[width - 1 :]) if width and lines.size else 0
        for lines, width in zip((rows, rows[::-1], columns, columns[::-1]), widths, strict=True)
    ]


def _count_ringing_lines(lines: Array) -> int:
    """Count the lines between ``lines[0]``, which is of the border, and a sharp edge after it."""
    colour = np.median(lines[0], axis=0)
    deviations = np.abs(lines[1 : MAX_RINGING_LINES + 3] - colour).mean(axis=(1, 2))
    edges = np.flatnonzero(deviations[:-1] > MAX_RINGING_LEVEL)
    if not len(edges) or deviations[edges[0] + 1] < 2 * MAX_RINGING_LEVEL:
        return 0
    count = int(edges[0])
    # Scaling blends the border into one line of the content.
    return count + int(deviations[count] < 0.75 * deviations[count + 1])


def _count_uniform_lines(lines: Array) -> int:
    """Count the leading ``lines`` (n_lines, length, n_channels) that have the first's colour."""
    # Most images have no border, which a few pixels of one channel of one line show.
    length = lines.shape[1]
    level, sample = lines.item(0, length // 2, 0), lines[0, :: 1 + length // 48, 0].tolist()
    outlier_count = len([value for value in sample if abs(value - level) > TOLERANCE])
    if (length - outlier_count) / length < MIN_UNIFORM_FRACTION:
        return 0
    colour = lines[0, length // 2].astype(np.float32)
    start = 0
    # In bands of doubling height, so that the time is proportional to the border's width.
    while start < len(lines):
        is_close = (np.abs(lines[start : 2 * start + 1] - colour) <= TOLERANCE).all(axis=2)
        is_uniform = is_close.mean(axis=1) >= MIN_UNIFORM_FRACTION
        if not is_uniform.all():
            return start + int(is_uniform.argmin())
        start = 2 * start + 1
    return len(lines)
