"""Which places are private: the one rule, for every step and every model."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

MIN_VISITORS = 3
REGULAR_VISITS = 5  # make someone a regular of a place
UNSTATED = -1  # in place of the catalogue's ``private``, where it has none

# Whole categories, as Foursquare, Gowalla, OpenStreetMap, Overture, Yelp and phones
# name them, in lower case and with spaces for punctuation.
_WHERE_PEOPLE_LIVE = re.compile(
    r"(my |inferred |private |family |holiday |vacation |second |mobile )?"
    r"(home|house|residence|apartment|flat|condo|condominium|dwelling)s?( private)?"
    r"|residential( building| area| complex)?( apartment condo)?"
    r"|(apartment|condo|condominium) (building|complex|block|or condo)s?"
    r"|housing( development| estate)?|detached|semidetached house|bungalow|duplex"
    r"|(town|house) ?(house|boat)|trailer park|dorm|dormitory|student housing"
    r"|(college )?residence hall|(fraternity|sorority) house"
    r"|assisted living( facility| facilities)?|(nursing|retirement|care) homes?"
)
# Between the categories of one cell, and between the levels of one category.
_SEPARATORS = re.compile(r"[,;|>:=]")


def is_home(categories: Iterable[Any]) -> np.ndarray:
    """Mark the categories of places where people live.

    >>> is_home(["Home (private)", "Residential Building", "Home Goods Store"]).tolist()
    [True, True, False]
    """
    return np.array([_names_a_home(str(cell)) for cell in categories], dtype=bool)


@lru_cache(2**18)
def _names_a_home(cell: str) -> bool:
    words = (
        re.sub(r"[\W_]+", " ", part) for part in _SEPARATORS.split(cell.casefold())
    )
    return any(_WHERE_PEOPLE_LIVE.fullmatch(part.strip()) for part in words)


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
