"""The user's ids: one kind for each column, and matching across kinds."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import is_hashable, is_list_like

from poiest._primitives.arrays import should_merge, stack
from poiest._primitives.text import TEXT, as_text_column
from poiest.exceptions import Argument, InputError

_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,19})(\.0)?")
_FEWEST_REHASHED = 5_000  # appended ids, before all ids are hashed again
_FEW, _MOST_IN_A_DICT = 500, 200_000  # ids looked up, and ids known, to use a dict


def as_ids(values: ArrayLike, what: str) -> pd.Index:
    """Return ids as a plain Index, refusing those that could be taken for each other."""
    try:
        ids = _inferred(values)
    except UnicodeEncodeError as error:
        problem = f"holds {error.object!r}, which is not valid Unicode."
        raise _refusal(what, problem, "Decode the ids in their own encoding.") from None
    except OverflowError:
        raise _refusal(what, "holds too large a number.", "Give it as text.") from None
    if ids.dtype == object and ids.inferred_type.startswith("mixed"):
        is_text = np.array([isinstance(value, str) for value in ids])
        if is_text.any():
            other = int(np.argmax(is_text != is_text[0]))
            raise _refusal(
                what,
                f"mixes text and other ids: {ids[0]!r} at position 0, "
                f"{ids[other]!r} at position {other}.",
                "Convert them with .astype(str).",
            )
    if ids.dtype.kind == "f" and len(ids):
        numbers = ids.to_numpy()
        if np.isinf(numbers).any() or (np.spacing(np.abs(numbers)) > 1).any():
            raise _refusal(
                what,
                f"holds floats such as {ids.max()}, which are too large to tell "
                "neighbouring ids apart.",
                "Read them from their source as integers or as text.",
            )
    return ids


def _refusal(what: str, problem: str, cure: str) -> InputError:
    """Return an error about some ids: those of a column, or of a keyword like "users="."""
    name = what[:-1] if what.endswith("=") else None
    subject = Argument(name) if name else what
    return InputError([subject, f" {problem}"], cure, parameter=name)


def _inferred(values: ArrayLike) -> pd.Index:
    """Return values as an Index of the plainest type that holds them."""
    ids = pd.Index(values, tupleize_cols=False)
    if isinstance(ids, pd.CategoricalIndex):
        ids = ids.categories.take(ids.codes)
    if isinstance(ids.dtype, pd.ArrowDtype):
        ids = pd.Index(ids.to_numpy(), tupleize_cols=False)
    if ids.dtype == object:
        ids = ids.infer_objects()
    return ids


def as_id_list(values: Any, parameter: str) -> pd.Index:
    """Return `as_ids` of an argument that is one id or a flat list of ids."""
    listed = values if is_list_like(values) else [values]
    if not (isinstance(listed, Mapping) or getattr(listed, "ndim", 1) > 1):
        listed = listed if hasattr(listed, "dtype") else list(listed)
        ids = as_ids(listed, f"{parameter}=")
        nested = ids.dtype == object and not all(map(is_hashable, ids))
        if not (nested or ids.dtype.kind == "b"):
            return ids
    raise InputError(
        [
            Argument(parameter),
            f" is a {type(values).__name__} that does not hold plain ids.",
        ],
        "Give a flat list of ids.",
        parameter=parameter,
    )


def spell_id(value: Any) -> str:
    """Return an id as text, the same for 7, 7.0, "7" and "7.0"."""
    text = str(value)
    return text.removesuffix(".0") if _INTEGER.fullmatch(text) else text


class Ids:
    """Distinct ids whose positions are their codes.

    Neither looking ids up nor appending a few hashes all of them again.

    Examples
    --------
    >>> Ids.of(pd.Index([7, 8])).find(pd.Index(["8.0", "9"]), "users=").tolist()
    [1, -1]
    """

    def __init__(self, values: np.ndarray, dtype: Any, hashed: "_Hashed | None" = None):
        self.values, self.dtype = values, dtype
        self._hashed = _Hashed(values) if hashed is None else hashed

    @cached_property
    def _recent(self) -> "_Hashed":
        return _Hashed(self.values[len(self._hashed) :])

    @classmethod
    def of(cls, ids: pd.Index) -> "Ids":
        """Wrap the result of `as_ids`."""
        return cls(_plain_array(ids), ids.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.values, self.dtype)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def index(self) -> pd.Index:
        """All ids, in the caller's type."""
        return self.take(slice(None))

    def array(self, codes: np.ndarray) -> Any:
        """Return the ids of some codes as a column's values, quicker than `take` does."""
        return self.typed(self.values[codes])

    def typed(self, values: np.ndarray) -> Any:
        """Return some items of ``values`` as a column's values, in the caller's type."""
        if isinstance(self.dtype, np.dtype):
            return values
        if self.dtype == TEXT:
            return as_text_column(values)
        return pd.array(values, dtype=self.dtype)

    def take(self, codes: Any) -> pd.Index:
        """Return the ids of some codes, in the caller's type."""
        return pd.Index(self.values[codes], dtype=self.dtype, tupleize_cols=False)

    def find(self, ids: pd.Index, what: str) -> np.ndarray:
        """Return the code of each id, or -1."""
        return self._find(_plain_array(ids), what)

    def _find(self, values: np.ndarray, what: str) -> np.ndarray:
        codes = self.find_exactly(values)
        return self._codes(self._respell(values, what)) if codes is None else codes

    def find_exactly(self, values: np.ndarray) -> np.ndarray | None:
        """Return the codes of values that are all known as they are spelled, else None."""
        if values.dtype != self.values.dtype:
            return None
        codes = self._codes(values)
        return codes if codes.min(initial=0) >= 0 else None

    def find_users(self, ids: pd.Index, what: str) -> np.ndarray:
        """Like `find`, but "guest" is plainly new among numbers, as is 7 among names."""
        if len(ids) == 1 and (code := self._find_plain(ids[0])) is not None:
            return np.array([code])
        values = _plain_array(ids)
        kinds = {_kind(values), _kind(self.values)} if len(ids) and len(self) else set()
        if kinds == {"text", "numbers"}:
            is_text = _kind(values) == "text"
            if not (_numerals(values) if is_text else self._has_numerals):
                return np.full(len(ids), -1)
        return self._find(values, what)

    def find_each_user(
        self, ids: Sequence[Any]
    ) -> tuple[np.ndarray, dict[int, InputError]]:
        """Like `find_users` for ids of any kinds; also return the errors by position."""
        codes, errors = np.full(len(ids), -1), {}
        for i, value in enumerate(ids):
            if value is None:
                continue
            if (found := self._find_plain(value)) is None:
                try:
                    found = self.find_users(as_ids([value], "user"), "The user")[0]
                except InputError as error:
                    found, errors[i] = -1, error
            codes[i] = found
        return codes, errors

    def _find_plain(self, value: Any) -> int | None:
        """Return the code of an id that is known as it is spelled, or as a numeral."""
        if self.values.dtype == np.int64 and _INTEGER.fullmatch(text := str(value)):
            value = int(text.removesuffix(".0"))
        elif not (isinstance(value, str) and self.values.dtype == object):
            return None
        code = self._hashed.position(value)
        return None if code < 0 else code

    def extended(self, ids: pd.Index, what: str) -> tuple["Ids", np.ndarray]:
        """Return these ids followed by the new ones among ``ids``, and each one's code."""
        values = self._respell(_plain_array(ids), what)
        codes = self._codes(values)
        if (codes >= 0).all():
            return self, codes
        entry, new = pd.factorize(values[codes < 0])
        codes[codes < 0] = len(self) + entry
        if not len(self):
            return Ids(new, ids.dtype), codes
        kind = _common_type(self.values, new, what)
        values = np.concatenate([self.values, new], dtype=kind, casting="unsafe")
        if kind != self.values.dtype:
            return Ids(values, kind), codes
        n_recent = len(values) - len(self._hashed)
        rehash = should_merge(n_recent, len(self), fewest=_FEWEST_REHASHED)
        return Ids(values, self.dtype, None if rehash else self._hashed), codes

    def respelled(self, ids: pd.Index, what: str) -> np.ndarray:
        """Return new ids in the spelling and type of these, for `followed_by`."""
        values = self._respell(_plain_array(ids), what)
        return values.astype(_common_type(self.values, values, what))

    def followed_by(self, values: np.ndarray) -> "Ids":
        """Return these ids and then others, which may repeat and are only for `take`."""
        if values.dtype == self.values.dtype:
            return Ids(stack(self.values, values), self.dtype)
        return Ids(np.append(self.values.astype(values.dtype), values), values.dtype)

    def _codes(self, values: np.ndarray) -> np.ndarray:
        kind, exact = self.values.dtype, None
        if kind.kind in "iu" and values.dtype.kind in "iu" and values.dtype != kind:
            # pandas would compare signed with unsigned integers as floats.
            exact = (values >= np.iinfo(kind).min) & (values <= np.iinfo(kind).max)
            values = values.astype(kind)
        codes = self._hashed.positions(values)
        if len(self._recent):
            later = self._recent.positions(values)
            codes = np.where(later < 0, codes, later + len(self._hashed))
        return codes if exact is None else np.where(exact, codes, -1)

    def _respell(self, values: np.ndarray, what: str) -> np.ndarray:
        """Return ids in the kind of these, so that 7, 7.0, "7" and "7.0" are one.

        Where that could merge or miss ids, as with "007", it is refused.
        """
        if not len(values) or not len(self):
            return values
        given, known = _kind(values), _kind(self.values)
        if given == known == "text":
            return self._match_decimals(values)
        if values.dtype.kind == "f" and self.values.dtype.kind != "f":
            if (values % 1 == 0).all():
                values = values.astype(np.int64)
            elif known == "numbers":
                given = "fractions"
        if given == known:
            return values
        if (given, known) == ("text", "numbers") and _spell_integers(values):
            return _plain_array(pd.Index([int(v.removesuffix(".0")) for v in values]))
        if values.dtype.kind in "iu" and known == "text" and self._spells_integers:
            return self._match_decimals(values.astype(str).astype(object))
        raise _refusal(
            what,
            f"holds {given} such as {values[:1].tolist()[0]!r}, but the model was "
            f"fitted on {known}.",  # a fitted id is not quoted: it may be private
            "Convert the ids to the type used in fit.",
        )

    def _match_decimals(self, text: np.ndarray) -> np.ndarray:
        """Respell an unknown "7.0" as a known "7", and the other way round."""
        unknown = np.flatnonzero(self._codes(text) < 0)
        if not len(unknown):
            return text
        spelled = [v[:-2] if v.endswith(".0") else v + ".0" for v in text[unknown]]
        other = np.array(spelled, dtype=object)
        known = self._codes(other) >= 0
        known[known] = [_spell_integers([v]) for v in other[known]]
        text = text.copy()
        text[unknown[known]] = other[known]
        return text

    @cached_property
    def _spells_integers(self) -> bool:
        return _spell_integers(self.values)

    @cached_property
    def _has_numerals(self) -> bool:
        return _numerals(self.values)


def _plain_array(ids: pd.Index) -> np.ndarray:
    if ids.dtype.kind in "iuf":
        return ids.to_numpy(getattr(ids.dtype, "numpy_dtype", ids.dtype))
    return ids.to_numpy(object)


def _plain_index(values: np.ndarray) -> pd.Index:
    return pd.Index(values, dtype=values.dtype, tupleize_cols=False, copy=False)


class _Hashed:
    """Distinct values, which are hashed when the first is looked up."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def _index(self) -> pd.Index:
        return _plain_index(np.asarray(self.values))

    @cached_property
    def _dict(self) -> dict[Any, int]:
        return {value: i for i, value in enumerate(self.values.tolist())}

    def position(self, value: Any) -> int:
        """Return a value's position, or -1."""
        if len(self) <= _MOST_IN_A_DICT:
            return self._dict.get(value, -1)
        return self._index.get_loc(value) if value in self._index else -1

    def positions(self, values: np.ndarray) -> np.ndarray:
        """Return each value's position, or -1. A dict is quicker for a few."""
        is_few = len(values) <= _FEW and len(self) <= _MOST_IN_A_DICT
        if not is_few or values.dtype != self.values.dtype:
            return self._index.get_indexer(_plain_index(values))
        find = self._dict.get
        return np.array([find(value, -1) for value in values.tolist()], dtype=np.int64)


def _kind(values: np.ndarray) -> str:
    if values.dtype.kind in "iuf":
        return "numbers"
    first = values[0]
    return "text" if isinstance(first, str) else f"{type(first).__name__} objects"


def _numerals(text: np.ndarray) -> bool:
    """Tell whether any of the texts spells a number."""
    return bool(pd.notna(pd.to_numeric(text, errors="coerce")).any())


def _spell_integers(text: Any) -> bool:
    return all(map(_INTEGER.fullmatch, text))


def _common_type(old: np.ndarray, new: np.ndarray, what: str) -> np.dtype:
    """Return a type that holds every id exactly, the old one where it can."""
    if old.dtype == new.dtype or new.astype(old.dtype).tolist() == new.tolist():
        return old.dtype
    low = min(old.min().item(), new.min().item())
    high = max(old.max().item(), new.max().item())
    if old.dtype.kind == "f":
        if max(-low, high) < 2**53:
            return np.dtype(float)
    else:
        for kind in (old.dtype, np.dtype(np.int64), np.dtype(np.uint64)):
            if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max:
                return kind
    raise _refusal(
        what,
        f"and the fitted ids range from {low} to {high}, which no one type of "
        "number holds exactly.",
        "Convert the ids with .astype(str) and fit again.",
    )
