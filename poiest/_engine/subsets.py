"""The POIs' columns, and the POIs that ``where``, ``candidates`` and ``exclude`` name."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property, lru_cache, reduce
from itertools import chain
from typing import Any, NamedTuple, Self
from weakref import proxy

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from poiest._data.pois import POITable
from poiest._data.purposes import words_of
from poiest._data.search import Matches, TextModel, having, search_words
from poiest._data.sequences import Queries, Sequences
from poiest._data.table import as_labels
from poiest._primitives.arrays import is_among, sorted_distinct, stack
from poiest._primitives.frozen import per_object
from poiest._primitives.ids import spell_id
from poiest._primitives.parameters import as_number
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning, Text, mention

_FLAGS = ("private", "closed")  # every model has these
GAP = -1

_CLAUSES_CACHED = 128
_MOST_COMPARED = 2_000  # values, with one that no POI has


def as_keys(values: Iterable[Any]) -> list[str]:
    """Spell values so that 1, 1.0, "1" and True are equal."""
    plain = [int(v) if isinstance(v, bool | np.bool_) else v for v in values]
    return as_labels(plain).tolist()


@dataclass(frozen=True)
class Column:
    """A column by its distinct cells, each of which may list several values."""

    cell: np.ndarray  # (n_pois,) positions in ``texts``, or `GAP`
    texts: list[str]
    separators: str  # the first of these that a cell has stands between its values

    @classmethod
    def of(cls, pois: POITable, name: str, start: int = 0) -> Self:
        """Read a column of the POIs from the code ``start`` on."""
        if name in _FLAGS:
            return cls(getattr(pois, name)[start:].astype(np.int64), ["0", "1"], "")
        separators = {"name": "", "category": ";,"}.get(name, ";")
        if not pois.has(name):
            return cls(np.full(len(pois) - start, GAP), [], separators)
        values = pois.column(name, slice(start, None)).tolist()
        given = [i for i, v in enumerate(values) if v is not None and v == v]
        cell, numbers = np.full(len(values), GAP), dict[str, int]()
        keys = as_keys(values[i] for i in given)
        cell[given] = [numbers.setdefault(key, len(numbers)) for key in keys]
        return cls(cell, list(numbers), separators)

    def values_of(self, cell: int) -> list[str]:
        """Return the values that a cell lists; a gap has none."""
        if cell == GAP:
            return []
        text = self.texts[cell]
        separator = next((mark for mark in self.separators if mark in text), None)
        parts = [text] if separator is None else text.split(separator)
        return list(dict.fromkeys(filter(None, map(str.strip, parts))))

    @cached_property
    def has_lists(self) -> bool:
        """Whether any cell may list several values."""
        return any(mark in text for mark in self.separators for text in self.texts)

    @cached_property
    def cells_by_value(self) -> dict[str, list[int]]:
        """The cells that list each value, or are it as a whole."""
        cells: dict[str, list[int]] = {}
        for cell, text in enumerate(self.texts):
            for value in {text, *self.values_of(cell)}:
                cells.setdefault(value, []).append(cell)
        return cells

    @cached_property
    def folded(self) -> pa.Array:
        """Each cell as `contain` reads it."""
        return pa.array(map(_fold, self.texts), pa.large_binary())

    @cached_property
    def numbers(self) -> np.ndarray:
        """Each cell as a number, or NaN."""
        return np.array([as_number(text) for text in self.texts])


def contain(folded: pa.Array, parts: Sequence[str]) -> np.ndarray:
    """Mark the cells that contain any of some texts, in any case, in one pass."""
    if not parts:
        return np.zeros(len(folded), dtype=bool)
    literals = ("".join(f"\\x{byte:02x}" for byte in _fold(part)) for part in parts)
    found = pc.match_substring_regex(folded, "|".join(literals))
    return found.to_numpy(zero_copy_only=False)


def _fold(text: str) -> bytes:
    """Fold as Python does. Arrow's own ``ignore_case`` tells "ß" from "ss"."""
    return text.casefold().encode(errors="surrogatepass")


@per_object
def _columns_read(pois: POITable) -> dict[str, Column]:
    return {}


def known_column(pois: POITable, name: str) -> Column:
    """Return a column of the known POIs, which is read once for each table."""
    columns = _columns_read(pois.known)
    if name not in columns:
        columns[name] = Column.of(pois.known, name)
    return columns[name]


def column_of(pois: POITable, name: str) -> Column:
    """Return a column of all POIs. Cells of unknown ones may repeat the others."""
    known = known_column(pois, name)
    if len(pois) == pois.n_known:
        return known
    later = Column.of(pois, name, pois.n_known)
    cell = np.where(later.cell == GAP, GAP, later.cell + len(known.texts))
    return Column(stack(known.cell, cell), known.texts + later.texts, known.separators)


def check_column(pois: POITable, name: Any, parameter: str) -> None:
    """Refuse the name of a column that the POIs lack."""
    if name not in _FLAGS and not pois.has(name):
        problem = f" names {name!r}, but the POIs have {pois.columns}."
        words: Text = [Argument(parameter), problem]
        cure = mention("Give the model a catalogue with that column, as {}.", pois=...)
        raise InputError(words, cure, column=name, parameter=parameter)


class Clause(NamedTuple):
    """A condition on one column.

    "is" and "contains" have a tuple of texts, any of which will do, and "min" and
    "max" a number. "not" has a tuple of clauses, which must not all hold.
    """

    column: str
    operator: str
    operand: Any


def intersect(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the codes that two sorted arrays share."""
    return some[is_among(some, others)]


def _cells_meeting(clause: Clause, column: Column) -> np.ndarray:
    """Mark the column's cells that meet a clause, and last whether a gap does."""
    met = np.zeros(len(column.texts) + 1, dtype=bool)
    match clause.operator:
        case "is":
            for value in clause.operand:
                met[column.cells_by_value.get(value, [])] = True
        case "contains":
            met[:-1] = contain(column.folded, clause.operand)
        case "min":
            met[:-1] = column.numbers >= clause.operand
        case "max":
            met[:-1] = column.numbers <= clause.operand
        case _:
            met = ~np.all([_cells_meeting(c, column) for c in clause.operand], axis=0)
    return met


def _known_meeting(pois: POITable, clause: Clause) -> np.ndarray:
    """Return the sorted codes of the known POIs that meet a clause."""
    column = known_column(pois, clause.column)
    return np.flatnonzero(_cells_meeting(clause, column)[column.cell])


def _unknown_to_strangers(pois: POITable, clause: Clause) -> list[str]:
    """Return those of a clause's values that no POI has which a stranger may see."""
    column, values = known_column(pois, clause.column), clause.operand
    codes = _cached(pois.known)(_known_meeting, clause)
    shown = np.zeros(len(column.texts), dtype=bool)
    shown[column.cell[codes[~pois.private[codes]]]] = True
    if clause.operator == "is":
        return [v for v in values if not shown[column.cells_by_value.get(v, [])].any()]
    folded = pc.filter(column.folded, shown)
    return [value for value in values if not contain(folded, [value]).any()]


def _nearest_values(pois: POITable, clause: Clause) -> list[str]:
    """Return the values most like a clause's one, among the most visited public POIs'."""
    column, public = known_column(pois, clause.column), np.flatnonzero(pois.public)
    cells = column.cell[public[np.argsort(-pois.visitors[public], kind="stable")]]
    compared = list(dict.fromkeys(cells.tolist()))[:_MOST_COMPARED]
    values = chain(*map(column.values_of, compared))
    by_words = {" ".join(words_of(value)): value for value in values}
    wanted = " ".join(words_of(clause.operand[0][:100]))
    if wanted in by_words:
        return [by_words[wanted]]
    near = [words for words in by_words if f" {wanted} " in f" {words} "]
    nearest = near[:3] or get_close_matches(wanted, by_words, 3, 0.7)
    return [by_words[words] for words in nearest]


@per_object
def _cached(pois: POITable) -> Callable[..., Any]:
    """Return a table's cache for the results of functions of the POIs and a clause."""
    table = proxy(pois)
    return lru_cache(_CLAUSES_CACHED)(lambda find, clause: find(table, clause))


def simple_clauses(clauses: tuple[Clause, ...]) -> Iterator[Clause]:
    """Yield some clauses, with those inside a "not" in its place."""
    for clause in clauses:
        if clause.operator == "not":
            yield from simple_clauses(clause.operand)
        else:
            yield clause


class Finder:
    """Looks up the values of one call, and notes those that name no POI.

    To someone who has not been there, a private place is no POI: a notice, or the lack
    of one, must not tell that it exists.
    """

    def __init__(self, X: Sequences, queries: Queries) -> None:
        self.X, self.queries = X, queries
        self.unknown_ids: dict[Any, None] = {}
        self.unknown_value: Clause | None = None  # the first
        self.unknown_words: dict[str, None] = {}

    def codes_of(self, ids: Any, parameter: str) -> np.ndarray:
        """Return the sorted codes of the POIs with some ids."""
        return self._find(ids, parameter)[0]

    def listed(self, ids: Any, askers: np.ndarray) -> np.ndarray:
        """Return `codes_of` some requests' candidates."""
        codes, position = self._find(ids, "candidates")
        known = np.zeros(len(ids), dtype=bool)
        known[position[self._are_visible(codes, askers)]] = True
        if not known.all():
            self.unknown_ids |= dict.fromkeys(ids[~known].tolist())
        return sorted_distinct(codes)

    def _find(self, ids: Any, parameter: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted codes with some ids, and each one's position among those."""
        pois = self.X.pois
        codes = pois.known.id_codes.find(ids, f"{parameter}=")
        pairs = [(code, i) for i, code in enumerate(codes.tolist()) if code >= 0]
        if later := pois.id_codes.values[pois.n_known :].tolist():
            by_id: dict[str, list[int]] = {}
            for code, value in enumerate(later, start=pois.n_known):
                by_id.setdefault(spell_id(value), []).append(code)
            for i, value in enumerate(ids.tolist()):
                pairs += [(code, i) for code in by_id.get(spell_id(value), ())]
        found, position = np.array(sorted(pairs), dtype=np.int64).reshape(-1, 2).T
        return found, position

    def matching(self, clauses: tuple[Clause, ...], askers: np.ndarray) -> np.ndarray:
        """Return the sorted codes of the POIs that meet all of some requests' clauses."""
        for clause in clauses:
            check_column(self.X.pois, clause.column, "where")
        for clause in simple_clauses(clauses):
            if clause.operator in ("min", "max"):
                self._check_numeric(clause.column)
            elif clause.column not in _FLAGS:
                self.unknown_value = self.unknown_value or self._unknown(clause, askers)
        return reduce(intersect, map(self._meeting, clauses))

    def searched(self, query: str, text_model: Any, askers: np.ndarray) -> Matches:
        """Return what some requests' query matches, by its words and by its meaning."""
        pois, by_meaning = self.X.pois, np.empty(0, dtype=np.int64)
        if text_model is not None:
            by_meaning = TextModel(text_model).near(pois, query)
        words = search_words(query)
        by_word = {word: having(pois, word) for word in words}
        for word, codes in by_word.items():
            if not (len(by_meaning) or self._are_visible(codes, askers).any()):
                self.unknown_words[words[word]] = None
        self.unknown_words |= {} if words else {query: None}
        return Matches.of(list(by_word.values()), by_meaning)

    def _unknown(self, clause: Clause, askers: np.ndarray) -> Clause | None:
        """Return a clause with the first value that matches no POI which these users may see."""
        for value in _cached(self.X.pois.known)(_unknown_to_strangers, clause):
            single = clause._replace(operand=(value,))
            if not self._are_visible(self._meeting(single), askers).any():
                return single
        return None

    def _meeting(self, clause: Clause) -> np.ndarray:
        pois = self.X.pois
        codes = _cached(pois.known)(_known_meeting, clause)
        if len(pois) == pois.n_known:
            return codes
        later = Column.of(pois, clause.column, pois.n_known)
        met = _cells_meeting(clause, later)[later.cell]
        return np.append(codes, pois.n_known + np.flatnonzero(met))

    def _check_numeric(self, name: str) -> None:
        numbers = known_column(self.X.pois, name).numbers
        if len(numbers) and np.isnan(numbers).all():
            problem = f" gives {name!r} a bound, but it holds no numbers."
            words: Text = [Argument("where"), problem]
            cure = "Give it values or 'contains', or make it numbers in the catalogue."
            raise InputError(words, cure, column=name, parameter="where")

    def _are_visible(self, codes: np.ndarray, askers: np.ndarray) -> np.ndarray:
        """Mark the POIs that are not private, or that one of some requests has visited."""
        visible = ~self.X.pois.private[codes]
        if not visible.all():
            own = sorted_distinct(self.X.visited(self.queries[askers])[1])
            visible |= is_among(codes, own)
        return visible

    def warn(self) -> None:
        """Report what named no POI."""
        if self.unknown_ids:
            problem = (
                f" names {len(self.unknown_ids)} POI(s) that the model does not know and "
                f"cannot recommend, first {next(iter(self.unknown_ids))!r}."
            )
            notice: Text = [Argument("candidates"), problem]
            warn(InputWarning(notice, parameter="candidates"))
        if self.unknown_value:
            column, operator, (value,) = self.unknown_value
            what = f"the {column}" if operator == "is" else f"a {column} that contains"
            problem = f" asks for {what} {value!r}, which no POI has."
            near = _cached(self.X.pois.known)(_nearest_values, self.unknown_value)
            guesses = " or ".join(map(repr, near))
            cure = f"Did you mean {guesses}?" if near else "Check its spelling."
            warn(InputWarning([Argument("where"), problem], cure, parameter="where"))
        if words := ", ".join(map(repr, list(self.unknown_words)[:5])):
            problem = f" has {words}, which no POI has. Only its other words count."
            warn(InputWarning([Argument("query"), problem], parameter="query"))
