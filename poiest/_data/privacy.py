"""Which places are private: the one rule, for every step and every model."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from poiest._data.purposes import purpose_of_category

MIN_VISITORS = 3
MIN_PEOPLE = 5  # a count of fewer people describes them, so it is not handed on
REGULAR_VISITS = 5  # so many visits make someone a regular of a place
UNSTATED = -1  # in place of the catalogue's ``private``, where it has none


def is_home(categories: Iterable[Any]) -> np.ndarray:
    """Mark the categories of places where people live.

    >>> is_home(["Home (private)", "Residential Building", "Home Goods Store"]).tolist()
    [True, True, False]
    """
    return np.array(
        [purpose_of_category(str(c)) == "home" for c in categories], dtype=bool
    )


def is_private(
    *,
    stated: np.ndarray,
    home: np.ndarray,
    visitors: np.ndarray,
    listed: np.ndarray,
    regulars: np.ndarray,
    min_visitors: int,
) -> np.ndarray:
    """Tell for each place whether only its own visitors may be shown it.

    ``stated`` is the catalogue's ``private`` as 1, 0 or `UNSTATED`. ``home`` marks what
    its source or its category calls a home, and ``listed`` what the catalogue has.
    ``regulars`` counts the people with `REGULAR_VISITS` or more. The first rule that
    applies wins.
    """
    rules = [
        (stated != UNSTATED, stated > 0),
        (home, True),
        (visitors >= min_visitors, False),
        (listed & (regulars == 0), False),
    ]
    applies, private = zip(*rules, strict=True)
    return np.select(applies, private, default=True)
