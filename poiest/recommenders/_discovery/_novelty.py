"""What being popular adds to a score, which ``novelty`` takes away.

Visitors alone understate it: the network favours a landmark, or this week's fashion,
more than in proportion. So popularity is the share that it gives a POI on average.
"""

from collections.abc import Callable

import numpy as np

from poiest._data.pois import POITable
from poiest._data.sequences import Sequences
from poiest._primitives.selection import best_in_runs
from poiest.recommenders._discovery._chances import Scorer, all_pairs

_N_POIS, _N_USERS, _FEWEST_USERS = 500, 512, 20
_USERS_AT_ONCE = 64
_PRIOR_SHARE = 0.2  # summed over the users; a POI that few of them are near keeps to 1


def favour(scorer: Scorer, X: Sequences) -> np.ndarray:
    """Return each POI's mean share among the latest users, over that of its popularity.

    It is measured for the most popular POIs, and is 1 for the others.
    """
    known, queries, counts = X.pois.known, X.queries_after(), scorer.first_visits
    ratio, users = np.ones(len(known), dtype=np.float32), np.flatnonzero(queries.length)
    if len(users) < _FEWEST_USERS:
        return ratio
    latest = np.argsort(-X.time[queries.stop[users] - 1], kind="stable")
    users = users[latest[:_N_USERS]]
    popularity = counts.popularity(known, np.arange(len(known)))
    merit = np.where(known.public & (popularity > 0), popularity, -np.inf)
    leaders = best_in_runs(np.array([0, len(known)]), merit, _N_POIS)
    given, n_new = np.zeros((2, len(leaders)))
    for start in range(0, len(users), _USERS_AT_ONCE):
        some = queries[users[start : start + _USERS_AT_ONCE]]
        pairs = all_pairs(len(some), leaders)
        is_new = ~X.has_visited(some, *pairs).reshape(len(some), -1)
        log_share, _ = scorer.log_share_and_pace(scorer.read(X, some), *pairs)
        given += (np.exp(log_share.clip(max=0)).reshape(is_new.shape) * is_new).sum(0)
        n_new += is_new.sum(0)
    expected = n_new * popularity[leaders] / max(counts.n_first_visits_, 1)
    ratio[leaders] = (given + _PRIOR_SHARE) / (expected + _PRIOR_SHARE)
    return ratio


def novelty_penalty(
    scorer: Scorer, pois: POITable, favoured: np.ndarray
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Return the function from novelties and POIs to what a log score loses.

    At 1 that is all of its popularity. The most popular POI loses in proportion and the
    others later, so a little novelty displaces landmarks without lifting the obscure.
    """
    counts = scorer.first_visits

    def popularity(poi: np.ndarray) -> np.ndarray:
        ratio = np.where(poi < len(favoured), favoured.take(poi, mode="clip"), 1)
        return counts.popularity(pois, poi) * ratio

    def penalty(novelty: np.ndarray, poi: np.ndarray) -> np.ndarray:
        leaders = np.append(pois.known.most_visitors, counts.trending)
        most = popularity(leaders[pois.public[leaders]]).max(initial=1)
        return np.log1p(popularity(poi) * np.expm1(novelty * np.log1p(most)) / most)

    return penalty
