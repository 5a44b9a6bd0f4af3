"""Convert the items' label-table values to one list per column."""

from collections.abc import Sequence

from classifier_core.datasets.dataset import Item


def collect_columns(items: Sequence[Item]) -> dict[str, list[str]]:
    """Return each column's value for every item, by sorted column name. Missing values are ""."""
    names = sorted({name for item in items for name in item.columns})
    return {name: [item.columns.get(name, "") for item in items] for name in names}
