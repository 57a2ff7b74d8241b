"""Adding up, over all users, numbers for pairs of codes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone

from poiest._dask.histories import (
    Encoder,
    Sample,
    cut_by_user,
    fetch_sample,
    table_changed,
)
from poiest._dask.partitions import exchange, shared, unpack
from poiest._data.pois import POITable
from poiest._data.sequences import Sequences, recounted
from poiest._engine.crowd import Counts, count_covisits, reach_for
from poiest._engine.estimator import CrowdEstimator, FeatureEstimator
from poiest._engine.features import CountingGroup
from poiest._engine.snapshot import NOW, OtherUsers, Snapshot
from poiest._primitives.arrays import run_offsets
from poiest._primitives.tally import Tally

# POI codes in order, second codes and numbers, as from `Tally.items`.
Items = tuple[np.ndarray, np.ndarray, np.ndarray]
Count = Callable[[Sequences], dict[Any, Items]]

_CHECKINS, _OF_POIS, _COUNTS, _COVISITS = "check-ins", "POIs", "counts", "covisits"


def snapshot_of_sample(
    models: Sequence[CrowdEstimator], table: Any, encoder: Encoder, pois: POITable
) -> Snapshot:
    """Fetch the sample, and count everyone else at each moment that some models need."""
    X = fetch_sample(table, encoder, pois)
    past = {time for model in models for time in model._past_moments(X)}
    times = sorted(past | {NOW})
    groups = {
        group.names[0]: clone(group).fit(X)
        for model in models
        if isinstance(model, FeatureEstimator)
        for group in model._feature_groups()
        if isinstance(group, CountingGroup)
    }
    reach = reach_for(pois.visitors)
    count = partial(_count_others, encoder.sample, times, reach, groups)
    sums, others = sum_over_users(table, encoder, count, pois), {}
    for time in times:
        then: dict[str, list[Tally]] = {}
        for key in [key for key in sums if key[0] == time]:
            then.setdefault(key[1], []).append(Tally.of(*sums.pop(key)))
        counts = _as_matrix(then.pop(_OF_POIS)[0], (len(pois), len(pois.counts)))
        covisits = _as_matrix(then.pop(_COVISITS)[0], (len(pois), len(pois)))
        others[time] = OtherUsers(
            counts.toarray().T.astype(np.int64),
            Counts(*then.pop(_COUNTS)),
            covisits.astype(np.float32),
            reach,
            then,
        )
    return Snapshot.of(X, others)


def _count_others(
    sample: Sample,
    times: list[int],
    reach: int,
    groups: dict[str, CountingGroup],
    X: Sequences,
) -> dict[Any, Items]:
    """Count, as of each time, the users who are outside the sample."""
    sums: dict[Any, Items] = {}
    others = X.keeping(~sample.has(X.users)[X.owner])
    blank = X.pois.with_counts(0 * X.pois.counts)
    for time in times:
        past = others.keeping(others.time < time)
        then = {name: group._sums(past) for name, group in groups.items()} | {
            _OF_POIS: [_as_tally(recounted(blank, None, past).counts.T)],
            _COUNTS: list(vars(Counts.of(past)).values()),
            _COVISITS: [_as_tally(count_covisits(past, reach))],
        }
        for name, tallies in then.items():
            sums |= {(time, name, i): tally.items() for i, tally in enumerate(tallies)}
    return sums


def _as_tally(matrix: Any) -> Tally:
    cells = sparse.coo_array(matrix)
    return Tally.of(cells.row, cells.col, cells.data)


def _as_matrix(tally: Tally, shape: tuple[int, int]) -> sparse.csr_array:
    row, column, values = tally.items()
    return sparse.csr_array((values, column, run_offsets(row, shape[0])), shape)


def sum_over_users(
    table: Any, encoder: Encoder, count: Count, pois: POITable
) -> dict[Any, Items]:
    """Return the sums of what ``count`` gives for partitions of whole users.

    Each task adds up a range of POIs, so that no worker holds all of the result.
    """
    import dask

    n, encode = table.npartitions, shared(encoder)
    by_user = exchange(table, n, cut_by_user, encode, n)
    by_poi = exchange(by_user, n, _count_and_cut, encode, shared(count), n)
    ranges = dask.compute(*map(dask.delayed(_add_up), by_poi.to_delayed()))
    sums = {name: _joined(ranges, name) for name in list(ranges[0])}
    poi, _, checkins = sums.pop(_CHECKINS, (np.empty(0, dtype=np.int64),) * 3)
    if (np.bincount(poi, checkins, len(pois)) != pois.count).any():
        raise table_changed()
    return sums


def _count_and_cut(
    part: pd.DataFrame, number: int, encoder: Encoder, count: Count, n: int
) -> Iterator[tuple[int, dict[Any, Items]]]:
    if not len(part):
        return
    X = encoder.sequences(unpack(part), encoder.pois)
    counts = count(X) | {_CHECKINS: Tally.count(X.poi, 0).items()}
    bounds = np.arange(n + 1) * X.n_known // n
    cuts = {name: items[0].searchsorted(bounds) for name, items in counts.items()}
    for i in range(n):
        piece = {
            name: _compact(*(a[cuts[name][i] : cuts[name][i + 1]] for a in items))
            for name, items in counts.items()
        }
        yield i, piece


def _add_up(part: pd.DataFrame) -> dict[Any, Items]:
    pieces = unpack(part)
    return {
        name: _compact(*Tally.of(*_joined(pieces, name)).items())
        for name in (list(pieces[0]) if pieces else [])
    }


def _joined(pieces: Sequence[dict[Any, Items]], name: Any) -> Items:
    """Take one name's items out of all pieces, which frees their memory."""
    arrays = zip(*(piece.pop(name) for piece in pieces), strict=True)
    first, second, values = map(np.concatenate, arrays)
    return first, second, values


def _compact(first: np.ndarray, second: np.ndarray, values: np.ndarray) -> Items:
    """Return the arrays in 32 bits; the values only if they lose nothing by it."""
    short = values.astype(np.float32)
    values = short if (short == values).all() else values
    return first.astype(np.int32), second.astype(np.int32), values
