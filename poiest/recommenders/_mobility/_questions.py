"""The questions that the ranker is trained on."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from poiest._data.queries import Conditions, Queries
from poiest._data.sequences import Sequences
from poiest._primitives.arrays import expand_ranges, is_among
from poiest._primitives.geo import EARTH_RADIUS_KM
from poiest._primitives.time import NO_TIME

_FOLDS = 4
_RECOUNTED_CHECKINS = 2_000_000  # a larger table loses little to one fold
_SHARE_NEW = 0.1  # of the users, in each fold
_BEGINNING = (1, 2, 3, 5, 8)  # a new user is asked about after so many check-ins
_SHARE_BEGINNINGS = 0.06  # of the targets, at most
_FEW_TARGETS, _SHORTEST_BEGINNING = 20_000, 30
_SHARE_OPEN = 0.1  # of the visits with an end
_SHARE_SECOND = 0.02  # of all targets
_SHARE_NEAR = 0.05  # of all targets
_SHARE_ASKED_AGAIN = 0.3  # of the first visits
_LEAST_SPREAD_KM, _MOST_SPREAD_KM = 0.05, 1.0


class Fold(NamedTuple):
    """Check-ins to train on, and those that the counts for their lists must not have."""

    targets: np.ndarray
    hidden: np.ndarray


def make_folds(X: Sequences, n: int, rng: np.random.Generator) -> list[Fold]:
    """Split at most n check-ins among folds of users.

    Each fold hides only its own targets, so that most of the data still counts. The
    latest check-ins say little of how people begin, so each fold also treats a few
    users as new: it hides all that follows their first check-in, and asks about
    a few of the next.
    """
    n_folds = int(np.clip(_RECOUNTED_CHECKINS // max(len(X.poi), 1), 1, _FOLDS))
    start, turn = X.offsets[:-1], rng.permutation(len(X.users))
    most = _SHARE_BEGINNINGS * n / (len(_BEGINNING) * n_folds)
    is_new = turn < n_folds * int(min(_SHARE_NEW * len(turn), most))
    owner, after_first = X.owner, X.followers()
    of_new_user = after_first[is_new[owner[after_first]]]
    early = of_new_user[np.isin(of_new_user - start[owner[of_new_user]], _BEGINNING)]
    latest = np.setdiff1d(_latest(X, n - len(early), rng), early, assume_unique=True)
    folds = []
    for number in range(n_folds):
        is_own, is_new_here = (
            turn % n_folds == number,
            is_new & ((turn + 1) % n_folds == number),
        )
        late = latest[(is_own & ~is_new_here)[owner[latest]]]
        first, rest = (rows[is_new_here[owner[rows]]] for rows in (early, of_new_user))
        folds.append(Fold(np.union1d(late, first), np.union1d(late, rest)))
    return [fold for fold in folds if len(fold.targets)]


def _latest(X: Sequences, n: int, rng: np.random.Generator) -> np.ndarray:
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
    # A history of one visit is like no other, and so rare that it is shown more often.
    second = targets[is_among(targets - 1, X.offsets)]
    if len(second) < _SHARE_SECOND * len(targets):
        targets = np.concatenate([targets, second, second])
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
