"""Errors and warnings about what a caller passed in.

They carry their facts as fields, so that the command line and the server can word
them in their own terms.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

__all__ = ["Argument", "InputError", "InputWarning", "LeakError"]


@dataclass(frozen=True)
class Argument:
    """An argument that a message mentions, with or without a value.

    Parameters
    ----------
    name : str
        Its name in Python.
    value : object, default=...
        The value to show. The default shows none.

    Examples
    --------
    >>> from poiest.exceptions import Argument
    >>> str(Argument("dayfirst", True)), str(Argument("encoding"))
    ('dayfirst=True', 'encoding=')
    """

    name: str
    value: Any = ...

    def __str__(self) -> str:
        return f"{self.name}=" + ("" if self.value is ... else repr(self.value))


# Plain words, or words with arguments among them.
Text = str | Sequence[str | Argument]


def mention(words: str, **arguments: Any) -> list[str | Argument]:
    """Return a message that has an argument in place of each ``{}``."""
    first, *pieces = words.split("{}")
    parts: list[str | Argument] = [first]
    for (name, value), piece in zip(arguments.items(), pieces, strict=True):
        parts += [Argument(name, value), piece]
    return parts


class _Report(Exception):
    """What errors and warnings about input share."""

    def __init__(
        self,
        problem: Text,
        cure: Text = "",
        *,
        column: Any = None,
        row: Any = None,
        parameter: str | None = None,
    ) -> None:
        self._problem, self._cure = problem, cure
        self.column, self.row, self.parameter = column, row, parameter
        super().__init__(self.worded(str))

    @property
    def problem(self) -> str:
        """What is wrong."""
        return _join(self._problem, str)

    @property
    def cure(self) -> str:
        """What to do about it."""
        return _join(self._cure, str)

    @property
    def parts(self) -> tuple[Text, Text]:
        """The problem and the cure, with their arguments not yet spelled."""
        return self._problem, self._cure

    def worded(self, spell: Callable[[Argument], str]) -> str:
        """Return the message, with each argument in it spelled by a function."""
        return f"{_join(self._problem, spell)} {_join(self._cure, spell)}".strip()


def _join(text: Text, spell: Callable[[Argument], str]) -> str:
    parts = [text] if isinstance(text, str) else text
    return "".join(part if isinstance(part, str) else spell(part) for part in parts)


class InputError(_Report, ValueError):
    """A table, file or argument cannot be used as it is.

    Parameters
    ----------
    problem, cure : str, or list of str and Argument
        Whole sentences that say what is wrong and where, and what to do about it.
    column : object, default=None
        The column at fault, under the caller's name for it.
    row : object, default=None
        The index label of the row at fault, or its line in a file.
    parameter : str, default=None
        The argument at fault.

    Examples
    --------
    >>> from poiest import InputError, make_baseline, make_checkins
    >>> try:
    ...     make_baseline("popular").fit(make_checkins(5, 20, 100).assign(lat=103.8))
    ... except InputError as error:
    ...     print(error.column, error.row, error.cure)
    lat 0 Are lat and lon swapped?
    """


class LeakError(InputError):
    """A figure was refused, because the model has seen the answers or their future.

    Parameters
    ----------
    problem, cure, column, row, parameter
        As for `InputError`.

    Examples
    --------
    >>> from poiest import LeakError, evaluate, make_baseline, make_checkins
    >>> checkins = make_checkins(5, 20, 100)
    >>> try:
    ...     evaluate(make_baseline("popular").fit(checkins), checkins)
    ... except LeakError as error:
    ...     print(error.problem)
    The model was fitted on 100 of these 100 check-ins, so its figures would flatter it.
    """


class UnsuitableDataError(InputError):
    """A model cannot be trained on this kind of data, though another model might be."""


class InputWarning(_Report, UserWarning):
    """Input was used, but part of it was left out or may not mean what was intended.

    Parameters
    ----------
    problem, cure, column, row, parameter
        As for `InputError`.

    Examples
    --------
    >>> import warnings
    >>> from poiest import InputWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", InputWarning)
    """


def cannot_hand_on(step: object, reason: str) -> InputError:
    """Return the error for a part of a model that cannot be made safe to hand on."""
    start = f"A {type(step).__name__} cannot be saved with "
    problem: Text = [start, Argument("histories", False), f". {reason}"]
    return InputError(problem, "Hand on another model.", parameter="histories")
