"""Several valid interpretations of an upload, among which the researcher must choose."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from classifier_core.errors import DatasetError

AmbiguityKind = Literal["label", "group", "match", "split", "channels", "derived"]


@dataclass(frozen=True)
class AmbiguityOption:
    """One interpretation."""

    #: What is selected, such as "The column “Edema”".
    title: str
    #: Its result, such as "2 classes, 12 patients".
    summary: str
    #: The ``Choices`` fields that select it. The library's parameters have the same names.
    choices: dict[str, str]
    #: The same as command-line arguments.
    flags: list[str]

    @classmethod
    def from_choices(cls, title: str, summary: str, **choices: str) -> Self:
        pairs = ((f"--{name.replace('_', '-')}", value) for name, value in choices.items())
        return cls(title, summary, choices, [word for pair in pairs for word in pair])


@dataclass(frozen=True)
class Ambiguity:
    """A question, with the most likely option first. Until it is resolved, that option applies."""

    kind: AmbiguityKind
    message: str
    options: list[AmbiguityOption]

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        options = [AmbiguityOption(**option) for option in values["options"]]
        return cls(values["kind"], values["message"], options)

    def format_text(self) -> str:
        """Return the question, and a line with the flags and the result of each option."""
        lines = (f"  {shlex.join(o.flags)} ({o.title}: {o.summary})" for o in self.options)
        return "\n".join([self.message, *lines])


def reject_ambiguities(ambiguities: Iterable[Ambiguity]) -> None:
    """Raise DatasetError with the options of ``ambiguities``, unless there are none."""
    if questions := [ambiguity.format_text() for ambiguity in ambiguities]:
        opening = "The dataset is ambiguous. Choose one option for each question."
        raise DatasetError("\n".join([opening, *questions]))
