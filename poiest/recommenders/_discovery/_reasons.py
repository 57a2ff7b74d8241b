"""The discovery model's reasons: the signals that lifted a POI, where they are true."""

from collections.abc import Callable

import numpy as np

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.batch import CandidateBatch
from poiest._engine.eligibility import UNPLACED_DEVIATIONS, log_likelihood
from poiest._engine.newcomers import newcomers_reasons
from poiest._engine.reasons import (
    Reasons,
    list_means,
    nearest_place,
    signal_lifts,
    strongest,
)
from poiest._primitives.arrays import (
    expand_ranges,
    pair_key,
    run_offsets,
    sorted_distinct,
    split_key,
)
from poiest._primitives.selection import best_in_runs
from poiest.features import SharedTaste, Words
from poiest.recommenders._discovery._chances import Scorer

_PAIRS_AT_ONCE = 256  # each is compared with all of its user's places
_NEAR_KM = 2.0
_LEAST_COSINE = 0.4
_LEAST_TREND = np.log(1.2)
_FEWEST_VISITORS = (
    3  # what fewer do is neither popular nor a trend, and is their affair
)
# These tell the network what a signal is worth, and a person nothing.
_UNSPOKEN = ("busy area", "who goes there")


def reasons_of(
    scorer: Scorer, X: Sequences, queries: Queries, query: np.ndarray, poi: np.ndarray
) -> Reasons:
    """Explain (query, POI) pairs, against what is typical of each query's shortlist."""
    if not len(poi):
        return Reasons.popularity(0)
    if not queries.length[0]:
        return newcomers_reasons(X, queries, scorer.crowd, query, poi)
    people = scorer.read(X, queries)
    wanted, back = np.unique(pair_key(query, poi), return_inverse=True)
    keys = sorted_distinct(np.append(pair_key(*scorer.shortlist(people)), wanted))
    batch: CandidateBatch = people.batch(*split_key(keys))
    pair = keys.searchsorted(wanted)
    lifts = signal_lifts(scorer.module, scorer.features, batch, pair)
    _add_priors(lifts, scorer, batch, pair)
    for signal in _UNSPOKEN:
        lifts.pop(signal, None)

    places = {
        "similar places": _most_alike(scorer, batch, pair),
        "near your places": nearest_place(batch, pair, _NEAR_KM),
    }
    if words := scorer.group(Words):
        places["category"] = _place_sharing(words.words_[:, 0], batch, pair)
        places["similar names"] = _place_sharing(words.words_[:, 1], batch, pair)
        if not X.pois.has("name"):  # then the words are those of the categories
            lifts["category"] = lifts["category"] + lifts.pop("similar names")
    poi = batch.poi[pair]
    is_shared = X.pois.visitors[poi] >= _FEWEST_VISITORS
    is_rising = scorer.first_visits.trend(X.pois, poi, 28) > _LEAST_TREND
    holds = {signal: place >= 0 for signal, place in places.items()} | {
        "popularity": is_shared,
        "trending": is_shared & is_rising,
        "the time asked": is_shared,
    }
    holds["similar places"] &= is_shared
    for signal in holds.keys() & lifts.keys():
        lifts[signal] = np.where(holds[signal], lifts[signal], -np.inf)
    text, because_of = strongest(lifts, places)
    text[(text == "popularity") & ~is_shared] = "new to you"
    # Even to its owner, a home is no place to name in a feed.
    because_of[X.pois.private[because_of.clip(min=0)]] = -1
    return Reasons(text[back], because_of[back])


def _add_priors(
    lifts: dict[str, np.ndarray],
    scorer: Scorer,
    batch: CandidateBatch,
    pair: np.ndarray,
) -> None:
    """Add the parts of a score that come from outside the network."""
    pairs = batch.X, batch.queries, batch.query, batch.poi
    # Some POIs are listed however far they lie, and would swamp the mean.
    near = np.maximum(log_likelihood(*pairs), -0.5 * UNPLACED_DEVIATIONS**2)
    parts = np.array([np.log(scorer.first_visits.share(batch.X.pois, batch.poi)), near])
    share, near = parts[:, pair] - list_means(batch.query, parts, pair)
    lifts["popularity"] = lifts["popularity"] + share
    lifts["near the point asked"] = near
    lifts["the time asked"] = scorer.log_busy(*pairs)[pair]


def _most_alike(scorer: Scorer, batch: CandidateBatch, pair: np.ndarray) -> np.ndarray:
    """Return the user's place whose visitors are most like each POI's, or -1.

    Shared visitors alone would name a station that everyone passes through.
    """
    taste, pois = scorer.group(SharedTaste), batch.X.pois
    assert taste is not None

    def cosine(poi: np.ndarray, place: np.ndarray) -> np.ndarray:
        own = taste.vectors(pois, batch.histories.places.code[place])
        cosines = np.einsum("ij,ij->i", taste.vectors(pois, poi), own)
        return np.where(cosines >= _LEAST_COSINE, cosines, -np.inf)

    return _best_place(batch, pair, cosine)


def _place_sharing(
    words: np.ndarray, batch: CandidateBatch, pair: np.ndarray
) -> np.ndarray:
    """Return the user's main place among those with each POI's word, or -1."""

    def weight(poi: np.ndarray, place: np.ndarray) -> np.ndarray:
        own, word = batch.histories.places.code[place], words[poi]
        same = (own < len(words)) & (words[own * (own < len(words))] == word)
        return np.where(same & (word >= 0), batch.histories.weight[place], -np.inf)

    return _best_place(batch, pair, weight)


def _best_place(
    batch: CandidateBatch,
    pair: np.ndarray,
    merit: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Return for each pair the user's public place with most merit above -inf, or -1."""
    places, found = batch.histories.places, np.full(len(pair), -1)
    for start in range(0, len(pair), _PAIRS_AT_ONCE):
        some = pair[start : start + _PAIRS_AT_ONCE]
        query = batch.query[some]
        row, place = expand_ranges(places.offsets[query], places.offsets[query + 1])
        merits = merit(batch.poi[some][row], place)
        merits[batch.X.pois.private[places.code[place]]] = -np.inf
        best = best_in_runs(run_offsets(row, len(some)), merits, 1)
        found[start + row[best]] = places.code[place[best]]
    return found
