"""Where someone is at a moment: what the network reads, learns from and answers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from poiest._data.sequences import Queries, Sequences
from poiest._engine.features import columns
from poiest._engine.ranking import NO_RANKING, Ranking, in_order
from poiest._primitives.geo import EARTH_RADIUS_KM
from poiest._primitives.selection import best_in_rows
from poiest._primitives.time import DAY, HOUR, MINUTE, NO_TIME, WEEK, is_weekend
from poiest._training.net import Net
from poiest._training.tasks import Choice, Examples, score
from poiest.forecasting._presence import (
    CHECKIN,
    DAWN,
    HOURS,
    LEAST_PRESENCE,
    N_PLACES,
    USUAL_COLUMNS,
    USUAL_WEIGHTS,
    Moments,
    Presence,
    sum_presence,
)

_OVERALL = HOURS.index(("any day", np.inf, 60.0))
_NEAR = HOURS.index(("any day", 1.2, 60.0))
_OF_TEN_DAYS = [i for i, (*_, half_life) in enumerate(HOURS) if half_life == 10]
_NEARBY_KM, _UNPLACED_KM = (0.5, 2.0), 100.0
_LEAST_SHARE, _SHRINKAGE = 0.005, 0.5  # the second is in hours
_LONGEST_LEAD = 28 * 24  # hours

_SHORTEST_LEAD = 15 * MINUTE
# A history that is read during a stay may lack that stay, have it up to the present (as
# a VisitFinder writes it), or have only its start. Training draws each form this often.
_UNDER_WAY = {"absent": 0.7, "so far": 0.2, "open": 0.1}


class Evidence(NamedTuple):
    """The places of Q moments, and what a network reads of them."""

    poi: np.ndarray  # (Q, N_PLACES), filled up with -1
    features: np.ndarray  # (Q, N_PLACES, n_features)
    context: np.ndarray  # (Q, n_context)
    prior: np.ndarray  # (Q, N_PLACES + 1) logarithms; the last is somewhere else


def evidence(X: Sequences, moments: Moments) -> Iterator[Evidence]:
    """Choose each moment's likeliest places and describe them, some moments at a time."""
    for some, presence in sum_presence(X, moments):
        described = _Description(X, some, presence)
        features, context = described.of_places(), described.of_moments()
        yield Evidence(described.poi, features, context, described.prior())


class _Description:
    def __init__(self, X: Sequences, moments: Moments, presence: Presence) -> None:
        self.X, self.moments, self.presence = X, moments, presence
        place, sums, _, totals, own = presence
        self.poi = np.where(place >= 0, X.places.code[place], -1)
        self.last = moments.stop - 1
        self.seen = np.maximum(moments.last_end, X.time[self.last])
        self.lead = np.maximum(moments.time - self.seen, 0) / HOUR
        self.is_here = self.poi == X.poi[self.last, None]
        # The chance that the last stay lasts until the moment, by the earlier ones there.
        lasting = own["outlasted"] + 0.3 * np.exp(-self.lead / 3)
        self.staying = lasting / (own["lasted"] + 0.5) * moments.may_go_on
        whole = totals[:, None] + LEAST_PRESENCE
        self.shares = sums[..., USUAL_COLUMNS] / whole[..., USUAL_COLUMNS]
        self.usual = self.shares @ USUAL_WEIGHTS
        self.overall = sums[..., _OVERALL] / whole[..., _OVERALL]
        # The share of presence that was at new places: overall, and at this time of day.
        at_new = columns(own["new"], own["new_near"])
        self.novelty = (at_new + 0.1) / (totals[:, [_OVERALL, _NEAR]] + 0.5)

    def prior(self) -> np.ndarray:
        """Mix the usual shares, a new place, and that the last stay goes on."""
        unexplained = 1 - self.usual.sum(axis=1, keepdims=True)
        share = self.usual + unexplained * self.overall / 2
        known = (1 - self.novelty[:, :1]) * share
        known += self.staying[:, None] * (self.is_here - known)
        known = np.where(self.poi < 0, 0, np.maximum(known, 1e-12))
        with np.errstate(divide="ignore"):
            return np.log(np.column_stack([known, 1 - known.sum(axis=1)]), dtype="f4")

    def of_places(self) -> np.ndarray:
        _, sums, facts, totals, _ = self.presence
        usual, here = self.usual[..., None], self.X.poi[self.last, None]
        # A share that rests on little presence stays close to the usual one.
        shrunk = (sums + _SHRINKAGE * usual) / (totals[:, None] + _SHRINKAGE)
        xyz = self.X.pois.xyz[np.hstack([np.where(self.poi < 0, here, self.poi), here])]
        km = _pairwise_km(xyz)[:, :-1]
        both = np.stack([self.usual, self.overall], axis=2)
        nearby = [
            (1 + (km[..., :-1] / scale) ** 2) ** -2 @ both for scale in _NEARBY_KM
        ]
        to_main = km[np.arange(len(km)), :, self.overall.argmax(axis=1)]
        parts = [
            np.sqrt(np.concatenate([shrunk, usual, *nearby], axis=2)),
            np.log(both + _LEAST_SHARE),
            np.log1p(facts),
            np.log(np.stack([km[..., 0], to_main, km[..., -1]], axis=2) + 0.1),
            np.stack([self.is_here, self.is_here * self.staying[:, None]], axis=2),
        ]
        return np.concatenate(parts, axis=2, dtype=np.float32)

    def of_moments(self) -> np.ndarray:
        X, moments, own = self.X, self.moments, self.presence.own
        seen_clock = self.seen + X.clock[self.last] - X.time[self.last]
        angles = np.array([moments.clock, seen_clock]) % DAY * (2 * np.pi / DAY)
        return columns(
            *np.log(self.novelty + _LEAST_SHARE).T,
            self.usual.sum(axis=1),
            *np.log(self.shares.max(axis=1) + _LEAST_SHARE).T,
            *np.log1p(self.presence.totals[:, _OF_TEN_DAYS]).T,
            np.log1p(own["days"]),
            (own["left_then"] + 0.1) / (own["lasted"] + 0.5),
            np.log(self.lead.clip(0.05, _LONGEST_LEAD)),
            np.exp(-self.lead / 3),
            self.staying,
            np.log1p((self.seen - X.time[self.last]) / HOUR),
            moments.last_end == NO_TIME,
            moments.may_go_on,
            is_weekend(moments.clock - DAWN),
            *np.sin(angles),
            *np.cos(angles),
        )


def _pairwise_km(xyz: np.ndarray) -> np.ndarray:
    """Return the chords between each moment's points."""
    chord = np.sqrt(np.maximum(2 - 2 * xyz @ xyz.swapaxes(1, 2), 0), dtype=np.float32)
    return np.nan_to_num(EARTH_RADIUS_KM * chord, nan=_UNPLACED_KM, copy=False)


def draw_moments(
    X: Sequences, time: np.ndarray, n: int, horizon: int, rng: np.random.Generator
) -> tuple[Moments, np.ndarray]:
    """Draw about n moments of presence, each with the history as it was some time before.

    ``time`` has the check-ins' `likely_times`. Also return the POI at which the person was.
    """
    end = X.filled("end")
    stay = np.maximum(end, X.time) - X.time
    weight = np.clip(stay, CHECKIN, DAY).astype(float)
    target = np.sort(rng.choice(len(weight), n, p=weight / weight.sum()))
    at = X.time[target] + (rng.random(n) * stay[target]).astype(np.int64)
    lead = _SHORTEST_LEAD * (horizon / _SHORTEST_LEAD) ** rng.random(n)
    read, user = at - lead.astype(np.int64), X.owner[target]
    at += (time - X.time)[target]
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


class PlaceAtMoment(Choice):
    """At which of their places is a person at some moment, if at any?"""

    averaging = 1.0

    @staticmethod
    def examples(X: Sequences, moments: Moments, poi: np.ndarray) -> Iterator[Examples]:
        """Describe moments of the past, at each of which the person was at a ``poi``."""
        persons_week, done = X.owner[moments.start] * 2**20 + moments.time // WEEK, 0
        for places, features, context, prior in evidence(X, moments):
            rows, real = slice(done, done := done + len(places)), places >= 0
            chosen = places == poi[rows, None]
            of_places = {"prior": prior[:, :-1][real], "chosen": chosen[real]}
            of_lists = {"context": context, "rest": prior[:, -1]}
            sizes, group = real.sum(axis=1), persons_week[rows]
            yield Examples(sizes, group, features[real], of_places, of_lists)

    def batch_size(self, examples: Examples) -> int:
        """Return a size that gives about a hundred steps."""
        return int(np.clip(len(examples) // 110, 64, 256))


def _is_shut(X: Sequences, poi: np.ndarray, clock: np.ndarray) -> np.ndarray:
    """Mark the venues that have closed, or are shut at that hour.

    Opening hours count only for check-ins, since staff may stay at any time.
    """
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
        merit = np.where(chance > 0, chance, -np.inf)
        query, rank = best_in_rows(merit, min(k, N_PLACES))
        parts.append(Ranking(done + query, poi[query, rank], chance[query, rank]))
        done += len(poi)
    return Ranking(*in_order(parts))
