"""From partitions to whole histories in the codes of the census, and a sample of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from poiest._dask.partitions import id_hashes, open_partition, rows_by_target, shared
from poiest._data.encode import encode_rows
from poiest._data.memory import Memory
from poiest._data.pois import POITable
from poiest._data.rows import Rows
from poiest._data.sequences import Checkins, Sequences
from poiest._data.table import CheckinTable
from poiest._primitives.frozen import Frozen
from poiest._primitives.ids import Ids
from poiest.exceptions import InputError
from poiest.preprocessing import CheckinSequencer

MOST_CHECKINS = 2_000_000  # in a sample
_LARGEST_SHARE = 0.01  # a user with more of those is taken only after all others


@dataclass(frozen=True)
class Sample:
    """The users with the lowest seeded hashes of their ids."""

    n_users: int
    seed: int
    hashes: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=np.uint64))

    def shortlist(self, X: Sequences) -> pd.Series:
        """Count by hash the check-ins of those users of ``X`` who could be chosen."""
        return self._lowest(pd.Series(np.diff(X.offsets), self._hashes_of(X.users)))

    def chosen_from(self, shortlists: Sequence[pd.Series]) -> Self:
        """Return the sample with its users, given the shortlists of all check-ins."""
        sizes = self._lowest(pd.concat(shortlists))
        is_large = sizes.to_numpy() > _LARGEST_SHARE * MOST_CHECKINS
        sizes = sizes.iloc[np.argsort(is_large, kind="stable")]
        n = max(np.count_nonzero(sizes.cumsum() <= MOST_CHECKINS), 1)
        return replace(self, hashes=sizes.index[:n].to_numpy())

    def has(self, users: pd.Index) -> np.ndarray:
        """Tell for each user whether they were chosen."""
        return np.isin(self._hashes_of(users), self.hashes)

    def _hashes_of(self, users: pd.Index) -> np.ndarray:
        return pd.util.hash_array(id_hashes(users) ^ np.uint64(self.seed))

    def _lowest(self, sizes: pd.Series) -> pd.Series:
        return sizes.groupby(level=0).sum().iloc[: self.n_users]


class EncodedRows(NamedTuple):
    """Encoded rows, and the user id of each."""

    rows: Rows
    users: pd.Index


@dataclass(frozen=True, eq=False, repr=False)
class Encoder(Frozen):
    """Encodes partitions on a worker, with the part of the census that this needs."""

    columns: Mapping[str, Any] | None
    user_columns: Sequence[str]
    sample: Sample
    settings: Memory  # without its POIs
    ids: Ids
    facts: dict[str, np.ndarray]  # the POIs' columns that give their time zones

    @classmethod
    def of(cls, sequencer: CheckinSequencer, memory: Memory, sample: Sample) -> Self:
        """Take what is needed from the result of `take_census`."""
        pois, needed = memory.pois, ("lat", "lon", "count") * memory.aware
        return cls(
            sequencer.columns,
            sequencer.user_columns or (),
            sample,
            replace(memory.without_histories(), pois=pois.take(np.empty(0, np.int64))),
            pois.id_codes,
            {name: getattr(pois, name) for name in needed},
        )

    @cached_property
    def pois(self) -> POITable:
        """A table of the POIs that has only their ids and ``facts``."""
        facts: dict[str, Any] = self.facts
        return replace(POITable.blank(self.ids, 1), **facts)

    def encode(self, table: CheckinTable) -> EncodedRows:
        """Encode rows that the census has checked."""
        (user, users), (poi, ids) = table.ids("user"), table.ids("poi")
        poi = self.ids.find(ids, table.describe("poi"))[poi]
        if (poi < 0).any():
            raise table_changed()
        aware = self.settings.aware
        rows = encode_rows(table, user, poi, self.pois, aware, self.user_columns)
        return EncodedRows(rows, users[user])

    def sequences(self, pieces: Sequence[EncodedRows], pois: POITable) -> Sequences:
        """Join pieces, which are in the table's order, into their users' histories."""
        ids = pieces[0].users.append([piece.users for piece in pieces[1:]])
        given = np.concatenate([piece.rows.checkins.time for piece in pieces])
        # Users are numbered by their first check-ins, as in a local fit.
        order, user = np.argsort(given, kind="stable"), np.empty_like(given)
        user[order], users = ids[order].factorize()
        checkins = Checkins.join([piece.rows.checkins for piece in pieces])
        checkins, sizes, _ = Rows(checkins, user).arranged(len(users), pois)
        codes = np.arange(len(users))
        return self.settings.sequences(checkins, sizes, users, codes, pois)


def fetch_sample(table: Any, encoder: Encoder, pois: POITable) -> Sequences:
    """Bring the sample's histories to this process, with everyone's POI counts."""
    import dask

    task, encode = dask.delayed(_sampled_rows), shared(encoder)
    found = dask.compute(*(task(part, encode) for part in table.to_delayed()))
    if not (pieces := [piece for piece in found if piece is not None]):
        raise table_changed()
    return encoder.sequences(pieces, pois)


def cut_by_user(
    part: Any, number: int, encoder: Encoder, n: int
) -> Iterator[tuple[int, EncodedRows]]:
    """Encode a partition, and cut it into the pieces for n targets."""
    if len(part):
        rows, users = encoder.encode(open_partition(part, number, encoder.columns))
        for target, index in rows_by_target(id_hashes(users), n):
            yield target, EncodedRows(rows[index], users[index])


def table_changed() -> InputError:
    """Return the error for a table that does not give the same rows twice."""
    return InputError(
        "The table changed between two of the times that the fit read it.",
        "Let its files be finished first, or call persist() on it.",
    )


def _sampled_rows(part: Any, encoder: Encoder) -> EncodedRows | None:
    table = open_partition(part, None, encoder.columns)
    user, users = table.ids("user")
    rows = table.frame[encoder.sample.has(users)[user]]
    return encoder.encode(CheckinTable(rows, encoder.columns)) if len(rows) else None
