"""The counting and selecting structures, against dicts, sorting and brute force."""

import pickle
from collections import Counter
from dataclasses import fields
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from poiest import CheckinSequencer
from poiest._engine.crowd import DAY_ZERO, Counts, count_covisits
from poiest._primitives.arrays import offsets_of
from poiest._primitives.distinct import DistinctInRuns
from poiest._primitives.geo import EARTH_RADIUS_KM, distance_km, paired_km, unit_vectors
from poiest._primitives.selection import (
    best_in_group,
    best_in_rows,
    best_in_runs,
    best_labels,
    log_sum_and_max,
)
from poiest._primitives.spatial import SpatialIndex, TreeCache
from poiest._primitives.tally import Tally
from tests.features.oracle import covisits

pytestmark = pytest.mark.filterwarnings("ignore:No POI is known")


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def pairs_of(first, second):
    return list(zip(first.tolist(), second.tolist(), strict=True))


def as_dict(tally):
    first, second, values = tally.items()
    return dict(zip(pairs_of(first, second), values.tolist(), strict=True))


def check_tally(tally, plain, rng):
    plain, items = {pair: n for pair, n in plain.items() if n}, as_dict(tally)
    assert items == plain
    assert list(items) == sorted(items)
    first, low, high = rng.integers(0, 320, (3, 30))
    assert tally.get(first, low).tolist() == [
        plain.get(p, 0) for p in pairs_of(first, low)
    ]
    low, high = np.minimum(low, high), np.maximum(low, high)
    assert (tally.below(first, high) - tally.below(first, low)).tolist() == [
        sum(plain.get((a, b), 0) for b in range(start, stop))
        for a, start, stop in zip(first, low, high, strict=True)
    ]
    assert list(zip(*tally.rows(first), strict=True)) == [
        (i, b, plain[a, b])
        for i, a in enumerate(first.tolist())
        for b in range(300)
        if (a, b) in plain
    ]


def test_tally_through_sums_and_differences(rng):
    tally, plain, added, merges = Tally(), Counter(), [], 0
    check_tally(tally, plain, rng)
    for size in [5, 15_000, -2, 0, 30_000, 200, -1, -1, 40, -2]:
        if size < 0:  # takes an earlier batch out again
            first, second = added.pop(size)
            changed = tally - Tally.count(first, second)
            plain.subtract(pairs_of(first, second))
        else:
            added.append(rng.integers(0, 300, (2, size)))
            changed = tally + Tally.count(*added[-1])
            plain.update(pairs_of(*added[-1]))
        merges += changed.settled is not tally.settled
        tally = changed
        check_tally(tally, plain, rng)
    assert merges >= 2
    check_tally(pickle.loads(pickle.dumps(tally)), plain, rng)
    large = {pair: n for pair, n in plain.items() if n > 1}
    check_tally(tally.where(tally.items()[2] > 1), large, rng)


def test_tally_of_values_and_of_people(rng):
    first, second, user = rng.integers(0, 6, (3, 150))
    values, sums = rng.integers(-2, 3, 150), Counter()
    for pair, value in zip(pairs_of(first, second), values, strict=True):
        sums[pair] += value
    check_tally(Tally.of(first, second, values), sums, rng)
    people = {*zip(pairs_of(first, second), user, strict=True)}
    counts = Counter(pair for pair, _ in people)
    check_tally(Tally.count_people(first, second, user), counts, rng)


def random_sequences(rng):
    """Return histories that have unknown POIs and times on both sides of 1970."""
    hours = pd.to_timedelta(rng.integers(0, 24 * 12, 400), "h")
    table = pd.DataFrame(
        {
            "user": rng.geometric(0.15, 400),
            "poi": rng.geometric(0.12, 400),
            "time": pd.Timestamp("1969-12-25") + hours,
        }
    )
    return CheckinSequencer().fit(table[table.poi % 7 > 0]).transform_history(table)


def plain_counts(X, min_people):
    counts = {field.name: Counter() for field in fields(Counts)}
    on_day = Counter()
    for start, stop in pairwise(X.offsets):
        pois, times = X.poi[start:stop].tolist(), X.time[start:stop].astype("M8[us]")
        moves = [move for move in pairwise(pois) if max(move) < X.n_known]
        visits = [v for v in zip(pois, times.tolist(), strict=True) if v[0] < X.n_known]
        days = [(p, DAY_ZERO + t.toordinal() - 719_163) for p, t in visits]
        counts["returning"].update({(p, 0) for p, _ in visits if pois.count(p) > 1})
        counts["transitions"].update(moves)
        counts["travellers"].update(set(moves))
        counts["weekend"].update((p, t.weekday() >= 5) for p, t in visits)
        counts["daily"].update(days)
        on_day.update(set(days))
        # Of whole hours, over a fifth at midnight are dates alone, and count as hour 24.
        has_dates = sum(t.hour == 0 for t in times.tolist()) > len(times) / 5
        for poi, time in visits:
            for shift, weight in [(-1, 0.5), (0, 1), (1, 0.5)]:
                hour = 24 if has_dates and time.hour == 0 else (time.hour + shift) % 24
                counts["hourly"][poi, hour] += weight
    movers = counts["travellers"]
    for name, people in {
        "transitions": movers,
        "travellers": movers,
        "daily": on_day,
    }.items():
        counts[name] = {
            k: n for k, n in counts[name].items() if people[k] >= min_people
        }
    return counts


def as_dicts(counts):
    return {name: as_dict(tally) for name, tally in vars(counts).items()}


@pytest.mark.parametrize("min_people", [1, 2])
def test_counts(rng, min_people):
    X = random_sequences(rng)
    assert len(X.pois) > X.n_known
    assert as_dicts(Counts.of(X, min_people)) == plain_counts(X, min_people)


def test_counts_are_sums_over_users(rng):
    X = random_sequences(rng)
    some, others = (X.without(np.flatnonzero(X.owner % 2 == i)) for i in (0, 1))
    assert as_dicts(Counts.of(some) + Counts.of(others)) == plain_counts(X, 1)
    assert as_dicts(Counts.of(X) - Counts.of(others)) == plain_counts(some, 1)


@pytest.mark.parametrize(("reach", "min_people"), [(1, 1), (3, 1), (64, 1), (3, 3)])
def test_count_covisits(rng, reach, min_people):
    X = random_sequences(rng)
    found = [
        [poi for poi in dict.fromkeys(X.poi[start:stop]) if poi < X.n_known]
        for start, stop in pairwise(X.offsets)
    ]
    weights, people = covisits(found, reach)
    expected = {pair: w for pair, w in weights.items() if people[pair] >= min_people}
    counted = count_covisits(X, reach, min_people).tocoo()
    assert counted.shape == (X.n_known, X.n_known)
    assert counted.nnz == len(expected) > 0
    actual = dict(zip(pairs_of(counted.row, counted.col), counted.data, strict=True))
    assert actual == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("stride", [1, 2**16, 2**26])
def test_distinct_in_runs(rng, stride):
    sizes = rng.choice([0, 1, 2, 3, 5, 11, 200], 30)
    run, codes = np.arange(30).repeat(sizes), rng.integers(0, 30, sizes.sum()) * stride
    items, values = pairs_of(run, codes), rng.random(len(run))
    pairs = list(dict.fromkeys(items))
    distinct = DistinctInRuns(offsets_of(sizes), codes)
    assert pairs_of(distinct.run, distinct.code) == pairs
    assert distinct.entry.tolist() == [pairs.index(item) for item in items]
    assert distinct.first.tolist() == [items.index(pair) for pair in pairs]
    assert distinct.offsets.tolist() == [
        sum(r < i for r, _ in pairs) for i in range(31)
    ]
    assert distinct.total().tolist() == [items.count(pair) for pair in pairs]
    sums = [values[(run == r) & (codes == code)].sum() for r, code in pairs]
    np.testing.assert_allclose(distinct.total(values), sums)
    wanted = rng.integers(0, 30, 300), rng.integers(0, 35, 300) * stride
    assert distinct.find(*wanted).tolist() == [
        pairs.index(pair) if pair in pairs else -1 for pair in pairs_of(*wanted)
    ]


def random_scores(rng, shape, gaps):
    scores = rng.integers(-40, 40, shape).astype(float)
    return np.where(rng.random(shape) < 0.2, rng.choice(gaps, shape), scores)


def plain_best(items, score, n, tie):
    real = (i for i in items if score[i] > -np.inf)
    return sorted(real, key=lambda i: (-score[i], tie[i]))[:n]


@pytest.mark.parametrize("n", [1, 3, 256, 257])
def test_best_in_runs(rng, n):
    offsets = offsets_of(rng.permutation([0, 0, 1, 2, 3, 4, 30, 256, 600]))
    score = random_scores(rng, offsets[-1], [-np.inf, np.nan, np.inf])
    runs, order = [range(*run) for run in pairwise(offsets)], range(len(score))
    for tie in (None, rng.integers(0, 50, len(score))):
        best = [
            plain_best(run, score, n, order if tie is None else tie) for run in runs
        ]
        assert best_in_runs(offsets, score, n, tie).tolist() == sum(best, [])  # noqa: RUF017
    group = rng.integers(0, 3, len(score))
    best = [plain_best(np.flatnonzero(group == g), score, n, order) for g in range(3)]
    assert best_in_group(group, score, n).tolist() == sum(best, [])  # noqa: RUF017


@pytest.mark.parametrize("n", [1, 3, 100])
def test_best_labels(rng, n):
    offsets = offsets_of(rng.permutation([0, 0, 1, 2, 3, 4, 30, 200, 900]))
    score = random_scores(rng, offsets[-1], [-np.inf, np.nan, np.inf])
    label = rng.permutation(len(score))
    found = best_labels(offsets, score, label, n).tolist()
    for run in pairwise(offsets):
        expected = label[plain_best(range(*run), score, n, label)]
        assert sorted(found[: len(expected)]) == sorted(expected)
        found = found[len(expected) :]
    assert not found


def test_log_sum_and_max(rng):
    logs = np.append(rng.normal(-900, 5, 40), [-np.inf] * 3)
    offsets = np.array([0, 0, 1, 41, 43])
    runs = [np.append(logs[a:b], -np.inf) for a, b in pairwise(offsets)]
    expected = [[np.logaddexp.reduce(run) for run in runs], [*map(max, runs)]]
    np.testing.assert_allclose(log_sum_and_max(offsets, logs), expected, rtol=1e-14)


def test_paired_km(rng):
    spread = 10 ** rng.uniform(-6, 2, 300)
    xyz = unit_vectors(*rng.normal(0, spread, (2, 300)))
    xyz[::50] = np.nan
    row, point = rng.integers(0, 300, (2, 2_000))
    expected = distance_km(xyz[row], xyz[point])
    np.testing.assert_allclose(paired_km(xyz, row, xyz, point), expected, rtol=1e-13)


@pytest.mark.parametrize("gap", [-np.inf, np.nan])
@pytest.mark.parametrize(
    ("width", "n"), [(0, 3), (1, 3), (50, 7), (50, 300), (4_097, 10), (5_000, 300)]
)
def test_best_in_rows(rng, width, n, gap):
    scores = random_scores(rng, (4, width), [gap]).astype(np.float32)
    scores[1] = gap
    scores[2, :-4] = gap
    scores[3] += np.arange(width)  # the best come last
    expected = [
        (row, column)
        for row, line in enumerate(scores.tolist())
        for column in plain_best(range(width), line, n, range(width))
    ]
    assert pairs_of(*best_in_rows(scores, n)) == expected


def random_points(rng, n):
    """Points on both sides of the date line, a tenth of them without coordinates."""
    lat = np.where(rng.random(n) < 0.1, np.nan, rng.normal(-17, 0.05, n))
    return unit_vectors(lat, rng.normal(180, 0.05, n))


def check_index(index, xyz, rng):
    points = unit_vectors(rng.normal(-17, 0.05, 5), rng.normal(180, 0.05, 5))
    distances = np.linalg.norm(xyz - points[:, None], axis=2) * EARTH_RADIUS_KM
    n_located = np.count_nonzero(~np.isnan(xyz[:, 0]))
    for n in (1, 8, 60):
        km, codes = index.nearest(points, n)
        expected = np.argsort(distances, axis=1)[:, : min(n, n_located)]
        assert codes.tolist() == expected.tolist()
        np.testing.assert_allclose(
            km, np.take_along_axis(distances, expected, 1), atol=1e-6
        )
    for point, row in zip(points, distances, strict=True):
        for km in (0, 2, 1e5):
            assert sorted(index.within(point, km)) == np.flatnonzero(row <= km).tolist()


@pytest.mark.parametrize("n", [0, 3, 300])
def test_spatial_index_as_points_come_go_and_move(rng, n):
    xyz, cache = random_points(rng, n), TreeCache()
    for moved, more, hidden in [
        (0, 0, 0),
        (0, 5, 0),
        (2, 0, 0),
        (0, 2_500, 0),
        (0, 1, 7),
        (0, 0, 0),
    ]:
        xyz = np.vstack(
            [xyz[: max(len(xyz) - moved, 0)], random_points(rng, moved + more)]
        )
        marked = np.arange(len(xyz)) >= hidden
        check_index(
            SpatialIndex(xyz, marked, cache),
            np.where(marked[:, None], xyz, np.nan),
            rng,
        )
    assert pickle.loads(pickle.dumps(cache)).tree is None


def test_of_equally_near_points_the_lower_codes_are_found(rng):
    spot = rng.integers(0, 3, 500)
    xyz = unit_vectors(spot, 0 * spot)
    _, codes = SpatialIndex(xyz, spot >= 0).nearest(unit_vectors([0.9], [0]), 20)
    assert sorted(codes[0]) == np.flatnonzero(spot == 1)[:20].tolist()
