"""The route against brute force."""

from collections import Counter
from dataclasses import replace
from itertools import combinations, permutations

import numpy as np
import pytest

from poiest.trips._search import RouteProblem, _depth_first, any_route, best_route


def random_problem(seed, n):
    rng, minutes = np.random.default_rng(seed), 240
    xy = rng.uniform(0, 25, (n + 2, 2))
    sources, targets = np.delete(xy, n + 1, axis=0), np.delete(xy, n, axis=0)
    walk = np.ceil(np.linalg.norm(sources[:, None] - targets, axis=2)).astype(int)
    opens = rng.choice([0, 0, 30, 90], (n, 1))
    closes = opens + rng.choice([60, 120, 300, 300], (n, 1))
    is_open = (opens <= np.arange(minutes + 1)) & (np.arange(minutes + 1) < closes)
    reward = (
        rng.normal(1, 1, (n, 1)) + rng.normal(0, 0.3, (n, 5)).repeat(60, 1)[:, :241]
    )
    kind = rng.integers(3, size=n)
    return RouteProblem(
        reward=np.where(is_open, reward, -20.0),
        stay=rng.integers(15, 60, (n, 1)) * is_open,
        wait=np.zeros(is_open.shape, dtype=int),
        too_soon=-0.7 * (kind == 0),
        walk=walk,
        move=-walk / 30 + rng.normal(0, 0.1, walk.shape),
        pair=-0.5 * (kind[:, None] == kind) * (1 - np.eye(n)),
        groups=np.eye(3)[kind],
        most=np.full(3, rng.integers(2, 4), float),
        n_via=rng.integers(3),
        minutes=rng.integers(100, minutes),
    )


def value_of(problem, route):
    """Return a route's value, or None if it breaks a limit."""
    kinds = Counter(problem.groups[list(route)].argmax(axis=1).tolist())
    if max(kinds.values()) > problem.most[0] or set(range(problem.n_via)) - set(route):
        return None
    here, now, meals = -1, 0, [-999]
    value = sum(problem.pair[a, b] for a, b in combinations(route, 2))
    for stop in route:
        now += problem.walk[here, stop]
        if now > problem.minutes or not problem.stay[stop, now]:
            return None
        value += problem.move[here, stop] + problem.reward[stop, now]
        if problem.too_soon[stop]:
            value += problem.too_soon[stop] * (now - meals[-1] < 240)
            meals.append(now)
        here, now = stop, now + problem.stay[stop, now]
    in_time = now + problem.walk[here, -1] <= problem.minutes
    return value + problem.move[here, -1] if in_time else None


def shortfall(problem, fewest, most):
    """Return how much better the best route is than the one that was found."""
    places = range(len(problem.reward))
    routes = (r for n in range(fewest, most + 1) for r in permutations(places, n))
    values = [v for route in routes if (v := value_of(problem, route)) is not None]
    found = best_route(problem, fewest, most)
    if found is None:
        found = any_route(problem, fewest, most)
    if found is None:
        return np.inf if values else 0
    assert fewest <= len(set(found)) == len(found) <= most
    return max(values) - value_of(problem, found.tolist())


@pytest.mark.parametrize("seed", range(40))
def test_a_small_case_gets_the_best_route(seed):
    fewest = 1 + 2 * (seed % 2)
    assert shortfall(random_problem(seed, 6), fewest, 3) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_a_route_that_threads_narrow_hours_is_found(seed):
    rng, problem = np.random.default_rng(seed), random_problem(seed, 60)
    planted, usual = rng.permutation(8), rng.integers(10, 60, (60, 1))
    arrive = replace(problem, stay=usual).times(planted)[0]
    opens = rng.integers(0, arrive[-1], (60, 1))
    opens[planted, 0] = arrive[:-1] - rng.integers(0, 10, 8)
    since = np.arange(arrive[-1] + 1) - opens
    is_open = (since >= 0) & (since < 10)
    problem = replace(
        problem,
        stay=usual * is_open,
        reward=np.where(is_open, 1.0, -20.0),
        most=np.full(3, 8.0),
        n_via=2,
        minutes=arrive[-1],
    )
    route = any_route(problem, 8, 8).tolist()
    assert len(set(route)) == 8
    assert value_of(problem, route) is not None


@pytest.mark.parametrize("seed", range(20))
def test_trying_every_route_finds_one_if_there_is_one(seed):
    problem = replace(random_problem(seed, 6), most=np.full(3, 2.0))
    exists = any(value_of(problem, r) is not None for r in permutations(range(6), 4))
    route = _depth_first(problem, 4, 4)
    assert (route is not None) == exists
    assert not exists or value_of(problem, route.tolist()) is not None


def test_past_the_beam_the_route_is_nearly_always_the_best():
    lost = np.array([shortfall(random_problem(seed, 9), 4, 4) for seed in range(30)])
    assert np.isfinite(lost).all()
    assert (lost < 1e-9).mean() >= 0.9
