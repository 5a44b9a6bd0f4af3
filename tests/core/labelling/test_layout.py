import io

import numpy as np
import pytest
from PIL import Image
from scipy.spatial import KDTree

from classifier_core.images.picture import Picture
from classifier_core.labelling import sprites
from classifier_core.labelling.layout import compute_layout, order_by_detail


def test_rows_outside_the_sample_are_placed_in_their_own_cluster():
    clusters = np.arange(600) % 3
    points = np.eye(10)[clusters] + np.random.default_rng(0).normal(0, 0.1, (600, 10))
    positions = compute_layout(points.astype(np.float32), max_tsne_rows=90)
    assert positions.min() >= 0
    assert positions.max() <= 1
    assert len(np.unique(positions, axis=0)) == 600
    neighbours = KDTree(positions).query(positions, [2])[1][:, 0]
    assert (clusters[neighbours] == clusters).all()


@pytest.mark.parametrize("points", [np.eye(1), np.eye(3), np.eye(4), np.ones((20, 5))])
def test_few_or_identical_rows_get_distinct_positions(points):
    positions = compute_layout(points.astype(np.float32))
    assert np.isfinite(positions).all()
    assert len(np.unique(positions, axis=0)) == len(points)


def test_the_first_rows_cover_the_map_however_dense_one_corner_is():
    rng = np.random.default_rng(0)
    positions = np.vstack([rng.uniform(0, 0.1, (900, 2)), rng.uniform(0, 1, (300, 2))])
    order = order_by_detail(positions)
    assert sorted(order) == list(range(1200))
    assert len(np.unique((4 * positions[order[:16]]).astype(int), axis=0)) == 16


def test_a_sprite_sheet_holds_its_images_row_by_row():
    images = [Picture.from_array(np.full((30, 50), 10 * n, np.uint8)) for n in range(20)]
    sheet = Image.open(io.BytesIO(sprites.render_sprite_sheet(images))).convert("L")
    centres = np.asarray(sheet)[:: sprites.TILE_SIDE, :: sprites.TILE_SIDE]
    assert centres.ravel()[:20] == pytest.approx(10 * np.arange(20), abs=2)
