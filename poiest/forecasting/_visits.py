"""Each user's likeliest POIs in a window."""

from collections.abc import Iterator

import numpy as np

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.candidates import Candidates, popularity_plus
from poiest._engine.ranking import Ranking, top_k
from poiest._primitives.arrays import pair_key
from poiest._primitives.selection import best_in_group
from poiest._training.net import Net
from poiest.forecasting._origin import Origin, People
from poiest.forecasting._window import Windows

_RETRIEVED = 20  # retrieval finds at least so many POIs, if they qualify
_FOR_NEWCOMERS, _NEWCOMERS_AT_ONCE = 100, 256


class _ByPopularity:
    """Fills up shortlists, and makes those of people who have no history."""

    def score_candidates(self, X: Sequences, queries: Queries) -> Candidates:
        nothing = np.empty(0, dtype=np.int64)
        return popularity_plus(X, queries, nothing, nothing, np.empty(0))

    score_newcomers = score_candidates


def personal_chances(
    nets: tuple[Net, Net], people: People, window: Windows, at_least: int
) -> Ranking:
    """Score users' own places, and new ones, with a network for each kind."""
    places, also = people.histories.places, []
    if at_least > _RETRIEVED:
        popular = top_k(_ByPopularity(), people.origin.X, people.queries, at_least)
        also.append(pair_key(popular.query, popular.poi))
    own, (asker, new) = people.own_places(), people.new_places(*also)
    start, end = window.on_timeline(people.zones)
    kinds = (
        (places.run[own], people.returns(own)),
        (asker, people.discoveries(asker, new)),
    )
    chances = [
        streams.forecast(net, start[query], end[query]).probability[:, 0]
        for net, (query, streams) in zip(nets, kinds, strict=True)
    ]
    return Ranking(
        np.append(places.run[own], asker),
        np.append(places.code[own], new),
        np.concatenate(chances),
    )


def newcomers_chances(
    rate: float, origin: Origin, queries: Queries, window: Windows, at_least: int
) -> Iterator[tuple[np.ndarray, Ranking]]:
    """Yield the rows of queries with no history, and the chances of popular POIs.

    Such a person makes ``rate`` first visits a week, at the hours that suit each POI.
    """
    rows = np.flatnonzero(queries.length == 0)
    for first in range(0, len(rows), _NEWCOMERS_AT_ONCE):
        some, n = (
            rows[first : first + _NEWCOMERS_AT_ONCE],
            max(at_least, _FOR_NEWCOMERS),
        )
        query, poi, _ = top_k(_ByPopularity(), origin.X, queries[some], n)
        streams = origin.newcomers(poi, rate)
        expected = streams.components(*window.on_timeline(streams.zones)).sum((1, 2, 3))
        yield some, Ranking(query, poi, -np.expm1(-expected.astype(float)))


def likeliest(rows: np.ndarray, chances: Ranking, k: int) -> Ranking:
    """Keep each query's k best POIs, less those that are shut all the while."""
    query, poi, chance = chances
    best = best_in_group(query, np.where(chance > 0, chance, -np.inf), k)
    return Ranking(rows[query[best]], poi[best], chance[best])
