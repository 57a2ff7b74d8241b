"""Picking each query's list from its scores: exclusions, words, novelty and caps."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint, milp

from poiest._data.pois import POITable
from poiest._data.sequences import Shaping
from poiest._engine.subsets import GAP, Column, column_of
from poiest._primitives.arrays import is_among, pair_key
from poiest._primitives.selection import best_in_group, best_in_rows

_MOST_RIVALS = 2_000
_EFFORT = {"node_limit": 200}


def novelty_penalty(novelty: np.ndarray, popularity: np.ndarray) -> np.ndarray:
    """Return what ``novelty`` takes from a log score: at 1, all of its popularity."""
    return novelty * np.log1p(popularity)


def pick(
    pois: POITable,
    shaping: Shaping,
    poi: np.ndarray,
    merit: np.ndarray,
    k: int,
    *,
    is_all: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and column of each row's k best entries that its shaping allows.

    ``poi`` and ``merit`` have a row for each query; a merit of -inf is never picked.
    It is changed in place. If ``poi`` ``is_all`` that qualify, a
    list that the caps cut short is searched for a longer one.
    """
    for line, codes, excluded in zip(merit, poi, shaping.excluded, strict=True):
        if excluded is not None:
            line[is_among(codes, excluded)] = -np.inf
    for line, codes, matches in zip(merit, poi, shaping.matches, strict=True):
        if matches is not None:
            left = np.flatnonzero(line > -np.inf)
            n_words = matches.among(codes[left])
            line[left[np.lexsort((-line[left], -n_words))]] = -np.arange(len(left))
            if not is_all:  # a better match may be among the other POIs
                line[left[n_words < matches.n_words.max(initial=0)]] = -np.inf
    named = {name for caps in shaping.max_per for name, _ in caps or ()}
    columns = {name: column_of(pois, name) for name in named}
    for line, codes, caps in zip(merit, poi, shaping.max_per, strict=True):
        if caps:
            order = np.flatnonzero(line > -np.inf)
            order = order[np.argsort(-line[order], kind="stable")]
            limits = [(columns[name], most) for name, most in caps]
            chosen = _within_caps(codes[order], limits, k)
            if is_all and len(chosen) < min(k, len(order)):
                chosen = _longest_within_caps(codes[order], limits, k, chosen)
            taken = order[chosen]
            kept = line[taken]
            line[:], line[taken] = -np.inf, kept
    return best_in_rows(merit, min(k, max(merit.shape[1], 1)))


def _within_caps(
    poi: np.ndarray, limits: Sequence[tuple[Column, int]], k: int
) -> list[int]:
    """Return the positions of the first k POIs that leave no value past its limit."""
    counts: Counter[tuple[int, str]] = Counter()
    cells = [column.cell[poi] for column, _ in limits]
    possible, taken = np.ones(len(poi), dtype=bool), list[int]()
    at = 0
    while len(taken) < k and at < len(poi):
        full, values = False, []
        for i, (column, most) in enumerate(limits):
            own = [(i, value) for value in column.values_of(cells[i][at])]
            values += own
            if any(counts[value] >= most for value in own):
                full = True
                # Every POI with the same values is refused too.
                possible &= cells[i] != cells[i][at]
        if not full:
            counts.update(values)
            taken.append(at)
        rest = possible[at + 1 :]
        at += 1 + (int(rest.argmax()) if rest.any() else len(rest))
    return taken


def _longest_within_caps(
    poi: np.ndarray, limits: Sequence[tuple[Column, int]], k: int, greedy: list[int]
) -> list[int]:
    """Return a longer list than the greedy one if there is any, preferring high ranks.

    A POI that counts for several values can stand in the way of two others.
    """
    if len(limits) == 1 and not limits[0][0].has_lists:
        return greedy
    cells = np.column_stack([column.cell[poi] for column, _ in limits])
    alike = np.zeros(len(poi), dtype=np.int64)
    for cell in cells.T:
        alike = np.unique(pair_key(alike, cell - GAP), return_inverse=True)[1]
    rivals = np.sort(best_in_group(alike, -np.arange(len(poi), dtype=float), k))
    rivals = rivals[:_MOST_RIVALS]
    numbers: dict[tuple[int, str], int] = {}
    uses = [
        (numbers.setdefault((i, value), len(numbers)), j)
        for j, at in enumerate(rivals)
        for i, (column, _) in enumerate(limits)
        for value in column.values_of(cells[at, i])
    ]
    # Each POI has one value, so the greedy list is the longest.
    if len(uses) == len({j for _, j in uses}):
        return greedy
    shape = len(numbers), len(rivals)
    counts = sparse.coo_array((np.ones(len(uses)), tuple(np.transpose(uses))), shape)
    within = [
        LinearConstraint(counts, ub=[limits[i][1] for i, _ in numbers]),
        LinearConstraint(np.ones(len(rivals)), ub=k),
    ]
    cost = np.arange(len(rivals)) / (len(rivals) * k) - 1  # length counts before rank
    best = milp(cost, constraints=within, integrality=1, bounds=(0, 1), options=_EFFORT)
    longest = [] if best.x is None else rivals[best.x > 0.5].tolist()
    return longest if len(longest) > len(greedy) else greedy
