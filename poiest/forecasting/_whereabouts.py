"""Where someone is at a moment: the network's examples, and its answers."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.ranking import NO_RANKING, Ranking, in_order
from poiest._primitives.selection import best_in_rows
from poiest._primitives.time import DAY, MINUTE, NO_TIME, WEEK
from poiest._training.net import Net
from poiest._training.tasks import Choice, Examples, score
from poiest.forecasting._evidence import evidence
from poiest.forecasting._presence import CHECKIN, N_PLACES, Moments

_SHORTEST_LEAD = 15 * MINUTE
# A history that is read during a stay lacks it, has it so far as a VisitFinder does, or
# has only its start.
_UNDER_WAY = {"absent": 0.7, "so far": 0.2, "open": 0.1}


def draw_moments(
    X: Sequences, n: int, horizon: int, rng: np.random.Generator
) -> tuple[Moments, np.ndarray]:
    """Draw about n moments of presence, each with the history as it was some time before.

    Also return the POI at which the person was.
    """
    end = X.filled("end")
    stay = np.maximum(end, X.time) - X.time
    weight = np.clip(stay, CHECKIN, DAY).astype(float)
    target = np.sort(rng.choice(len(weight), n, p=weight / weight.sum()))
    at = X.time[target] + (rng.random(n) * stay[target]).astype(np.int64)
    lead = _SHORTEST_LEAD * (horizon / _SHORTEST_LEAD) ** rng.random(n)
    read, user = at - lead.astype(np.int64), X.owner[target]
    start = X.offsets[user]
    stop = _first_after(X.time, read, start, target + 1)
    form = rng.choice(list(_UNDER_WAY), n, p=list(_UNDER_WAY.values()))
    stop -= (end[stop - 1] > read) & (form == "absent")
    last_end = np.minimum(end[stop - 1], read)
    last_end[(end[stop - 1] > read) & (form == "open")] = NO_TIME
    if not (kept := stop > start).any():
        # No one was seen twice. One example gives the network its sizes, and trains nothing.
        kept[0], stop[0] = True, start[0] + 1
    queries = X.timed(Queries(user[kept], start[kept], stop[kept]), at[kept])
    moments = Moments.of(queries, last_end[kept], form[kept] == "so far")
    return moments, X.poi[target[kept]]


def _first_after(
    time: np.ndarray, bound: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Bisect sorted ranges of ``time``, each for the first item past its bound."""
    while (active := low < high).any():
        middle = (low + high) // 2
        is_past = time[middle * active] > bound
        low = np.where(active & ~is_past, middle + 1, low)
        high = np.where(active & is_past, middle, high)
    return low


class Whereabouts(Choice):
    """At which of their places is a person at some moment, if at any?"""

    averaging = 1.0

    @staticmethod
    def examples(X: Sequences, moments: Moments, poi: np.ndarray) -> Iterator[Examples]:
        """Describe moments of the past, at each of which the person was at a ``poi``."""
        persons_week, done = X.owner[moments.start] * 2**20 + moments.time // WEEK, 0
        for places, features, context, prior in evidence(X, moments):
            rows, real = slice(done, done := done + len(places)), places >= 0
            yield Examples(
                real.sum(axis=1),
                persons_week[rows],
                features[real],
                {
                    "prior": prior[:, :-1][real],
                    "chosen": (places == poi[rows, None])[real],
                },
                {"context": context, "rest": prior[:, -1]},
            )

    def batch_size(self, examples: Examples) -> int:
        """Return a size that gives about a hundred steps."""
        return int(np.clip(len(examples) // 110, 64, 256))


def _is_shut(X: Sequences, poi: np.ndarray, clock: np.ndarray) -> np.ndarray:
    """Mark closed venues and, for check-ins, those out of hours; staff stay at any time."""
    codes = poi.ravel().clip(min=0)
    shut = X.pois.closed[codes]
    if X.end is None and len(X.pois.schedules):
        hours = X.pois.hours[codes]
        clock = clock.repeat(poi.shape[1])[hours >= 0]
        shut[hours >= 0] |= ~X.pois.schedules.is_open(hours[hours >= 0], clock)
    return shut.reshape(poi.shape)


def likeliest_places(
    net: Net, X: Sequences, queries: Queries, k: int, *, from_fixes: bool = False
) -> Ranking:
    """Return the k likeliest places at the times of queries that have a history.

    In visits ``from_fixes``, a history's last end may be only where its fixes stop.
    """
    moments = Moments.of(queries, X.filled("end")[queries.stop - 1], from_fixes)
    is_staying, last_poi = moments.time < moments.last_end, X.poi[queries.stop - 1]
    parts, done = [NO_RANKING], 0
    for poi, features, context, prior in evidence(X, moments):
        real, scores = np.nonzero(poi >= 0), prior.astype(float)
        of_places, of_elsewhere = score(net, features[real], context, real[0].copy())
        scores[real] += of_places
        scores[:, -1] += of_elsewhere
        clock = moments.clock[done : done + len(poi)]
        scores[:, :-1][_is_shut(X, poi, clock)] = -np.inf
        chance = special.softmax(scores, axis=1)[:, :-1]
        staying = np.flatnonzero(is_staying[done : done + len(poi)])
        chance[staying], poi[staying, 0] = 0, last_poi[done + staying]
        chance[staying, 0] = 1
        query, rank = best_in_rows(
            np.where(chance > 0, chance, -np.inf), min(k, N_PLACES)
        )
        parts.append(Ranking(done + query, poi[query, rank], chance[query, rank]))
        done += len(poi)
    return Ranking(*in_order(parts))
