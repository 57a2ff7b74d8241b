"""Counts over everyone's check-ins. Each is a sum over users, so they add up."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from poiest._data.sequences import Sequences
from poiest._primitives.tally import Tallies, Tally
from poiest._primitives.time import DAY, HOUR, is_weekend

DAY_ZERO = 2**20  # is added to days since 1970, so that none is negative


@dataclass(frozen=True, eq=False, repr=False)
class Counts(Tallies):
    """What the mobility model counts, beyond each POI's check-ins and visitors."""

    returning: Tally  # (POI, 0): users who came back
    transitions: Tally  # (POI, next POI): moves
    travellers: Tally  # (POI, next POI): users who made the move
    hourly: Tally  # (POI, hour): check-ins, and half of those an hour to either side
    weekend: Tally  # (POI, is it the weekend): check-ins
    daily: Tally  # (POI, DAY_ZERO + day): check-ins

    of_two_pois = ("transitions", "travellers")

    @classmethod
    def of(cls, X: Sequences, min_people: int = 1) -> Self:
        """Count visits to known POIs; drop pairs and days with too few people."""
        known = X.poi < X.n_known
        poi, clock, day = X.poi[known], X.clock[known], X.time[known] // DAY + DAY_ZERO
        place, hour, count = Tally.count(poi, clock // HOUR % 24).items()
        again = X.places.code[X.places.total() > 1]
        moves = _moves(X)
        travellers = Tally.count_people(*moves)
        return cls(
            returning=Tally.count(again[again < X.n_known], 0),
            transitions=count_shared(*moves, min_people),
            travellers=travellers.where(travellers.items()[2] >= min_people),
            hourly=Tally.of(
                np.tile(place, 3),
                np.concatenate([hour, hour - 1, hour + 1]) % 24,
                np.concatenate([count, count / 2, count / 2]),
            ),
            weekend=Tally.count(poi, is_weekend(clock)),
            daily=count_shared(poi, day, X.owner[known], min_people),
        )


def count_moves(X: Sequences, min_people: int = 1) -> Tally:
    """Count how often one known POI followed another, if enough people made the move."""
    return count_shared(*_moves(X), min_people)


def count_shared(
    first: np.ndarray, second: np.ndarray, user: np.ndarray, min_people: int
) -> Tally:
    """Count the pairs that at least ``min_people`` users have."""
    counts = Tally.count(first, second)
    if min_people == 1:
        return counts
    return counts.where(
        Tally.count_people(first, second, user).items()[2] >= min_people
    )


def _moves(X: Sequences) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the source, target and user of each move between known POIs."""
    after = X.followers()
    after = after[np.maximum(X.poi[after - 1], X.poi[after]) < X.n_known]
    return X.poi[after - 1], X.poi[after], X.owner[after]
