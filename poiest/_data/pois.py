"""The table of POIs that sequences point into."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd

from poiest._data.opening_hours import Schedules
from poiest._data.privacy import UNSTATED, is_home, is_private
from poiest._data.purposes import (
    KINDS,
    ROUTINE,
    SENSITIVE,
    is_sensitive,
    kind_of_category,
    kind_of_name,
    purpose_of_kind,
)
from poiest._primitives.arrays import stack
from poiest._primitives.frozen import Frozen
from poiest._primitives.geo import unit_vectors
from poiest._primitives.ids import Ids
from poiest._primitives.selection import best_in_runs
from poiest._primitives.spatial import SpatialIndex, TreeCache
from poiest._primitives.text import as_text_column
from poiest._primitives.zones import Zones, zone_at, zone_numbers

# The arrays with an entry for each POI, and what they hold for one that is new.
BLANK: dict[str, Any] = {
    "lat": np.nan,
    "lon": np.nan,
    "count": 0,
    "visitors": 0,
    "regulars": 0,
    "category": -1,
    "home": False,
    "withheld": False,
    "listed": False,
    "listed_private": np.int8(UNSTATED),
    "closed": False,
    "hours": -1,
}
_ARRAYS = (*BLANK, "xyz")
_N_POPULAR = 200
_LABELS = ("category", "name")
_EXPLAINED = ("reasons", "because_of_name")
_PURPOSES = np.array([*map(purpose_of_kind, KINDS), None])  # by position in `KINDS`
_IS_ROUTINE = np.isin(_PURPOSES, ROUTINE)
_POSITIONS = {kind: i for i, kind in enumerate(KINDS)}
# With no word to tell, a place is one of work if its share of regulars, smoothed by so
# many other visitors, is over the least and twice the usual. Most such places are routine.
_LEAST_REGULAR, _PRIOR_VISITORS = 0.25, 3


class TextCache:
    """What functions made of a column's cells, kept across updates. It is never pickled."""

    def __init__(self) -> None:
        self._read: dict[Any, tuple[np.ndarray, np.ndarray]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def map(
        self, function: Callable[[str], Any], name: str, cells: np.ndarray
    ) -> np.ndarray:
        """Return the function of each cell, or None for a gap. Only new cells are read."""
        earlier, results = self._read.get((function, name), (cells[:0], cells[:0]))
        n = min(len(earlier), len(cells))
        changed = np.flatnonzero(earlier[:n] != cells[:n])
        new = np.append(changed, np.arange(n, len(cells)))
        results = np.append(results[:n], np.full(len(cells) - n, None))
        which, texts = pd.factorize(cells[new])
        read = np.fromiter(chain(map(function, map(str, texts)), [None]), object)
        results[new] = read[which]
        self._read[function, name] = cells, results
        return results


@dataclass(frozen=True, eq=False, repr=False)
class POITable(Frozen):
    """What a model knows of each POI. A POI's position is its code.

    The first ``n_known`` POIs come from the fitted check-ins and the catalogue. Any
    others were first seen in the histories that the model is being asked about.

    Attributes
    ----------
    ids : pandas.Index
        The caller's ids.
    lat, lon : ndarray of shape (n_pois,)
        Degrees, or NaN.
    xyz : ndarray of shape (n_pois, 3)
        The same places as unit vectors.
    count, visitors, regulars : ndarray of shape (n_pois,)
        Fitted check-ins, the distinct users who made them, and those who made five.
    category : ndarray of shape (n_pois,)
        Position in ``categories``, or -1.
    categories : pandas.Index
        The distinct categories, as text.
    attributes : dict of str to ndarray of shape (n_pois,)
        ``name`` and the catalogue's own columns: floats, or objects with None for gaps.
    home : ndarray of shape (n_pois,)
        Whether its source marks it as someone's home.
    withheld : ndarray of shape (n_pois,)
        Whether an earlier step keeps it private. Of an unknown POI, whether its id is
        that of someone else's private place.
    private : ndarray of shape (n_pois,)
        Whether it is shown only to its own visitors.
    listed, closed : ndarray of shape (n_pois,)
        Whether the catalogue has it, and says that it has closed for good.
    listed_private : ndarray of shape (n_pois,)
        1 or 0 where the catalogue says whether it is private, else -1.
    hours : ndarray of shape (n_pois,)
        Position in ``schedules``, or -1 for a POI that is always open.
    min_visitors : int
        A POI with fewer visitors is private, unless the catalogue vouches for it.

    Examples
    --------
    >>> from poiest import CheckinSequencer, make_checkins
    >>> pois = CheckinSequencer().fit_transform(make_checkins(20, 50, 600)).pois
    >>> int(pois.count.sum()), bool(pois.private[pois.visitors < 3].all())
    (600, True)
    """

    id_codes: Ids
    lat: np.ndarray
    lon: np.ndarray
    xyz: np.ndarray
    count: np.ndarray
    visitors: np.ndarray
    regulars: np.ndarray
    category: np.ndarray
    home: np.ndarray
    withheld: np.ndarray
    listed: np.ndarray
    listed_private: np.ndarray
    closed: np.ndarray
    hours: np.ndarray
    min_visitors: int
    zone: str | None = None  # of the fitted time column, for want of coordinates
    categories: pd.Index = field(default_factory=lambda: pd.Index([], dtype=object))
    attributes: dict[str, np.ndarray] = field(default_factory=dict)
    schedules: Schedules = field(default_factory=Schedules)
    tree_cache: TreeCache = field(default_factory=TreeCache)
    text_cache: TextCache = field(default_factory=TextCache)
    fitted: "POITable | None" = None  # the first rows, if unknown POIs follow them

    @classmethod
    def blank(cls, ids: Ids, min_visitors: int) -> Self:
        """Return a table that knows nothing of its POIs but their ids."""
        xyz = np.full((len(ids), 3), np.nan)
        return cls(ids, **_blank_arrays(len(ids)), xyz=xyz, min_visitors=min_visitors)

    def __len__(self) -> int:
        return len(self.lat)

    def __repr__(self) -> str:
        return f"POITable({len(self):,} POIs)"

    @property
    def ids(self) -> pd.Index:
        return self.id_codes.index

    @property
    def known(self) -> "POITable":
        """The table without its unknown POIs."""
        return self if self.fitted is None else self.fitted

    @property
    def n_known(self) -> int:
        """The number of POIs from the fitted check-ins and the catalogue."""
        return len(self.known)

    @cached_property
    def private(self) -> np.ndarray:
        """Whether each POI is shown only to people whose history has it."""
        if self.fitted is not None:
            return self._then(self.fitted.private, True)
        return is_private(
            stated=self.listed_private,
            home=self.lived_in | self.withheld,
            visitors=self.visitors,
            listed=self.listed,
            regulars=self.regulars,
            min_visitors=self.min_visitors,
        )

    @property
    def lived_in(self) -> np.ndarray:
        """Whether each POI's source, category or stated purpose says that people live there."""
        by_category = np.append(is_home(self.categories), False)[self.category]
        return self.home | by_category | (self.attributes.get("purpose") == "home")

    @cached_property
    def public(self) -> np.ndarray:
        """Whether each POI may be recommended to anyone."""
        if self.fitted is not None:
            return self._then(self.fitted.public, False)
        return ~self.private & ~self.closed

    @cached_property
    def unknown_part(self) -> "POITable":
        """The POIs that follow the `known` ones, as a table of their own."""
        later = slice(self.n_known, None)
        labels = {name: self.column(name, later) for name in filter(self.has, _LABELS)}
        ids = self.id_codes.values[later]
        return self.unknown(ids, home=self.home[later], **labels)

    @cached_property
    def kind(self) -> np.ndarray:
        """Each POI's position in `KINDS`, or -1 where no word tells its purpose.

        The catalogue's ``purpose`` comes first, then the category, and then the name.
        """
        if self.fitted is not None:
            return stack(self.fitted.kind, self.unknown_part.kind)
        kind = _positions(map(kind_of_category, self.categories))
        kind = np.append(kind, np.int8(-1))[self.category]
        if self.has("name") and (untold := kind < 0).any():
            names = self.column("name").copy()
            names[~untold] = None
            by_name = self.text_cache.map(kind_of_name, "name", names)
            kind[untold] = _positions(by_name[untold])
        if "purpose" in self.attributes:
            stated = _positions(self.attributes["purpose"])
            agrees = (stated < 0) | (_PURPOSES[stated] == _PURPOSES[kind])
            kind = np.where(agrees, kind, stated)
        return kind

    @cached_property
    def _kind_or_use(self) -> np.ndarray:
        """The `kind`, with its gaps filled by how people use each place."""
        if self.fitted is not None:
            return stack(self.fitted._kind_or_use, self.unknown_part._kind_or_use)
        usual = self.regulars @ self.public / max(self.visitors @ self.public, 1)
        share = self.regulars / (self.visitors + _PRIOR_VISITORS)
        return np.select(
            [self.kind >= 0, self.home, share > max(_LEAST_REGULAR, 2 * usual)],
            [self.kind, _POSITIONS["home"], _POSITIONS["work"]],
            _POSITIONS["other"],
        )

    def purpose(self, codes: Any = slice(None)) -> np.ndarray:
        """Return why people go to some POIs: one of `PURPOSES` for each."""
        return _PURPOSES[self._kind_or_use[codes]]

    @cached_property
    def routine(self) -> np.ndarray:
        """Whether each POI is a routine place. If all public ones would be, none is."""
        if self.fitted is not None:
            later = _IS_ROUTINE[self.unknown_part._kind_or_use]
            return stack(self.fitted.routine, later & self.fitted._has_outings)
        return _IS_ROUTINE[self._kind_or_use] & self._has_outings

    @cached_property
    def _has_outings(self) -> bool:
        return bool((self.public & ~_IS_ROUTINE[self._kind_or_use]).any())

    @cached_property
    def best_outings(self) -> np.ndarray:
        """The `most_visitors` among the POIs that are not `routine`."""
        return self._best(np.where(self.routine, -np.inf, self.visitors))

    @cached_property
    def nameless(self) -> np.ndarray:
        """Whether each POI lacks both a name and a category, in a table that has names."""
        if self.fitted is not None:
            return self._then(self.fitted.nameless, False)
        return (self.category < 0) & (self.has("name") and pd.isna(self.column("name")))

    def is_sensitive(self, codes: np.ndarray) -> np.ndarray:
        """Mark the POIs that are private, or whose purpose, category or name is sensitive."""
        marked = self.private[codes] | np.isin(self.purpose(codes), SENSITIVE)
        for name in filter(self.has, _LABELS):
            cells = self.column(name, codes)
            marked |= TextCache().map(is_sensitive, name, cells).astype(bool)
        return marked

    @cached_property
    def spatial(self) -> SpatialIndex:
        """An index of the public POIs, so that no private one can displace another."""
        return SpatialIndex(self.known.xyz, self.known.public, self.tree_cache)

    @cached_property
    def with_private_blank(self) -> "POITable":
        """The table without the coordinates and categories of its private POIs."""
        private = np.flatnonzero(self.private)
        unplaced = self.with_coordinates(private, np.nan, np.nan)
        return unplaced.with_values("category", private, -1)

    @cached_property
    def located(self) -> np.ndarray:
        """The codes of the POIs that have coordinates."""
        return np.flatnonzero(~np.isnan(self.lat))

    @cached_property
    def unlocated(self) -> np.ndarray:
        """The codes of the POIs that lack them."""
        return np.flatnonzero(np.isnan(self.lat))

    @cached_property
    def share(self) -> np.ndarray:
        """Each POI's share of the fitted check-ins."""
        if self.fitted is not None:
            return self._then(self.fitted.share, 0.0)
        return self.count / max(self.n_checkins, 1)

    @cached_property
    def n_checkins(self) -> int:
        """The number of fitted check-ins."""
        return int(self.known.count.sum())

    @cached_property
    def busiest(self) -> np.ndarray:
        """The codes of the public POIs with most check-ins, best first."""
        return self._best(self.count)

    @cached_property
    def most_visitors(self) -> np.ndarray:
        """The codes of the public POIs with most visitors, best first."""
        return self._best(self.visitors)

    def _best(self, numbers: np.ndarray) -> np.ndarray:
        score = np.where(self.public, numbers, -np.inf)
        return best_in_runs(np.array([0, len(self)]), score, _N_POPULAR)

    @cached_property
    def usual_place(self) -> tuple[float, float]:
        """The coordinates of the busiest POI that has any, a public one if there is one."""
        if not len(self.located):
            return np.nan, np.nan
        merit = self.count - self.private * (self.n_checkins + 1)
        code = self.located[np.argmax(merit[self.located])]
        return self.lat[code], self.lon[code]

    def zones(self, codes: np.ndarray, *, guess: bool = True) -> Zones:
        """Return POIs' time zones; ``guess`` gives the `usual_place`'s where none tells."""
        known = self.known
        looked_up, is_known = known._zone_numbers, codes < len(known)
        numbers = np.where(is_known, looked_up.take(codes, mode="clip"), -1)
        if len(new := (numbers < 0).nonzero()[0]):
            numbers[new] = zone_numbers(self.lat[codes[new]], self.lon[codes[new]])
            looked_up[codes[new][is_known[new]]] = numbers[new][is_known[new]]
        return Zones.numbered(numbers, known.usual_zone if guess else None)

    @cached_property
    def usual_zone(self) -> str | None:
        """The time zone of the `usual_place` or, with no coordinates, of the fitted times."""
        return zone_at(*self.usual_place) if len(self.located) else self.zone

    @cached_property
    def _zone_numbers(self) -> np.ndarray:
        """Each POI's time zone as a number, or -1 where it has not been looked up yet."""
        return np.full(len(self), -1, dtype=np.int16)

    def has(self, name: str) -> bool:
        """Tell whether `column` has such a column."""
        if name == "category":
            return len(self.categories) > 0
        return name == "purpose" or name in self.attributes

    @property
    def columns(self) -> list[str]:
        """The names that `column` takes."""
        names = dict.fromkeys(["category", *self.attributes, "purpose"])
        return list(filter(self.has, names))

    def column(self, name: str, codes: Any = slice(None)) -> np.ndarray:
        """Return ``category``, ``name``, ``purpose`` or one of the catalogue's own columns."""
        if name == "purpose":
            stated: Any = None
            if name in self.attributes:
                stated = self.attributes[name][codes]
            return np.where(pd.isna(stated), self.purpose(codes), stated)
        if name == "category":
            return self._category_names[self.category[codes]]
        return self.attributes[name][codes]

    @cached_property
    def _category_names(self) -> np.ndarray:
        if self.fitted is not None and self.categories is self.fitted.categories:
            return self.fitted._category_names
        return np.append(self.categories.to_numpy(object), [None])

    def facts(self, codes: np.ndarray, purpose: bool = False) -> dict[str, np.ndarray]:
        """Return what a caller is told of some POIs, as plain arrays."""
        facts = {"poi": self.id_codes.values[codes]}
        facts |= {"lat": self.lat[codes], "lon": self.lon[codes]}
        labels = [*filter(self.has, _LABELS), *["purpose"] * purpose]
        return facts | {name: self.column(name, codes) for name in labels}

    def describe(self, codes: np.ndarray, purpose: bool = False) -> dict[str, Any]:
        """Return the `facts` as the columns of a table."""
        return self.typed(self.facts(codes, purpose))

    def typed(self, facts: dict[str, Any]) -> dict[str, Any]:
        """Give the ids and the labels among some columns their types in a table."""
        texts = (name for name in (*_LABELS, *_EXPLAINED) if name in facts)
        typed = {name: as_text_column(facts[name]) for name in texts}
        if "because_of" in facts:  # has gaps, and must not turn integers into floats
            kind = pd.array(self.id_codes.typed(facts["poi"][:0])).dtype
            typed["because_of"] = pd.array(facts["because_of"], dtype=kind)
        return facts | typed | {"poi": self.id_codes.typed(facts["poi"])}

    def grown(self, ids: Ids) -> Self:
        """Return the table with blank rows for the ids that follow its own."""
        if len(ids) == len(self):
            return self

        def longer(array: np.ndarray, blank: Any) -> np.ndarray:
            more = np.full((len(ids) - len(self), *array.shape[1:]), blank, array.dtype)
            return np.concatenate([array, more])

        arrays: dict[str, Any] = {
            name: longer(getattr(self, name), BLANK[name]) for name in BLANK
        }
        attributes = {name: longer(a, None) for name, a in self.attributes.items()}
        xyz = longer(self.xyz, np.nan)
        return replace(self, id_codes=ids, xyz=xyz, attributes=attributes, **arrays)

    def unknown(self, ids: np.ndarray, **facts: np.ndarray) -> "POITable":
        """Return a table for `with_unknown`, with ids from `Ids.respelled`.

        ``facts`` are some of its arrays, and ``category`` and ``name`` as text.
        """
        arrays = _blank_arrays(len(ids))
        categories, attributes = self.categories, {}
        if "name" in facts:
            attributes["name"] = facts.pop("name")
        if (labels := facts.pop("category", None)) is not None:
            categories, arrays["category"] = self._numbered(labels)
        arrays |= facts
        return POITable(
            Ids(ids, ids.dtype),
            **arrays,
            categories=categories,
            attributes=attributes,
            xyz=unit_vectors(arrays["lat"], arrays["lon"]),
            min_visitors=self.min_visitors,
        )

    def _numbered(self, labels: np.ndarray) -> tuple[pd.Index, np.ndarray]:
        """Return the categories followed by the new labels, and each label's position."""
        known, new = self._category_numbers, dict[str, int]()
        numbers = []
        for label in labels.tolist():
            if label not in known:
                new.setdefault(label, len(known) - 1 + len(new))
            numbers.append(known[label] if label in known else new[label])
        categories = self.categories
        if new:
            categories = pd.Index([*categories, *new], dtype=object)
        return categories, np.array(numbers, dtype=np.int64)

    @cached_property
    def _category_numbers(self) -> dict[str | None, int]:
        return {label: i for i, label in enumerate(self.categories)} | {None: -1}

    def with_unknown(self, unknown: "POITable") -> Self:
        """Return this table followed by another, at a cost that follows the other's."""
        arrays = {n: stack(getattr(self, n), getattr(unknown, n)) for n in _ARRAYS}

        def attribute(table: POITable, name: str, like: np.ndarray) -> np.ndarray:
            gaps = np.broadcast_to(np.array(None, dtype=like.dtype), len(table))
            return table.attributes.get(name, gaps)

        attributes = {
            name: stack(attribute(self, name, like), attribute(unknown, name, like))
            for name, like in (unknown.attributes | self.attributes).items()
        }
        return replace(
            self,
            id_codes=self.id_codes.followed_by(unknown.id_codes.values),
            categories=unknown.categories,
            attributes=attributes,
            fitted=self,
            **arrays,
        )

    def _then(self, known: np.ndarray, of_unknown: Any) -> np.ndarray:
        """Return an array over the known POIs, followed by the values of the unknown ones."""
        return stack(known, np.full(len(self) - len(known), of_unknown))

    def with_stand_in_coordinates(self) -> Self:
        """Place the unknown POIs whose coordinates were withheld, for a model that must.

        They get those of the public POI with most visitors, which tell nothing of them.
        """
        known, later = self.known, slice(self.n_known, None)
        lacking = np.flatnonzero(self.withheld[later] & np.isnan(self.lat[later]))
        if not len(lacking):
            return self
        stand_in = known.most_visitors[:1]
        lat, lon = (np.append(a[stand_in], 0)[0] for a in (known.lat, known.lon))
        return self.with_coordinates(len(known) + lacking, lat, lon)

    def take(self, codes: np.ndarray) -> Self:
        """Return some POIs under new codes, with no trace of the others."""
        arrays = {name: getattr(self, name)[codes] for name in _ARRAYS}
        arrays["category"], categories = _used(arrays["category"])
        arrays["hours"], schedules = _used(arrays["hours"])
        return replace(
            self,
            id_codes=Ids(self.id_codes.values[codes], self.id_codes.dtype),
            tree_cache=TreeCache(),
            text_cache=TextCache(),
            categories=self.categories[categories],
            attributes={name: a[codes] for name, a in self.attributes.items()},
            schedules=Schedules(tuple(self.schedules.items[i] for i in schedules)),
            **arrays,
        )

    def with_values(self, name: str, codes: np.ndarray, values: Any) -> Self:
        """Return the table with some entries of one array replaced."""
        if not len(codes):
            return self
        array = getattr(self, name).copy()
        array[codes] = values
        return replace(self, **{name: array})

    @property
    def counts(self) -> np.ndarray:
        """A new array of three rows: ``count``, ``visitors`` and ``regulars``."""
        return np.array([self.count, self.visitors, self.regulars])

    def with_counts(self, counts: np.ndarray) -> Self:
        """Return the table with other `counts`."""
        return replace(self, count=counts[0], visitors=counts[1], regulars=counts[2])

    def altered_since(self, earlier: "POITable") -> np.ndarray:
        """Return the POIs of an earlier table that have moved, or become private or public."""
        old = slice(len(earlier))
        altered = earlier.private != self.private[old]
        if self.xyz is not earlier.xyz:
            for now, then in (self.lat[old], earlier.lat), (self.lon[old], earlier.lon):
                altered |= (now != then) & ~np.isnan(now)
        return np.flatnonzero(altered)

    def with_labels(self, name: str, codes: np.ndarray, labels: np.ndarray) -> Self:
        """Return the table with some POIs' ``category`` or ``name`` replaced."""
        if name != "category":
            return self.with_attribute(name, codes, labels)
        categories, numbers = self._numbered(labels)
        return replace(self, categories=categories).with_values(name, codes, numbers)

    def with_attribute(self, name: str, codes: np.ndarray, values: np.ndarray) -> Self:
        """Return the table with some entries of an attribute replaced, or a new one."""
        if name not in self.attributes:
            array = np.full(len(self), None, dtype=values.dtype)
        elif len(codes):
            old = self.attributes[name]
            array = old.astype(np.result_type(old, values))
        else:
            return self
        array[codes] = values
        return replace(self, attributes=self.attributes | {name: array})

    def with_coordinates(self, codes: np.ndarray, lat: Any, lon: Any) -> Self:
        """Return the table with some POIs placed."""
        if not len(codes):
            return self
        xyz = self.xyz.copy()
        xyz[codes] = unit_vectors(lat, lon)
        table = self.with_values("lat", codes, lat).with_values("lon", codes, lon)
        return replace(table, xyz=xyz)


def _blank_arrays(n: int) -> dict[str, Any]:
    return {name: np.full(n, value) for name, value in BLANK.items()}


def _used(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Renumber the codes that occur, keeping -1; also return their old numbers."""
    used = np.unique(codes[codes >= 0])
    return np.where(codes < 0, -1, used.searchsorted(codes)), used


def _positions(kinds: Iterable[Any]) -> np.ndarray:
    """Return the position of each kind in `KINDS`, or -1."""
    return np.fromiter((_POSITIONS.get(kind, -1) for kind in kinds), np.int8)
