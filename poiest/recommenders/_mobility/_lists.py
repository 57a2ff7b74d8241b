"""Candidate lists with their features: what the ranker reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from poiest._data.sequences import Queries, Sequences
from poiest._inference.ranking import Scorer, best_of
from poiest._primitives.arrays import offsets_of, pair_key, split_key
from poiest.recommenders._mobility._candidates import Similarity, retrieve
from poiest.recommenders._mobility._features import (
    Features,
    category_features,
    crowd_features,
    distance_features,
    own_features,
)
from poiest.recommenders._mobility._history import History
from poiest.recommenders._mobility._statistics import Statistics

Layout = tuple[list[str], list[str]]  # the names of pair and of context features

_FROM_SEQUENCE_MODEL = 30
_NEW_PLACES_KEPT = 0.3


@dataclass(frozen=True)
class Lists:
    """Each query's candidates, end to end. Features have a column for each name."""

    offsets: np.ndarray  # (n_queries + 1,)
    poi: np.ndarray  # (n_pairs,)
    prior: np.ndarray  # (n_pairs,)
    features: np.ndarray  # (n_pairs, len(names))
    context: np.ndarray  # (n_queries, len(context_names))
    names: list[str]
    context_names: list[str]

    def __len__(self) -> int:
        return len(self.context)

    @property
    def query(self) -> np.ndarray:
        """The query of each pair."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def padded(self, rows: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        """Return the ranker's inputs for some queries; padding has the prior -inf."""
        start, stop = self.offsets[rows, None], self.offsets[rows + 1, None]
        index = start + np.arange((stop - start).max())
        real = index < stop
        index = np.where(real, index, start)
        return (
            torch.from_numpy(self.features.take(index, axis=0)).float(),
            torch.from_numpy(self.context[rows]),
            torch.from_numpy(np.where(real, self.prior[index], np.float32(-np.inf))),
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Put lists one after another."""
        sizes = np.concatenate([np.diff(part.offsets) for part in parts])
        arrays: dict[str, Any] = {
            field: np.concatenate([getattr(part, field) for part in parts])
            for field in ("poi", "prior", "features", "context")
        }
        return replace(parts[0], offsets=offsets_of(sizes), **arrays)


@dataclass(frozen=True)
class ListMaker:
    """Retrieves candidates and computes their features."""

    statistics: Statistics
    tree: KDTree
    max_history: int
    sequence_scorer: Scorer | None

    def for_prediction(
        self, X: Sequences, queries: Queries, layout: Layout | None = None
    ) -> Lists:
        """Return all candidates. Features of ``layout`` that the queries lack are 0."""
        return self._make(X, queries, None, layout)[0]

    def for_training(
        self, X: Sequences, queries: Queries, rng: np.random.Generator
    ) -> tuple[Lists, np.ndarray]:
        """Return thinned lists and each target's position in its list, or -1.

        Most places that are new to the user are left out at random. Those kept get
        a higher prior, so that the softmax's denominator is right on average.
        """
        return self._make(X, queries, rng, None)

    def _make(
        self,
        X: Sequences,
        queries: Queries,
        rng: np.random.Generator | None,
        layout: Layout | None,
    ) -> tuple[Lists, np.ndarray]:
        statistics = self.statistics
        history = History(X, queries.latest(self.max_history))
        similarity = Similarity.of(history, statistics)
        keys = retrieve(history, statistics, similarity, self.tree)
        if self.sequence_scorer is not None:
            scores = self.sequence_scorer(X, queries)
            keys = np.append(keys, pair_key(*best_of(scores, _FROM_SEQUENCE_MODEL)))
        keys = np.sort(keys)
        keys = keys[np.diff(keys, prepend=-1) > 0]
        place = np.searchsorted(history.place_keys[:-1], keys)
        visited = history.place_keys[place] == keys
        boost, target = np.zeros(len(keys)), np.full(len(queries), -1)
        if rng is not None:
            query, poi = split_key(keys)
            right = poi == X.poi[queries.stop][query]
            sure = visited | right
            kept = sure | (rng.random(len(keys)) < _NEW_PLACES_KEPT)
            boost = np.where(sure[kept], 0, -np.log(_NEW_PLACES_KEPT))
            keys, place, visited = keys[kept], place[kept], visited[kept]
            target[query[right]] = np.flatnonzero(right[kept])
        query, poi = split_key(keys)
        offsets = offsets_of(np.bincount(query, minlength=len(queries)))

        of_places, context = own_features(history)
        of_pairs, crowd_context = crowd_features(history, statistics, keys)
        context |= crowd_context
        of_pairs |= distance_features(history, keys)
        of_pairs["similar places/shared visitors"] = np.log1p(10 * similarity.get(keys))
        if len(X.pois.categories):
            of_pairs |= category_features(history, statistics, keys)
        if self.sequence_scorer is not None:
            of_pairs |= _sequence_features(scores, query, poi)
        names, context_names = layout or ([*of_places, *of_pairs], list(context))
        features = _matrix(of_pairs, names, len(keys))
        by_place = _matrix(of_places, names, len(history.place_keys))
        features[visited] += by_place[place[visited]]

        # Own visits, then popularity: the order of the frequency baseline.
        visits = np.bincount(history.place)[place] * visited
        count = statistics.count[statistics.known(poi)]
        prior = np.log(visits + 0.5 * (count + 1) / (statistics.top_count + 1)) + boost
        lists = Lists(
            offsets,
            poi,
            prior.astype(np.float32),
            features if rng is None else torch.from_numpy(features).half().numpy(),
            _matrix(context, context_names, len(queries)),
            names,
            context_names,
        )
        return lists, np.where(target < 0, -1, target - offsets[:-1])


def _matrix(features: Features, names: list[str], n_rows: int) -> np.ndarray:
    matrix = np.zeros((len(names), n_rows), dtype=np.float32)
    for row, name in zip(matrix, names, strict=True):
        if name in features:
            row[:] = features[name]
    return np.ascontiguousarray(matrix.T)


def _sequence_features(
    scores: np.ndarray, query: np.ndarray, poi: np.ndarray
) -> Features:
    total = torch.from_numpy(scores).logsumexp(1).numpy()
    scored = poi < scores.shape[1]
    log_p = scores[query, poi * scored] - total[query]
    log_p = np.where(scored, log_p, -12).clip(min=-15)
    return {"sequence model/log": log_p, "sequence model/root": np.exp(log_p / 2)}
