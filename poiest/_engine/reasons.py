"""Which signals lifted a candidate, in words that its user can be shown.

A signal is the part of a feature's name before the slash. Its lift is what the score
would lose if the signal's features were those of a typical new place on the same list.
"""

from typing import Any, NamedTuple

import numpy as np

from poiest._engine.batch import CandidateBatch
from poiest._engine.corrections import corrections
from poiest._engine.feature_set import Features, FeatureSet
from poiest._primitives.arrays import expand_ranges, run_offsets, starts_run
from poiest._primitives.distances import paired_km
from poiest._primitives.selection import best_in_runs
from poiest.nn import RankerModule

_MOST_REASONS = 3
_LEAST_LIFT = 0.1  # in log odds


class Reasons(NamedTuple):
    """Why some POIs are recommended: what a model's ``reasons`` returns."""

    text: np.ndarray  # objects
    because_of: np.ndarray  # the code of a POI in the user's own history, or -1

    @classmethod
    def popularity(cls, n: int) -> "Reasons":
        """Return the reasons of POIs about which a model has nothing more to say."""
        return cls(np.full(n, "popularity", dtype=object), np.full(n, -1))


def signal_lifts(
    module: RankerModule,
    features: FeatureSet,
    batch: CandidateBatch,
    pair: np.ndarray,
    computed: Features | None = None,
) -> dict[str, np.ndarray]:
    """Return each signal's lift, for some ascending positions in a batch of lists.

    ``computed`` is the batch's features, if the caller has them.
    """
    computed = computed or features.compute(batch)
    layout, n = computed.layout, len(computed.of_pairs)
    of_row = [features.names[column].partition("/")[0] for column in layout.columns]
    # Variant 0 of a pair is the pair itself, and each other one lacks a signal.
    signals = {signal: i for i, signal in enumerate(dict.fromkeys(of_row), start=1)}
    lacked_in = np.array([signals[signal] for signal in of_row])
    place, width = computed.place[pair], 1 + len(signals)

    def vary(rows: np.ndarray, lacked_in: np.ndarray, usual: Any) -> np.ndarray:
        variants = rows.repeat(width).reshape(*rows.shape, width)
        variants[np.arange(len(rows)), :, lacked_in] = usual
        return variants.reshape(len(rows), len(pair) * width)

    usual = list_means(batch.query, computed.of_pairs, pair)
    variants = Features(
        vary(computed.of_pairs.take(pair, axis=1), lacked_in[:n], usual),
        vary(computed.of_places.take(place, axis=1), lacked_in[n:], 0),
        computed.of_queries,
        np.where(place.repeat(width) < 0, -1, np.arange(len(pair) * width)),
        layout,
    )
    offsets = run_offsets(batch.query[pair], len(batch.queries)) * width
    scores = corrections(module, variants, offsets)[0].reshape(-1, width)
    return dict(zip(signals, (scores[:, :1] - scores[:, 1:]).T, strict=True))


def list_means(query: np.ndarray, values: np.ndarray, pair: np.ndarray) -> np.ndarray:
    """Return the mean, along the last axis, of the list that each pair is in."""
    starts = np.flatnonzero(starts_run(query))
    means = np.add.reduceat(values, starts, axis=-1) / np.diff(
        starts, append=len(query)
    )
    return means[..., starts.searchsorted(pair, "right") - 1]


def strongest(lifts: dict[str, np.ndarray], places: dict[str, np.ndarray]) -> Reasons:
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
    texts = [
        ", ".join(filter(None, signals[row])) or "popularity" for row in order[first]
    ]
    because_of = np.full(len(lift), -1)
    for shown in order.T[::-1]:
        for signal, place in places.items():
            rests_on = (signals == signal)[shown] & (place >= 0)
            because_of[rests_on] = place[rests_on]
    return Reasons(np.array(texts, dtype=object)[which], because_of)


def most_similar_place(batch: CandidateBatch, pair: np.ndarray) -> np.ndarray:
    """Return the user's place that adds most to each pair's similarity, or -1."""
    anchor = batch.similarity.strongest_anchor(batch.query[pair], batch.poi[pair])
    histories = batch.histories
    return np.append(histories.places.code[histories.anchors], -1)[anchor]


def nearest_place(
    batch: CandidateBatch, pair: np.ndarray, within_km: float
) -> np.ndarray:
    """Return the nearest of the user's main places to each pair's POI, or -1."""
    histories, query, poi = batch.histories, batch.query[pair], batch.poi[pair]
    offsets = histories.anchor_offsets
    row, anchor = expand_ranges(offsets[query], offsets[query + 1])
    place = histories.anchors[anchor]
    own = histories.places.code[place]
    km = paired_km(batch.X.pois.xyz, poi[row], histories.place_xyz, place)
    closeness = np.where((km <= within_km) & (own != poi[row]), -km, -np.inf)
    best, nearest = (
        best_in_runs(run_offsets(row, len(pair)), closeness, 1),
        np.full(len(pair), -1),
    )
    nearest[row[best]] = own[best]
    return nearest
