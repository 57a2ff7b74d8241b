"""Adding up, over all users, numbers for pairs of codes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from poiest._dask.histories import Encoder, cut_by_user, table_changed
from poiest._dask.partitions import exchange, shared, unpack
from poiest._data.pois import POITable
from poiest._data.sequences import Sequences
from poiest._primitives.tally import Tally

# POI codes in order, second codes and numbers, as from `Tally.items`.
Items = tuple[np.ndarray, np.ndarray, np.ndarray]
Count = Callable[[Sequences], dict[Any, Items]]

_CHECKINS = "check-ins"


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
    """Halve the arrays where nothing is lost."""
    short = values.astype(np.float32)
    values = short if (short == values).all() else values
    return first.astype(np.int32), second.astype(np.int32), values
