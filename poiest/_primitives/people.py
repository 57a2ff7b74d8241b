"""Noticing that a table with no user column may hold several people."""

import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

ONE_PERSON = "me"  # the user of a table that has no user column

_PEOPLE = re.compile(
    "user|^uid$|person|people|customer|client|visitor|member|driver|rider|guest|tourist"
    "|device|account|subject|participant|employee|patient|student|player|vehicle|^who"
)
_FACTS = re.compile(
    "rat(e|ing)|score|star|price|cost|amount|note|comment|shout|text|description|tag"
    "|type|kind|categor|class|mode|activity|purpose|mood|weather|source|provider"
    "|visib|privat|address|street|city|state|country|district|region|zip|post|url"
    "|time|date|day|hour|minute|week|month|year|duration|offset|zone|count|target"
    "|session|trajector|trail|trip|track|segment|split|accura|speed|alt|ele|head|bear"
    "|batt|venue|poi|place|loc|beer|brewery|flavor|photo|^is|^has"
)


def possible_user_column(
    frame: pd.DataFrame,
    unused: Iterable[Any],
    poi: pd.Series | None = None,
    known_users: pd.Index | None = None,
) -> Any:
    """Return the first of the ``unused`` columns that may tell people apart, or None.

    That is a column with several values whose name says so, or whose name says
    nothing and whose values are known users or recur as ids do. A column that only
    describes the row's ``poi`` is harmless.

    >>> frame = pd.DataFrame({"rating": [4, 5, 5], "fahrer": ["a", "b", "a"]})
    >>> possible_user_column(frame, frame.columns)
    'fahrer'
    """
    for name in unused:
        column = frame[name]
        if column.ndim > 1 or not _could_be_ids(column):
            continue
        values, word = column.astype(str), re.sub(r"[\W_]", "", str(name).casefold())
        distinct = values[column.notna().to_numpy()].nunique()
        if distinct < 2 or _FACTS.search(_PEOPLE.sub("", word)):
            continue
        if _PEOPLE.search(word):
            return name
        if distinct == column.count():  # a row's own id, or free text
            continue
        known = known_users is not None and values.isin(known_users.astype(str)).all()
        if known or poi is None or _varies_within(values, poi):
            return name
    return None


def _varies_within(values: pd.Series, groups: pd.Series) -> bool:
    return bool(values.groupby(pd.factorize(groups)[0]).nunique().max() > 1)


def _could_be_ids(column: pd.Series) -> bool:
    if column.dtype.kind == "f":
        return bool((column.dropna() % 1 == 0).all())
    return column.dtype.kind in "iuO" and column.dtype.name != "geometry"
