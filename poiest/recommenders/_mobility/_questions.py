"""The questions that the ranker is trained on."""

from dataclasses import replace

import numpy as np

from poiest._data.queries import Conditions, Queries
from poiest._data.sequences import Sequences
from poiest._primitives.arrays import expand_ranges
from poiest._primitives.geo import EARTH_RADIUS_KM
from poiest._primitives.time import NO_TIME

_FEW_TARGETS, _SHORTEST_BEGINNING = 20_000, 30
_SHARE_OPEN = 0.1  # of the visits with an end
_SHARE_NEAR = 0.05  # of all targets
_SHARE_ASKED_AGAIN = 0.3  # of the first visits
_LEAST_SPREAD_KM, _MOST_SPREAD_KM = 0.05, 1.0


def choose_targets(X: Sequences, n: int, rng: np.random.Generator) -> np.ndarray:
    """Return the flat indices of at most n check-ins: the latest of every user.

    Users take turns, and none gives more than half of a history. A small table needs
    more lists than that, so there a long history gives all but its beginning.
    """
    stop, length = X.offsets[1:], np.diff(X.offsets)
    given = length // 2
    if given.sum() < _FEW_TARGETS:
        given = np.maximum(given, length - np.maximum(length // 7, _SHORTEST_BEGINNING))
    user, index = expand_ranges(stop - np.minimum(given, n), stop)
    turn = stop[user] - index + rng.random(len(stop))[user]
    return np.sort(index[np.argsort(turn)[:n]])


def questions_about(
    X: Sequences, targets: np.ndarray, rng: np.random.Generator
) -> Queries:
    """Return a query for each target, and a second for new places for some first visits.

    Some say where the visit is, and some of the second ones its category. Which do is
    drawn without a look at the target, or the ranker would learn false odds.
    """
    first_visits = targets[X.places.first[X.places.entry[targets]] == targets]
    again = first_visits[rng.random(len(first_visits)) < _SHARE_ASKED_AGAIN]
    is_again = np.arange(len(targets) + len(again)) >= len(targets)
    targets = np.concatenate([targets, again])
    poi, draw = X.poi[targets], rng.random(len(targets))
    near = (draw < np.where(is_again, 0.6, _SHARE_NEAR)) & (len(X.pois.located) > 0)
    of_kind = is_again & (draw > 0.7) & X.pois.has("category")
    spread = np.exp(
        rng.uniform(np.log(_LEAST_SPREAD_KM), np.log(_MOST_SPREAD_KM), len(targets))
    )
    centre = X.pois.xyz[poi] + rng.normal(
        0, spread[:, None] / EARTH_RADIUS_KM, (len(poi), 3)
    )
    centre /= np.linalg.norm(centre, axis=1, keepdims=True)
    subset, category = np.full(len(targets), None), X.pois.category
    members = {
        kind: np.flatnonzero(category == kind)
        for kind in np.unique(category[poi[of_kind]])
    }
    for i in np.flatnonzero(of_kind):
        subset[i] = members[category[poi[i]]]
    conditions = Conditions.of(
        len(targets),
        centre=centre,
        spread_km=np.where(near, spread, np.inf),
        exclude_visited=is_again,
        subset=subset,
    )
    queries = replace(X.queries_for(targets), conditions=conditions)
    return X.timed(queries, X.time[targets])[~(near & np.isnan(centre[:, 0]))]


def with_open_visits(X: Sequences, rng: np.random.Generator) -> Sequences:
    """Hide some ends, since a user who is asked about may not have left yet."""
    if X.end is None:
        return X
    return replace(
        X, end=np.where(rng.random(len(X.end)) < _SHARE_OPEN, NO_TIME, X.end)
    )
