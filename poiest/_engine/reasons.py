"""Which signals lifted a candidate, in words that its user can be shown.

A signal is the part of a feature's name before the slash. Its lift is what the score
would lose if the signal's features were those of a typical new place on the same list.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from poiest._data.pois import POITable
from poiest._data.sequences import Queries, Sequences
from poiest._engine.candidates import Reasons
from poiest._engine.eligibility import UNPLACED_DEVIATIONS, log_likelihood
from poiest._engine.features import Features, FeatureSet
from poiest._engine.histories import CandidateBatch
from poiest._engine.ranking import Ranking, top_k_with_reasons
from poiest._primitives.arrays import (
    expand_ranges,
    pair_key,
    run_offsets,
    split_key,
    starts_run,
)
from poiest._primitives.geo import distance_km, paired_km
from poiest._primitives.selection import best_in_runs

_MOST_REASONS = 3
_LEAST_LIFT = 0.1  # in log odds
NEAR_KM = 2.0  # no place that is farther is called near


def signal_lifts(
    network: Callable[[Features], list[np.ndarray]],
    groups: FeatureSet,
    features: Features,
    pair: np.ndarray,
) -> dict[str, np.ndarray]:
    """Return each signal's lift, for some positions among the candidates."""
    matrix, context, query = features
    usual = list_means(query, matrix.T, pair).T
    usual[:, groups.of_places] = 0
    # Variant 0 of a pair is the pair itself, and each other one lacks a signal.
    of_column = [name.partition("/")[0] for name in groups.names]
    signals = {signal: i for i, signal in enumerate(dict.fromkeys(of_column), start=1)}
    variants = matrix[pair, None].repeat(1 + len(signals), axis=1)
    lacking = [signals[signal] for signal in of_column]
    variants[:, lacking, range(len(of_column))] = usual
    flat = variants.reshape(-1, len(of_column))
    logits, _ = network(Features(flat, context, query[pair].repeat(1 + len(signals))))
    logits = logits.reshape(len(pair), -1)
    return dict(zip(signals, (logits[:, :1] - logits[:, 1:]).T, strict=True))


def prior_lifts(
    batch: CandidateBatch, pair: np.ndarray, log_prior: np.ndarray
) -> np.ndarray:
    """Return the lifts of some pairs' log priors, and of the evidence of ``near``."""
    evidence = log_likelihood(batch.X, batch.queries, batch.query, batch.poi)
    # Some POIs are listed however far they lie, and would swamp the mean.
    parts = np.array([log_prior, np.maximum(evidence, -0.5 * UNPLACED_DEVIATIONS**2)])
    return parts[:, pair] - list_means(batch.query, parts, pair)


def list_means(query: np.ndarray, values: np.ndarray, pair: np.ndarray) -> np.ndarray:
    """Return the mean, along the last axis, of the list that each pair is in."""
    starts = np.flatnonzero(starts_run(query))
    sizes = np.diff(starts, append=len(query))
    means = np.add.reduceat(values, starts, axis=-1) / sizes
    return means[..., starts.searchsorted(pair, "right") - 1]


def strongest(
    lifts: dict[str, np.ndarray],
    places: dict[str, np.ndarray],
    otherwise: str = "popularity",
) -> Reasons:
    """Name each pair's strongest signals, of which -inf marks those that are untrue.

    ``places`` has, for the signals that rest on one of the user's places, its code.
    """
    signals, lift = np.array([*lifts, ""]), np.column_stack(list(lifts.values()))
    order = np.argsort(-lift, axis=1, kind="stable")[:, :_MOST_REASONS]
    weak = np.take_along_axis(lift, order, axis=1) < _LEAST_LIFT
    order[weak] = len(lifts)
    # Few lists of signals occur, so each is worded once.
    number = np.ravel_multi_index(tuple(order.T), [len(signals)] * order.shape[1])
    _, first, which = np.unique(number, return_index=True, return_inverse=True)
    texts = [", ".join(filter(None, signals[row])) or otherwise for row in order[first]]
    because_of = np.full(len(lift), -1)
    for shown in order.T[::-1]:
        for signal, place in places.items():
            rests_on = (signals == signal)[shown] & (place >= 0)
            because_of[rests_on] = place[rests_on]
    return Reasons(np.array(texts, dtype=object)[which], because_of)


def are_alike(pois: POITable, poi: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Tell whether "because you went to" one POI of each pair would explain the other.

    They must be of one kind or category, unless no word tells of any POI what it is.
    """
    if not (pois.has("category") or pois.has("name")):
        return np.ones(len(poi), dtype=bool)
    kind, category = pois.kind, pois.category
    same_kind = (kind[poi] == kind[other]) & (kind[poi] >= 0)
    return same_kind | ((category[poi] == category[other]) & (category[poi] >= 0))


def most_similar_place(batch: CandidateBatch, pair: np.ndarray) -> np.ndarray:
    """Return the user's place that adds most to each pair's similarity, if alike, or -1."""
    histories, poi = batch.histories, batch.poi[pair]
    anchor = batch.similarity.strongest_anchor(batch.query[pair], poi)
    place = np.append(histories.places.code[histories.anchors], -1)[anchor]
    return np.where(are_alike(batch.X.pois, poi, place), place, -1)


def nearest_place(batch: CandidateBatch, pair: np.ndarray) -> np.ndarray:
    """Return the nearest of the user's main places to each pair's POI, or -1."""
    histories, query, poi = batch.histories, batch.query[pair], batch.poi[pair]
    offsets = histories.anchor_offsets
    row, anchor = expand_ranges(offsets[query], offsets[query + 1])
    place = histories.anchors[anchor]
    own = histories.places.code[place]
    km = paired_km(batch.X.pois.xyz, poi[row], histories.place_xyz, place)
    closeness = np.where((km <= NEAR_KM) & (own != poi[row]), -km, -np.inf)
    best = best_in_runs(run_offsets(row, len(pair)), closeness, 1)
    nearest = np.full(len(pair), -1)
    nearest[row[best]] = own[best]
    return nearest


def explained_top_k(
    model: Any, X: Sequences, queries: Queries, k: int
) -> tuple[Ranking, dict[str, np.ndarray]]:
    """Return `top_k`, with facts about its POIs and the model's reasons if it has any."""
    ranking, (text, because_of) = top_k_with_reasons(model, X, queries, k)
    facts = _facts(X, queries, ranking.query, ranking.poi)
    if not model.gives_reasons:
        return ranking, facts
    return ranking, _own_places(X.pois, because_of) | facts | {"reasons": text}


def _own_places(pois: POITable, because_of: np.ndarray) -> dict[str, np.ndarray]:
    """Return the ids and names of POIs from the users' own histories, or None.

    A reason is meant to be shown, so it never names a private or sensitive place.
    """
    given = because_of >= 0
    given[given] = ~pois.is_sensitive(because_of[given])
    facts, columns = pois.facts(because_of[given]), {}
    for fact, name in [("poi", "because_of"), ("name", "because_of_name")]:
        if fact in facts:
            columns[name] = np.full(len(given), None)
            columns[name][given] = facts[fact]
    return columns


def _facts(
    X: Sequences, queries: Queries, query: np.ndarray, poi: np.ndarray
) -> dict[str, np.ndarray]:
    """Describe (query, POI) pairs by the check-ins before each query's ``stop``.

    Distances are from the point that a query names, or else from its last check-in.
    """
    visits, km = np.zeros(len(poi), dtype=np.int64), np.full(len(poi), np.nan)
    since = np.full(len(poi), np.timedelta64("NaT", "us"))
    if queries.conditions is not None:
        km = distance_km(X.pois.xyz[poi], queries.conditions.centre[query])
    rows = np.flatnonzero(queries.length[query])
    query, poi, stop = query[rows], poi[rows], queries.stop[query[rows]]
    from_last = distance_km(X.pois.xyz[poi], X.pois.xyz[X.poi[stop - 1]])
    km[rows] = np.where(np.isnan(km[rows]), from_last, km[rows])
    by_place = np.sort(pair_key(X.places.entry, np.arange(len(X.poi))))
    place = X.places.find(queries.user[query], poi)
    first, after = (by_place.searchsorted(pair_key(place, i)) for i in (0, stop))
    visits[rows], seen = after - first, after > first
    now = X.time[stop - 1]
    if queries.time is not None:
        now = np.maximum(now, queries.time[query])
    latest = X.time[split_key(by_place[after[seen] - 1])[1]]
    since[rows[seen]] = (now[seen] - latest).view("timedelta64[us]")
    return {"visits": visits, "since_last_visit": since, "distance_km": km}
