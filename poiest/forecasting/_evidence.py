"""What the network for whereabouts reads: features made from sums of presence."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from poiest._data.sequences import Sequences
from poiest._engine.feature_group import columns
from poiest._primitives.geo import EARTH_RADIUS_KM
from poiest._primitives.time import DAY, HOUR, NO_TIME, is_weekend
from poiest.forecasting._presence import (
    DAWN,
    HOURS,
    LEAST_PRESENCE,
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


class Evidence(NamedTuple):
    """The places of Q moments, and what a network reads of them."""

    poi: np.ndarray  # (Q, N_PLACES), filled up with -1
    features: np.ndarray  # (Q, N_PLACES, n_features)
    context: np.ndarray  # (Q, n_context)
    prior: np.ndarray  # (Q, N_PLACES + 1) logarithms; the last is somewhere else


def evidence(X: Sequences, moments: Moments) -> Iterator[Evidence]:
    """Choose each moment's likeliest places and describe them, some moments at a time."""
    for some, presence in sum_presence(X, moments):
        yield _Description(X, some, presence).evidence()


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
        self.shares = sums[..., USUAL_COLUMNS] / (
            totals[:, None, USUAL_COLUMNS] + LEAST_PRESENCE
        )
        self.usual = self.shares @ USUAL_WEIGHTS
        self.overall = sums[..., _OVERALL] / (
            totals[:, None, _OVERALL] + LEAST_PRESENCE
        )
        # The share of presence that was at new places: overall, and at this time of day.
        self.novelty = (columns(own["new"], own["new_near"]) + 0.1) / (
            totals[:, [_OVERALL, _NEAR]] + 0.5
        )

    def evidence(self) -> Evidence:
        return Evidence(self.poi, self.of_places(), self.of_moments(), self.prior())

    def prior(self) -> np.ndarray:
        """Mix the usual shares, a new place, and that the last stay goes on."""
        unexplained = 1 - self.usual.sum(axis=1, keepdims=True)
        known = (1 - self.novelty[:, :1]) * (
            self.usual + unexplained * self.overall / 2
        )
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
