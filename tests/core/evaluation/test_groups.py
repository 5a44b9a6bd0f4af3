from hypothesis import example, given, settings
from hypothesis import strategies as st

from classifier_core.evaluation.groups import label_connected_groups


def merge_until_stable(keys_by_row):
    """Label each row with the lowest row that it reaches, by repeated pairwise comparison."""
    lowest_rows = list(range(len(keys_by_row)))
    for _ in keys_by_row:
        for row, keys in enumerate(keys_by_row):
            linked = [other for other, others in enumerate(keys_by_row) if set(keys) & set(others)]
            lowest_rows[row] = min(lowest_rows[other] for other in [row, *linked])
    return [sorted(set(lowest_rows)).index(row) for row in lowest_rows]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(0, 20), max_size=3), max_size=14))
@example([])
@example([[], []])
def test_groups_are_numbered_in_order_of_their_first_row(keys_by_row):
    assert label_connected_groups(iter(keys_by_row)).tolist() == merge_until_stable(keys_by_row)
