"""Ids for found places: of the catalogue's kind, unlike its ids, and opaque."""

import hashlib
import secrets
from collections.abc import Iterable
from itertools import count, islice
from typing import Any

import numpy as np
import pandas as pd

from poiest._primitives.geo import EARTH_RADIUS_KM

_KEY_BYTES = 32
_FIRST_HASHED = 2**52  # above any serial number, yet exact as a number in JSON


def make_key(secret: bytes) -> np.ndarray:
    """Derive the key of `hashed_ids` from private data, or draw one if it is empty."""
    secret = secret or secrets.token_bytes(_KEY_BYTES)
    digest = hashlib.blake2b(secret, digest_size=_KEY_BYTES).digest()
    return np.array(list(digest), dtype=np.uint8)


def serial_ids(n: int, taken: pd.Index) -> pd.Index:
    """Return the first n of place-1, place-2... or of -1, -2... that are free.

    >>> serial_ids(2, pd.Index(["cafe", "place-1"])).tolist()
    ['place-2', 'place-3']
    >>> serial_ids(2, pd.Index([7, 8])).tolist()
    [-1, -2]
    """
    used = _spelled_like_ours(taken)
    ids = (_spell(number, taken) for number in count(1))
    return _like(taken, islice((poi for poi in ids if poi not in used), n))


def hashed_ids(
    users: pd.Index,
    xyz: np.ndarray,
    cell_km: float,
    key: np.ndarray,
    taken: pd.Index,
    *,
    distinct: bool = False,
) -> pd.Index:
    """Return for each user and point a free id that depends on no other point.

    It is a keyed hash of the user and of the point's cell in a grid of cubes. Unless
    ``distinct``, a user's points in one cell get the same id.
    """
    cells = np.rint(xyz * EARTH_RADIUS_KM / cell_km).astype(np.int64).tolist()
    names = [f"{user} {cell}" for user, cell in zip(users, cells, strict=True)]
    ids: list[Any] = []
    used = _spelled_like_ours(taken)
    for name in names:
        for attempt in count():
            poi = _spell(_hash(f"{name} {attempt}", key), taken)
            if poi not in used:
                break
        ids.append(poi)
        if distinct:
            used.add(poi)
    return _like(taken, ids)


def _hash(text: str, key: np.ndarray) -> int:
    digest = hashlib.blake2b(text.encode(), key=key.tobytes(), digest_size=8).digest()
    return _FIRST_HASHED + int.from_bytes(digest, "big") % _FIRST_HASHED


def _spell(number: int, like: pd.Index) -> int | str:
    return -number if like.dtype.kind == "i" else f"place-{number}"


def _spelled_like_ours(ids: pd.Index) -> set[Any]:
    similar = ids < 0 if ids.dtype.kind == "i" else ids.str.startswith("place-")
    return set(ids[similar].tolist())


def _like(other: pd.Index, ids: Iterable[Any]) -> pd.Index:
    return pd.Index(list(ids), dtype=other.dtype)
