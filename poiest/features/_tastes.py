"""How a POI resembles the user's own places: in where it is, who goes and what it is.

Like a network's weights, what these groups learn is renewed by `fit` alone. An update
extends it to the POIs that it brings, and `forget` takes out what rests on few people.
"""

import math
import re
import zlib
from dataclasses import replace
from itertools import chain
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from poiest._data.pois import POITable
from poiest._data.privacy import MIN_PEOPLE
from poiest._data.purposes import KINDS
from poiest._data.sequences import Change, Removal, Sequences
from poiest._engine.crowd import count_covisits, reach_for
from poiest._engine.features import ScaledGroup
from poiest._engine.histories import CandidateBatch, Histories
from poiest._primitives.arrays import (
    expand_ranges,
    is_among,
    offsets_of,
    pair_key,
    rank_in_run,
    sorted_distinct,
    split_key,
)
from poiest._primitives.compiled import kernel, plain
from poiest._primitives.frozen import per_object
from poiest._primitives.geo import EARTH_RADIUS_KM

_WIDTHS_KM = (0.2, 0.9, 4.0)
_SHARPNESS = tuple(np.float32(km**-2) for km in _WIDTHS_KM)
_NEAREST = 16
_FAR_KM = 200  # distances level off at this
_RECENT_DAYS = 15  # a half-life
_UNIT = 127  # the length of a vector of bytes
_WORD = re.compile(r"\w{2,}")
_WORDS_KEPT = 4  # for each POI, which keeps its rarest
_PRIOR_PLACES = 10


@per_object
def place_weights(histories: Histories) -> np.ndarray:
    """Return two weights for each of ``histories.places``: over all time, and lately.

    Each adds up to 1 over a history. The root keeps a daily commute from ruling it.
    """
    places = histories.places
    weights = np.zeros((2, len(places)), dtype=np.float32)
    days_ago = plain(histories.visits["days_ago"], np.float32)
    _weigh_places(places.entry, days_ago, places.offsets, weights)
    return weights


class _Pattern(ScaledGroup):
    """A group that learns a row for each POI, in the attribute named ``_by_poi``."""

    _by_poi: ClassVar[str]

    def anonymize(self, X: Sequences, min_people: int) -> None:
        self.fit(X)

    def _update(self, change: Change) -> None:
        pass

    def _remove(self, removal: Removal) -> None:
        if removal.change is None:
            super()._remove(removal)
        else:
            setattr(self, self._by_poi, removal.rows_of(getattr(self, self._by_poi)))


class Neighbourhood(_Pattern):
    """How much of the user's life lies around the POI, against how much of everyone's.

    Attributes
    ----------
    density_ : ndarray of shape (n_pois, 3)
        The share of all first visits to public POIs that are around each, at three scales.
    """

    names = (
        *(f"busy area/{km} km" for km in _WIDTHS_KM),
        *(f"near your places/always, {km} km" for km in _WIDTHS_KM),
        *(f"near your places/lately, {km} km" for km in _WIDTHS_KM),
        "near your places/the nearest",
        "near your places/the main one",
        "near your places/the last",
    )
    needs = ("coordinates",)
    _by_poi = "density_"

    def fit(self, X: Sequences) -> Self:
        pois, located = X.pois.known, X.pois.known.located
        visitors = (pois.visitors * pois.public)[located]
        share = visitors / max(visitors.sum(), 1)
        self.density_ = np.full((len(pois), len(_WIDTHS_KM)), np.nan, np.float32)
        for i, km in enumerate(_WIDTHS_KM):
            lat, lon = pois.lat[located], pois.lon[located]
            self.density_[located, i] = _smoothed(lat, lon, share, 1.5 * km)
        return self

    def _density(self, pois: POITable, poi: np.ndarray) -> np.ndarray:
        """Return POIs' rows of ``density_``. A POI added since has its neighbour's."""
        density = self.density_.take(poi, axis=0, mode="clip")
        late = np.flatnonzero((poi >= len(self.density_)) | np.isnan(density[:, 0]))
        if len(late):
            density[late] = 0
            late = late[~np.isnan(pois.lat[poi[late]])]
            _, near = pois.known.spatial.nearest(pois.xyz[poi[late]], _NEAREST)
            around = self.density_.take(near, axis=0, mode="clip")
            placed = (near < len(self.density_)) & ~np.isnan(around[..., 0])
            nearest = placed & (placed.cumsum(axis=1) == 1)
            density[late] = np.where(nearest[..., None], around, 0).sum(axis=1)
        return density

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        histories, poi = batch.histories, batch.poi
        places, n = histories.places, len(_WIDTHS_KM)
        own = (histories.place_xyz.T * EARTH_RADIUS_KM).astype(np.float32, order="C")
        own[np.isnan(own)] = 1e6  # so that it is near nothing
        features = np.empty((len(self.names), len(poi)), dtype=np.float32)
        _densities(
            plain(batch.query, np.int64),
            (batch.X.pois.xyz[poi] * EARTH_RADIUS_KM).astype(np.float32),
            self._density(batch.X.pois, poi),
            places.offsets,
            own,
            place_weights(histories),
            plain(histories.now["place"], np.int64),
            features,
        )
        features[:n] += 1e-4
        return np.log(features, out=features).T


def _smoothed(
    lat: np.ndarray, lon: np.ndarray, mass: np.ndarray, km: float
) -> np.ndarray:
    """Spread each point's mass over the four corners of its cell, and read it back."""
    per_degree = np.radians(EARTH_RADIUS_KM) / km
    north = (lat + 90) * per_degree
    cells, weights = [], []
    for row in (north // 1, north // 1 + 1):
        east = (lon + 180) * per_degree * np.abs(np.sin(np.radians(row / per_degree)))
        for column in (east // 1, east // 1 + 1):
            cells.append(pair_key(row.astype(np.int64), column.astype(np.int64)))
            weights.append((1 - abs(north - row)) * (1 - abs(east - column)))
    cell = pd.factorize(np.concatenate(cells))[0].reshape(4, -1)
    weight = np.array(weights)
    total = np.bincount(cell.ravel(), (weight * mass).ravel())
    return 2 * (total[cell] * weight).sum(axis=0)


class SharedTaste(_Pattern):
    """How much the POI draws the kind of people who go to the user's places.

    Attributes
    ----------
    vectors_ : ndarray of shape (n_pois, at most 48)
        From the singular vectors of who went where. Their products are cosines, in
        units of 127 squared, which shrink where few have been.
    """

    names = ("similar places/taste", "similar places/recent taste")
    _by_poi, _dimensions = "vectors_", 48

    def _items(self, pois: POITable, poi: np.ndarray) -> np.ndarray:
        """Return the row of each POI's vector, or -1."""
        return poi

    def fit(self, X: Sequences) -> Self:
        places = X.places
        known = places.code < X.n_known
        weight = (np.diff(places.offsets) + 5.0)[places.run[known]] ** -0.5
        item = self._items(X.pois, places.code[known])
        self.vectors_ = _embedded(item, places.run[known], weight, self._dimensions)
        return self

    def anonymize(self, X: Sequences, min_people: int) -> None:
        """Learn from the pairs of POIs that enough people share, not from people."""
        reach = reach_for(X.pois.known.visitors)
        pairs = count_covisits(X, reach, min_people).tocoo()
        weight = pairs.data * (X.pois.visitors[pairs.col] + 3.0) ** -0.5
        item = self._items(X.pois, pairs.row)
        self.vectors_ = _embedded(item, pairs.col, weight, self._dimensions)

    def _remove(self, removal: Removal) -> None:
        super()._remove(removal)
        if removal.change is not None:
            # The vector of a place with few visitors describes those few.
            visitors = removal.after.pois.visitors
            has_lost = visitors < removal.change.before.pois.visitors[removal.pois]
            too_few = has_lost & (visitors < MIN_PEOPLE)
            self.vectors_[too_few[: len(self.vectors_)]] = 0

    def vectors(self, pois: POITable, poi: np.ndarray) -> np.ndarray:
        """Return POIs' vectors, of length 1 at most; one that was not fitted has zeros."""
        item = self._items(pois, poi)
        vectors = self.vectors_.take(item, axis=0, mode="clip") / np.float32(_UNIT)
        return vectors * ((item >= 0) & (item < len(self.vectors_)))[:, None]

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        pois, places = batch.X.pois, batch.histories.places
        features = np.zeros((2, len(batch.poi)), dtype=np.float32)
        _cosines(
            plain(batch.query, np.int64),
            plain(self._items(pois, batch.poi), np.int64),
            places.offsets,
            plain(self._items(pois, places.code), np.int64),
            place_weights(batch.histories),
            self.vectors_,
            np.empty((2, self.vectors_.shape[1]), dtype=np.float32),
            features,
        )
        return features.T


class CategoryTaste(SharedTaste):
    """How much the POI's category draws the people who go to the user's categories."""

    names = ("category/taste", "category/recent taste")
    needs = ("category",)
    _dimensions = 12

    def _items(self, pois: POITable, poi: np.ndarray) -> np.ndarray:
        return pois.category[poi]

    def _remove(self, removal: Removal) -> None:
        """Learn again, which is quick for so few vectors."""
        super()._remove(replace(removal, change=None))


def _embedded(
    item: np.ndarray, context: np.ndarray, weight: np.ndarray, dimensions: int
) -> np.ndarray:
    """Return a vector of bytes for each item, from the contexts in which it occurs.

    The first singular vector says only how common an item is, and is left out.
    """
    count = np.bincount(item[item >= 0], minlength=1)
    kept = (item >= 0) & (count[item] > 1)
    (row, items), (column, contexts) = (pd.factorize(a[kept]) for a in (item, context))
    rank = min(dimensions + 1, len(items), len(contexts))
    vectors = np.zeros((len(count), max(rank - 1, 1)), dtype=np.int8)
    if rank > 1:
        values = (weight[kept] * (count[item[kept]] + 3.0) ** -0.5).astype(np.float32)
        left, singular, _ = randomized_svd(
            sparse.csr_array((values, (row, column))),
            rank,
            n_oversamples=4,
            n_iter=2,
            power_iteration_normalizer="LU",
            random_state=0,
        )
        left = (left * singular)[:, 1:]
        length = np.linalg.norm(left, axis=1, keepdims=True)
        vectors[items] = (_UNIT * left / (length + 0.2 * length.mean() + 1e-6)).round()
    return vectors


class Words(_Pattern):
    """How much more often than others the user goes to places that are called the same.

    So "Sushi Restaurant" has a little in common with "Thai Restaurant", and a branch of
    a chain with the others. The whole category counts as a word too. Where a place has
    none that the model knows, as in another country, its kind stands in.

    Attributes
    ----------
    vocabulary_ : ndarray of shape (n_words,)
        The sorted hashes of the words that several public POIs have.
    share_ : ndarray of shape (n_words,)
        The share of all first visits that went to POIs with each word.
    words_ : ndarray of shape (n_pois, 5)
        Each POI's category and its rarest words, as positions in ``vocabulary_`` or -1.
    """

    names = (
        "category/your share",
        "category/everyone's share",
        "similar names/the best word",
        "similar names/all words",
    )
    _by_poi = "words_"

    def _can_use(self, X: Sequences) -> bool:
        return X.pois.has("category") or X.pois.has("name")

    def fit(self, X: Sequences) -> Self:
        pois = X.pois.known
        poi, word, is_category = _hashed_words(pois, np.arange(len(pois)))
        public = pois.public[poi]
        hashes, entry, n = np.unique(
            word[public], return_inverse=True, return_counts=True
        )
        visitors = np.bincount(entry, pois.visitors[poi[public]], len(hashes))
        share = (visitors + 1) / (pois.visitors @ pois.public + 1)
        self.vocabulary_, self.share_ = hashes[n > 1], share[n > 1].astype(np.float32)
        self.words_ = self._table(poi, word, is_category, len(pois))
        return self

    def _update(self, change: Change) -> None:
        new = np.arange(len(self.words_), change.after.n_known)
        if len(new):
            more = self._table(*_hashed_words(change.after.pois, new), len(new))
            self.words_ = np.vstack([self.words_, more])

    def _table(
        self, row: np.ndarray, word: np.ndarray, is_category: np.ndarray, n_rows: int
    ) -> np.ndarray:
        words = np.full((n_rows, 1 + _WORDS_KEPT), -1, dtype=np.int32)
        is_known = is_among(word, self.vocabulary_)
        word = np.where(is_known, self.vocabulary_.searchsorted(word), -1)
        words[row[is_category], 0] = word[is_category]
        row, word = (a[~is_category & (word >= 0)] for a in (row, word))
        order = np.lexsort((word, self.share_[word], row))
        row, word, rank = row[order], word[order], rank_in_run(row[order])
        kept = rank < _WORDS_KEPT
        words[row[kept], 1 + rank[kept]] = word[kept]
        return words

    def of(self, pois: POITable, poi: np.ndarray) -> np.ndarray:
        """Return some POIs' rows of ``words_``, also of those that only a history names."""
        words = self.words_.take(poi, axis=0, mode="clip")
        if len(late := np.flatnonzero(poi >= len(self.words_))):
            words[late] = self._table(*_hashed_words(pois, poi[late]), len(late))
        return words

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        pois, places = batch.X.pois, batch.histories.places
        own = self.of(pois, places.code)
        features = np.empty((len(self.names), len(batch.poi)), dtype=np.float32)
        _word_lifts(
            plain(batch.query, np.int64),
            self.of(pois, batch.poi),
            places.offsets,
            own,
            self.share_,
            np.zeros(len(self.share_), dtype=np.float32),
            features,
        )
        is_foreign = (own[:, 0] < 0) & (places.code >= pois.n_known)
        if (by_kind := is_foreign | (pois.category[places.code] < 0)).any():
            features[0] *= _kind_lifts(batch, by_kind)
        return np.log(features, out=features).T


def _kind_lifts(batch: CandidateBatch, counted: np.ndarray) -> np.ndarray:
    """Return how much more than others a user goes to each candidate's kind of place.

    Only the user's places that are ``counted`` are read.
    """
    pois, places, width = batch.X.pois, batch.histories.places, len(KINDS) + 1
    cell = (places.run * width + pois.kind[places.code] + 1)[counted]
    own = np.bincount(cell, minlength=len(batch.queries) * width).reshape(-1, width)
    own[:, 0], share = 0, _kind_shares(pois.known)
    prior = share * _PRIOR_PLACES + 0.1
    lift = (own + prior) / (own.sum(axis=1, keepdims=True) * share + prior)
    lift[:, 0] = 1
    return lift[batch.query, pois.kind[batch.poi] + 1]


@per_object
def _kind_shares(pois: POITable) -> np.ndarray:
    """Return the share of first visits that goes to each kind; entry 0 is for none."""
    visitors = (pois.visitors + 1) * pois.public
    visits = np.bincount(pois.kind + 1, visitors, len(KINDS) + 1)
    return (visits + 1) / (visits[1:].sum() + 1)


def _hashed_words(
    pois: POITable, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each word's position in ``codes``, its hash, and if it is a whole category."""
    keys = [np.empty(0, dtype=np.int64)]
    for column in filter(pois.has, ("category", "name")):
        label, labels = pd.factorize(pois.column(column, codes))
        hashes = [_hashes(str(text), column == "category") for text in labels]
        offsets = offsets_of(np.fromiter(map(len, hashes), int))
        row = np.flatnonzero(label >= 0)
        owner, index = expand_ranges(offsets[label[row]], offsets[label[row] + 1])
        keys.append(pair_key(row[owner], np.fromiter(chain(*hashes), np.int64)[index]))
    row, word = split_key(sorted_distinct(np.concatenate(keys)))
    return row, word, word % 2 == 1


def _hashes(text: str, is_category: bool) -> list[int]:
    """Hash a label's words to even numbers, and its main category to an odd one."""
    text = text.casefold()
    words = [zlib.crc32(word.encode()) & ~1 for word in _WORD.findall(text)]
    main = text.partition(";")[0].encode(errors="replace")
    return words + [zlib.crc32(main) | 1] * is_category


@kernel
def _weigh_places(
    place: np.ndarray, days_ago: np.ndarray, offsets: np.ndarray, weights: np.ndarray
) -> None:
    for i in range(len(place)):
        weights[0, place[i]] += 1
        weights[1, place[i]] += 2.0 ** -min(days_ago[i] / _RECENT_DAYS, 40.0)
    for query in range(len(offsets) - 1):
        for weight in weights:
            total = 0.0
            for j in range(offsets[query], offsets[query + 1]):
                weight[j] = math.sqrt(weight[j])
                total += weight[j]
            for j in range(offsets[query], offsets[query + 1]):
                weight[j] /= total


@kernel
def _densities(
    query: np.ndarray,
    xyz: np.ndarray,
    everyones: np.ndarray,
    offsets: np.ndarray,
    own: np.ndarray,
    weights: np.ndarray,
    last: np.ndarray,
    features: np.ndarray,
) -> None:
    """Fill in `Neighbourhood` before its logarithm; the kernel is 1 / (1 + d^2)^2."""
    one, main, previous = np.float32(1), 0, -1
    k0, k1, k2 = _SHARPNESS
    for i in range(len(query)):
        start, stop = offsets[query[i]], offsets[query[i] + 1]
        x, y, z = own[0, start:stop], own[1, start:stop], own[2, start:stop]
        always, lately = weights[0, start:stop], weights[1, start:stop]
        if query[i] != previous:
            main, previous = int(always.argmax()), query[i]
        a0 = a1 = a2 = b0 = b1 = b2 = closeness = np.float32(0)
        px, py, pz = xyz[i, 0], xyz[i, 1], xyz[i, 2]
        for j in range(len(x)):
            square = (x[j] - px) ** 2 + (y[j] - py) ** 2 + (z[j] - pz) ** 2
            n0, n1, n2 = one + k0 * square, one + k1 * square, one + k2 * square
            n0, n1, n2 = one / n0, one / n1, one / n2
            a0, b0 = a0 + always[j] * n0 * n0, b0 + lately[j] * n0 * n0
            a1, b1 = a1 + always[j] * n1 * n1, b1 + lately[j] * n1 * n1
            a2, b2 = a2 + always[j] * n2 * n2, b2 + lately[j] * n2 * n2
            near = one / (square + np.float32(1e-3))
            closeness += near * near
        out = features[:, i]
        for j, (a, b) in enumerate(((a0, b0), (a1, b1), (a2, b2))):
            out[j] = everyones[i, j]
            out[3 + j] = (a + 1e-5) / (out[j] + 1e-4) + 0.05
            out[6 + j] = (b + 1e-5) / (out[j] + 1e-4) + 0.05
        out[9] = 1 / math.sqrt(math.sqrt(closeness) + _FAR_KM**-2.0)
        for column, j in ((10, main), (11, last[query[i]] - start)):
            square = (x[j] - px) ** 2 + (y[j] - py) ** 2 + (z[j] - pz) ** 2
            out[column] = 0.05 + 1 / math.sqrt(1 / square + _FAR_KM**-2.0)


@kernel
def _cosines(
    query: np.ndarray,
    item: np.ndarray,
    offsets: np.ndarray,
    own: np.ndarray,
    weights: np.ndarray,
    vectors: np.ndarray,
    tastes: np.ndarray,
    features: np.ndarray,
) -> None:
    """Compare each item's vector with its user's two weighted means, kept in ``tastes``."""
    n, width = vectors.shape
    for i in range(len(query)):
        if i == 0 or query[i] != query[i - 1]:
            for t, taste in enumerate(tastes):
                taste[:] = 0
                for place in range(offsets[query[i]], offsets[query[i] + 1]):
                    if 0 <= own[place] < n:
                        for d in range(width):
                            taste[d] += weights[t, place] * vectors[own[place], d]
                square = 0.0
                for d in range(width):
                    square += taste[d] ** 2
                for d in range(width):
                    taste[d] /= _UNIT * (math.sqrt(square) + 0.03 * _UNIT)
        if 0 <= item[i] < n:
            always = lately = np.float32(0)
            for d in range(width):
                value = np.float32(vectors[item[i], d])
                always += tastes[0, d] * value
                lately += tastes[1, d] * value
            features[0, i], features[1, i] = always, lately


@kernel
def _word_lifts(
    query: np.ndarray,
    words: np.ndarray,
    offsets: np.ndarray,
    own: np.ndarray,
    share: np.ndarray,
    count: np.ndarray,
    features: np.ndarray,
) -> None:
    """Fill in `Words` before its logarithm; ``count`` holds one user's words at a time."""
    for i in range(len(query)):
        start, stop = offsets[query[i]], offsets[query[i] + 1]
        if i == 0 or query[i] != query[i - 1]:
            _count_words(own[start:stop], 1, count)
        features[0, i], features[1, i] = 1.0, 1e-3
        best, total, n = 0.0, 1.0, 1
        for slot in range(words.shape[1]):
            word = words[i, slot]
            if word >= 0:
                expected = share[word] * (stop - start)
                prior = share[word] * _PRIOR_PLACES + 0.1
                lift = (count[word] + prior) / (expected + prior)
                if slot == 0:
                    features[0, i] = lift
                    features[1, i] = share[word]
                else:
                    best = max(best, lift)
                    total += lift
                    n += 1
        features[3, i] = total / n
        features[2, i] = best if n > 1 else 1.0
        if i + 1 == len(query) or query[i] != query[i + 1]:
            _count_words(own[start:stop], -1, count)


@kernel
def _count_words(words: np.ndarray, sign: int, count: np.ndarray) -> None:
    for word in words.ravel():
        if word >= 0:
            count[word] += sign
