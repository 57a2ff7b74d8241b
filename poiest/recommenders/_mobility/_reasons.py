"""The mobility model's reasons: the signals that lifted a POI, where they are true."""

import numpy as np

from poiest._engine.batch import CandidateBatch
from poiest._engine.counts import DAY_ZERO
from poiest._engine.eligibility import UNPLACED_DEVIATIONS, log_likelihood
from poiest._engine.feature_set import Features, FeatureSet
from poiest._engine.reasons import (
    Reasons,
    list_means,
    most_similar_place,
    nearest_place,
    signal_lifts,
    strongest,
)
from poiest._primitives.distances import paired_km
from poiest._primitives.time import DAY, HOUR
from poiest.nn import RankerModule
from poiest.recommenders._mobility._lists import Lists

_NEAR_KM = 2.0
_STILL_THERE = 3 * HOUR
_STILL_TRENDING_DAYS = 7
# Signals that start from the last check-in, and their words once that is not "now".
_EARLIER = {
    "near you now": "near your last check-in",
    "your moves from here": "your moves from your last check-in",
    "others' moves from here": "others' moves from your last check-in",
}


def reasons_of(
    module: RankerModule,
    features: FeatureSet,
    lists: Lists,
    computed: Features,
    pair: np.ndarray,
) -> Reasons:
    """Explain the pairs at some ascending positions in the lists."""
    batch = lists.batch
    lifts = signal_lifts(module, features, batch, pair, computed)
    _add_priors(lifts, lists, pair)
    query, xyz = batch.query[pair], batch.X.pois.xyz
    poi, last = batch.poi[pair], batch.last_poi[query]
    is_now = _is_still_there(batch)[query]
    places = {
        "similar places": most_similar_place(batch, pair),
        "near your places": nearest_place(batch, pair, _NEAR_KM),
    }
    km = paired_km(xyz, poi, xyz.take(batch.last_poi, axis=0), query)
    holds = {signal: place >= 0 for signal, place in places.items()} | {
        "near you now": km <= _NEAR_KM,
        "others' moves from here": _others_moved(batch, last, poi),
        "busy hours": is_now,
        "trending": _knows_the_trend(batch)[query],
    }
    for signal in holds.keys() & lifts.keys():
        lifts[signal] = np.where(holds[signal], lifts[signal], -np.inf)
    for now, earlier in _EARLIER.items():
        if now in lifts:
            lifts[earlier] = np.where(is_now, -np.inf, lifts[now])
            lifts[now] = np.where(is_now, lifts[now], -np.inf)
            places[now] = places[earlier] = np.where(last == poi, -1, last)
    return strongest(lifts, places)


def _add_priors(lifts: dict[str, np.ndarray], lists: Lists, pair: np.ndarray) -> None:
    """Count the prior towards "your visits", or towards "popularity" at a new place."""
    batch = lists.batch
    evidence = log_likelihood(batch.X, batch.queries, batch.query, batch.poi)
    # The user's own places are listed however far they lie, and would swamp the mean.
    floor = -0.5 * UNPLACED_DEVIATIONS**2
    parts = np.array([lists.prior - evidence, np.maximum(evidence, floor)])
    prior, near = parts[:, pair] - list_means(batch.query, parts, pair)
    visited = batch.place[pair] >= 0
    lifts["your visits"] = lifts["your visits"] + prior * visited
    lifts["popularity"] = lifts["popularity"] + prior * ~visited
    lifts["near the point asked"] = near


def _is_still_there(batch: CandidateBatch) -> np.ndarray:
    """Mark the queries that ask about a time soon after the last visit."""
    now, asked = batch.histories.now, batch.queries.time
    if asked is None:
        return np.zeros(len(now), dtype=bool)
    return asked - np.maximum(now["time"], now["end"]) <= _STILL_THERE


def _knows_the_trend(batch: CandidateBatch) -> np.ndarray:
    """Mark the queries whose trend, which is that at the last check-in, is not stale."""
    asked, last_day = batch.queries.time, batch.crowd.last_day
    read = np.minimum(batch.histories.now["time"] // DAY + DAY_ZERO, last_day)
    today = last_day if asked is None else asked // DAY + DAY_ZERO
    return today - read <= _STILL_TRENDING_DAYS


def _others_moved(
    batch: CandidateBatch, last: np.ndarray, poi: np.ndarray
) -> np.ndarray:
    """Tell whether several people made a move, so that it betrays no one's."""
    return batch.crowd.counts.travellers.get(last, poi) >= 2
