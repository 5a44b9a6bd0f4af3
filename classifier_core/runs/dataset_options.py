"""Translate the dataset options of the commands and the library to ``Choices``."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields

from classifier_core.datasets.choices import SOURCE_PATTERN, Choices
from classifier_core.errors import DatasetError
from classifier_core.images.margins import Margins
from classifier_core.runs.analysis_columns import split_cut_points


@dataclass(frozen=True, kw_only=True)
class DatasetOptions:
    """How a dataset is read. Each field is a flag of the commands, and a keyword of the library."""

    label_from: str = "auto"
    group_from: str = "auto"
    match_column: str = "auto"
    split_from: str = "auto"
    channels: str = "auto"
    derived: str = "auto"
    by: str | Sequence[str] = ()
    leave_out: str | Sequence[str] = ()
    #: A mapping from old to new class names, or a sequence of such pairs.
    rename: Mapping[str, str] | Iterable[Sequence[str]] = ()
    margins: Sequence[float] = ()

    @property
    def subgroup_columns(self) -> list[str]:
        return _list_names(self.by)

    def build_choices(self, test_column: str | None = None) -> Choices:
        """Return the ``Choices`` that keep the columns ``by`` and ``test_column``."""
        for name, source in (("label_from", self.label_from), ("group_from", self.group_from)):
            if not re.match(SOURCE_PATTERN, str(source)):
                raise DatasetError(
                    f"{name}={source!r} is not a source. For a table's column, write "
                    f"'column:{source}'. `patchlens inspect` lists the dataset's sources."
                )
        choices = Choices().replace_fields(
            label_from=self.label_from,
            group_from=self.group_from,
            match_column=self.match_column,
            split_from=self.split_from,
            channels=self.channels,
            derived=self.derived,
            keep_columns=[
                *(split_cut_points(name)[0] for name in self.subgroup_columns),
                *filter(None, [test_column]),
            ],
            margins=Margins(*self.margins),  # type: ignore[arg-type]
        )
        for old, new in self.rename.items() if isinstance(self.rename, Mapping) else self.rename:
            choices = choices.rename_class(old, new)
        for name in _list_names(self.leave_out):
            choices = choices.exclude_class(name)
        return choices


DATASET_OPTION_NAMES = tuple(field.name for field in fields(DatasetOptions))


def _list_names(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
