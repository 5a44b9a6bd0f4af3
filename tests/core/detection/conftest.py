from types import SimpleNamespace

import numpy as np
import pytest


def draw_field(rng, n_cells, radius=12, shape=(176, 224)):
    """Return dark rings on a bright, uneven background with debris, and the rings' boxes."""
    y, x = np.indices(shape)
    light = 170 + 20 * x / shape[1] + rng.uniform(-10, 10)
    grid_points = [
        (px, py)
        for px in range(2 * radius, shape[1] - radius, int(3.6 * radius))
        for py in range(2 * radius, shape[0] - radius, int(3.6 * radius))
    ]
    boxes = []
    for index, centre in enumerate(rng.permutation(grid_points)[: n_cells + 3]):
        cx, cy = centre + rng.integers(-4, 5, 2)
        distance, size = np.hypot(x - cx, y - cy), round(radius * rng.uniform(0.85, 1.15))
        if index < n_cells:
            light -= 25 * (distance < size - 2) + 50 * (np.abs(distance - size + 3) < 1.5)
            boxes.append((int(cx - size), int(cy - size), int(cx + size), int(cy + size)))
        else:
            light -= 60 * (distance < radius / 6)
    pixels = light[..., None] * [1, 1.05, 0.9] + rng.normal(0, 2, (*shape, 3))
    return SimpleNamespace(image=pixels.clip(0, 255).astype(np.uint8), boxes=boxes)


@pytest.fixture(scope="session")
def make_field():
    return draw_field
