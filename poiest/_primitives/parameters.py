"""Checking parameters against the values that they may take."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import isfinite
from numbers import Integral, Real
from typing import Any

import numpy as np

from poiest._primitives.limits import MAX_K
from poiest.exceptions import Argument, InputError


def as_number(value: Any) -> float:
    """Return a number, or its text, as a float. All else, flags too, gives NaN.

    >>> [as_number(value) for value in (2, "2.5", True, 10**400, None)]
    [2.0, 2.5, nan, nan, nan]
    """
    if isinstance(value, bool | np.bool_ | np.timedelta64 | np.ndarray):
        return np.nan
    try:
        return float(value)
    except (OverflowError, TypeError, ValueError):
        return np.nan


@dataclass(frozen=True)
class Interval:
    """Finite numbers between two bounds; None is no bound."""

    kind: type
    low: float | None
    high: float | None = None
    closed: str = "both"  # or "left", "right" or "neither"

    def __contains__(self, value: Any) -> bool:
        if not isinstance(value, self.kind) or not isfinite(as_number(value)):
            return False
        number: Any = value
        low = -np.inf if self.low is None else self.low
        high = np.inf if self.high is None else self.high
        at_low = number == self.low and self.closed in ("both", "left")
        at_high = number == self.high and self.closed in ("both", "right")
        return bool(low < number < high or at_low or at_high)

    def __str__(self) -> str:
        bounds = []
        if self.low is not None:
            word = "at least" if self.closed in ("both", "left") else "above"
            bounds.append(f"{word} {self.low:,}")
        if self.high is not None:
            word = "at most" if self.closed in ("both", "right") else "below"
            bounds.append(f"{word} {self.high:,}")
        noun = "a whole number" if self.kind is Integral else "a number"
        return f"{noun} that is {' and '.join(bounds)}" if bounds else noun


# Each item is an Interval, a set of strings, a type or None.
Allowed = Sequence[Any]

BOOLEAN: Allowed = [bool, np.bool_]
COUNT: Allowed = [Interval(Integral, 1)]
LIST_LENGTH: Allowed = [Interval(Integral, 1, MAX_K)]  # the k of a ranking
POSITIVE: Allowed = [Interval(Real, 0, closed="neither")]
NON_NEGATIVE: Allowed = [Interval(Real, 0)]
RANDOM_STATE: Allowed = [Interval(Integral, 0, 2**32 - 1), np.random.RandomState, None]
VERBOSE: Allowed = [Interval(Integral, 0), *BOOLEAN]


def check_parameter(name: str, value: Any, allowed: Allowed) -> Any:
    """Return ``value``, or raise an error that lists what the parameter may be.

    >>> check_parameter("k", 0, COUNT)
    Traceback (most recent call last):
    poiest.exceptions.InputError: k=0 is not allowed. Give a whole number that is at least 1.
    """
    if any(_allows(option, value) for option in allowed):
        return value
    plain = value is None or isinstance(value, str | Real | tuple)
    shown = [Argument(name, value)] if plain else [Argument(name)]
    kind = "" if plain else f" of type {type(value).__name__}"
    options = ", or ".join(dict.fromkeys(map(_describe, allowed)))
    raise InputError(
        [*shown, f"{kind} is not allowed."], f"Give {options}.", parameter=name
    )


def as_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Return a weight for each of some rows."""
    with suppress(OverflowError, TypeError, ValueError):
        weights = np.asarray(sample_weight, dtype=float).reshape(n_rows)
        if (weights >= 0).all() and 0 < weights.sum() < np.inf:
            return weights
    raise InputError(
        [Argument("sample_weight"), f" does not weigh the {n_rows:,} rows."],
        "Give a number of 0 or more for each, and not only zeros.",
        parameter="sample_weight",
    )


def check_parameters(estimator: Any) -> None:
    """Check an estimator's parameters against its ``_allowed`` values."""
    allowed: Mapping[str, Allowed] = getattr(estimator, "_allowed", {})
    for name, value in estimator.get_params(deep=False).items():
        if name in allowed:
            check_parameter(name, value, allowed[name])


def _allows(option: Any, value: Any) -> bool:
    if option is None:
        return value is None
    if isinstance(option, type):
        return isinstance(value, option)
    if isinstance(option, set):
        return isinstance(value, str) and value in option
    return value in option


def _describe(option: Any) -> str:
    if isinstance(option, set):
        return f"one of {sorted(option)}"
    if isinstance(option, type):
        return f"{'an' if option.__name__[0] in 'AEIOaeio' else 'a'} {option.__name__}"
    return str(option)


def learned(estimator: Any) -> dict[str, Any]:
    """Return an estimator's learned attributes, whose names end in an underscore."""
    items = vars(estimator).items()
    return {k: v for k, v in items if k.endswith("_") and not k.startswith("_")}
