"""The user's ids: one kind for each column, and matching across kinds."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

_WHOLE_NUMBER = r"0|-?[1-9][0-9]{0,17}"


def as_ids(values: ArrayLike, what: str) -> pd.Index:
    """Return ids as a plain Index, refusing a mixture of text and numbers."""
    ids = pd.Index(values, tupleize_cols=False)
    if isinstance(ids, pd.CategoricalIndex):
        ids = ids.categories.take(ids.codes)
    if isinstance(ids.dtype, pd.ArrowDtype):
        ids = pd.Index(ids.to_numpy(), tupleize_cols=False)
    if ids.dtype == object:
        ids = ids.infer_objects()
    if ids.dtype == object and ids.inferred_type.startswith("mixed"):
        is_text = np.array([isinstance(value, str) for value in ids])
        if is_text.any():
            other = int(np.argmax(is_text != is_text[0]))
            raise ValueError(
                f"{what} mixes text and other ids: {ids[0]!r} at position 0, "
                f"{ids[other]!r} at position {other}. Convert them with .astype(str)."
            )
    return ids


def align_ids(ids: pd.Index, known: pd.Index, what: str) -> pd.Index:
    """Return ``ids`` in the kind of ``known``, so that 7 and "7" are one id.

    Where the conversion could merge or miss ids, as with "007", it is refused.
    """
    if known.dtype.kind in "iu" and ids.dtype.kind == "f" and (ids % 1 == 0).all():
        return ids.astype(np.int64)
    if not len(ids) or not len(known) or _kind(ids) == _kind(known):
        return ids
    if (_kind(ids), _kind(known)) == ("text", "numbers") and _spell_integers(ids):
        return ids.astype(np.int64)
    if ids.inferred_type == "integer" and _kind(known) == "text":  # noqa: SIM102
        if _spell_integers(known):
            return ids.astype(str)
    raise ValueError(
        f"{what} holds {_kind(ids)} such as {ids[:1].tolist()[0]!r}, but the model was "
        f"fitted on {_kind(known)} such as {known[:1].tolist()[0]!r}. "
        "Convert the ids to the type used in fit."
    )


def find_users(ids: pd.Index, known: pd.Index, what: str) -> np.ndarray:
    """Return each user's position in ``known``, or -1 for a new user.

    A user called "guest" is plainly new to a model of numbered users, and so is user
    7 to one of named users.
    """
    if len(ids) and len(known) and {_kind(ids), _kind(known)} == {"text", "numbers"}:
        text = ids if _kind(ids) == "text" else known
        if pd.to_numeric(text, errors="coerce").isna().all():
            return np.full(len(ids), -1)
    return known.get_indexer(align_ids(ids, known, what))


def _kind(ids: pd.Index) -> str:
    if ids.dtype.kind in "iuf":
        return "numbers"
    if isinstance(ids.dtype, pd.StringDtype):
        return "text"
    return f"{type(ids[0]).__name__} objects"


def _spell_integers(ids: pd.Index) -> bool:
    return bool(ids.str.fullmatch(_WHOLE_NUMBER).all())
