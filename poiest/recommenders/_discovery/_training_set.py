"""Training examples: users as they were at past origins, and their next first visits."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from poiest._data.sequences import Sequences
from poiest._engine.retriever import Retriever
from poiest._primitives.arrays import (
    is_among,
    pair_key,
    rank_in_run,
    run_offsets,
    split_key,
)
from poiest._training.net import Net
from poiest.nn import RankerModule
from poiest.recommenders._discovery._chances import Reader

# A list holds some of its user's first visits, then draws from the shortlist and from all.
_VISITED, _RETRIEVED, _RANDOM = 12, 32, 20
_WIDTH = _VISITED + _RETRIEVED + _RANDOM
_USERS_AT_ONCE = 256
_BATCH_SIZE = 64
_STEEPEST = 7
_ONE_IN, _FEWEST_NEWCOMERS = 10, 20


class Lists(NamedTuple):
    """Q users who made first visits, each with C POIs that stand for all new to them."""

    features: Any  # (Q, C, F)
    context: Any  # (Q, G)
    prior: Any  # (Q, C) the log of a POI's share, times how many it stands for
    visited: Any  # (Q, C) adds up to 1 in a list
    weight: Any  # (Q,)


class Paces(NamedTuple):
    """N users, and how many first visits each made."""

    context: Any  # (N, G)
    prior: Any  # (N,) the log of those expected
    visits: Any  # (N,)
    weight: Any  # (N,) how many users each stands for


def examples(
    X: Sequences,
    past: Sequences,
    reader: Reader,
    window: tuple[int, int],
    n_users: int,
    rng: np.random.Generator,
) -> Iterator[tuple[Lists | None, Paces]]:
    """Draw up to ``n_users`` who made first visits in a window, and as many who did not."""
    places, queries = X.places, past.queries_after()
    time = X.time[places.first]
    first = np.flatnonzero((time >= window[0]) & (time < window[1]))
    user, poi = places.run[first], places.code[first]
    counted = (queries.length[user] > 0) & past.pois.public[poi]
    keys = np.sort(pair_key(user, poi)[counted])
    visits = np.bincount(keys >> 32, minlength=len(queries))
    for is_active in (True, False):
        users = np.flatnonzero((queries.length > 0) & ((visits > 0) == is_active))
        drawn = np.sort(rng.permutation(users)[:n_users])
        for start in range(0, len(drawn), _USERS_AT_ONCE):
            some = drawn[start : start + _USERS_AT_ONCE]
            people, lists = reader.read(past, queries[some]), None
            if is_active:
                user, poi = split_key(keys[is_among(keys >> 32, some)])
                lists = _lists(reader, people, some.searchsorted(user), poi, rng)
                context = lists.context
            else:
                context = reader.describe(people, some[:0], some[:0]).context()
            prior = reader.log_pace(context, window[1] - window[0])
            stands_for = np.full(len(some), len(users) / len(drawn))
            yield lists, Paces(context, prior, visits[some], stands_for)


def _lists(
    reader: Reader,
    people: Retriever,
    query: np.ndarray,
    poi: np.ndarray,
    rng: np.random.Generator,
) -> Lists:
    """Make lists around first visits, which are (query, POI) pairs sorted by query."""
    X, n = people.X, len(people.queries)
    listed, stands_for = np.zeros((n, _WIDTH), dtype=np.int64), np.zeros((n, _WIDTH))
    listed[:, _VISITED:], stands_for[:, _VISITED:] = _draw(reader, people, rng)

    n_visits = np.bincount(query, minlength=n)
    order = np.lexsort((rng.random(len(query)), query))
    order = order[rank_in_run(query) < _VISITED]
    query, poi = query[order], poi[order]
    rows = np.arange(n).repeat(_WIDTH)
    # A first visit that has a column of its own stands for itself, and no draw does.
    twice = is_among(pair_key(rows, listed.ravel()), np.sort(pair_key(query, poi)))
    out = twice | X.has_visited(people.queries, rows, listed.ravel())
    stands_for[out.reshape(n, _WIDTH)] = 0
    visited, at = np.zeros((n, _WIDTH)), (query, rank_in_run(query))
    listed[at], stands_for[at], visited[at] = poi, 1, 1

    features = reader.describe(people, rows, listed.ravel())
    with np.errstate(divide="ignore"):
        prior = np.log(stands_for * reader.first_visits.share(X.pois, listed))
    return Lists(
        features.matrix().astype(np.float16).reshape(n, _WIDTH, -1),
        features.context(),
        prior,
        visited / visited.sum(axis=1, keepdims=True),
        np.sqrt(n_visits),  # every list counts in a metric, and every visit in a chance
    )


def _draw(
    reader: Reader, people: Retriever, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw public POIs for each query; also return how many each draw stands for."""
    pois, n = people.X.pois, len(people.queries)
    query, poi = reader.shortlist(people)
    offsets = run_offsets(query, n)
    sizes = np.diff(offsets)[:, None]
    spaced = (np.arange(_RETRIEVED) + rng.random((n, 1))) / _RETRIEVED
    retrieved = np.append(poi, 0)[offsets[:-1, None] + (spaced * sizes).astype(int)]
    appeal = reader.first_visits.share(pois, slice(None)) * pois.public
    random = rng.choice(len(pois), (n, _RANDOM), p=appeal / appeal.sum())
    drawn = np.hstack([retrieved, random])
    keys = pair_key(np.arange(n)[:, None], drawn).ravel()
    is_listed = is_among(keys, pair_key(query, poi)).reshape(drawn.shape)
    expected = is_listed * _RETRIEVED / np.maximum(sizes, 1)
    expected += _RANDOM * appeal[drawn] / appeal.sum()
    real = (sizes > 0) | (np.arange(drawn.shape[1]) >= _RETRIEVED)
    return drawn, np.divide(1, expected, np.zeros(drawn.shape), where=real)


class ExampleSet:
    """The `TrainingSet` of both the shares and the paces, each by its Poisson loss."""

    n_validation = 0

    def __init__(
        self, parts: Sequence[tuple[Lists | None, Paces]], rng: np.random.Generator
    ) -> None:
        self.lists = _joined([lists for lists, _ in parts if lists is not None])
        self.paces, self.rng = _joined([paces for _, paces in parts]), rng
        self.lists.weight.div_(self.lists.weight.mean())
        self.paces.weight.div_((self.paces.weight * self.paces.visits).mean())

    def __len__(self) -> int:
        return len(self.lists.weight)

    def standardize(self, module: RankerModule) -> None:
        """Let the network learn its inputs' means, and fill the gaps with them."""
        features = self.lists.features.flatten(0, 1)
        real = features[self.lists.prior.flatten() > -np.inf]
        module.standardize(real[:: len(real) // 100_000 + 1], self.paces.context)
        mean, of_context = module.mean.split(
            [features.shape[1], self.paces.context.shape[1]]
        )
        for matrix, usual in [
            (features, mean),
            (self.lists.context, of_context),
            (self.paces.context, of_context),
        ]:
            torch.where(matrix.isnan(), usual.to(matrix.dtype), matrix, out=matrix)

    def batches(self, device: Any) -> Iterator[tuple[float, tuple[Lists, Paces]]]:
        """Yield one epoch in random order."""
        n = -(-len(self) // _BATCH_SIZE)
        lists, paces = (
            torch.from_numpy(self.rng.permutation(len(part.weight))).tensor_split(n)
            for part in (self.lists, self.paces)
        )
        for i in range(n):
            yield (
                (i + 1) / n,
                (_rows(self.lists, lists[i]), _rows(self.paces, paces[i])),
            )

    def loss(self, net: Net, batch: tuple[Lists, Paces]) -> Tensor:
        """Return the two losses' sum. The first is least where a list's shares add up to 1."""
        (lists, paces), module = batch, net.module_
        share = module(lists.features.float(), lists.context)[0]
        total = _tame_exp((share + lists.prior).logsumexp(1))
        of_shares = lists.weight * (total - (share * lists.visited).sum(1))
        nothing = torch.empty(len(paces.weight), 0, module.n_features)
        pace = module(nothing, paces.context)[1] + paces.prior
        of_paces = paces.weight * (_tame_exp(pace) - pace * paces.visits)
        return of_shares.mean() + of_paces.mean()

    def validate(self, net: Net) -> dict[str, float]:
        """Nothing is held out: first visits are too few."""
        return {}


def _tame_exp(logs: Tensor) -> Tensor:
    """Return the exponential, which past any sane count goes on as a straight line."""
    return logs.clamp(max=_STEEPEST).exp() * (1 + (logs - _STEEPEST).relu())


def _joined(parts: Sequence[Any]) -> Any:
    arrays = map(np.concatenate, zip(*parts, strict=True))
    tensors = (
        torch.from_numpy(a if a.dtype == np.float16 else a.astype("f4")) for a in arrays
    )
    return type(parts[0])(*tensors)


def _rows(examples: Any, rows: Tensor) -> Any:
    return type(examples)(*(tensor[rows] for tensor in examples))


def newcomer_pace(X: Sequences, horizon: int) -> float:
    """Return the mean number of first visits within ``horizon`` of a user's first.

    It goes by the latest users to arrive: the earliest were only there when the data began.
    """
    users, places = np.flatnonzero(np.diff(X.offsets)), X.places
    n = max(len(users) // _ONE_IN, _FEWEST_NEWCOMERS)
    users = users[np.argsort(X.time[X.offsets[users]], kind="stable")[-n:]]
    since = X.time[places.first] - X.time[X.offsets[places.run]]
    visits = int(np.count_nonzero((since < horizon) & np.isin(places.run, users)))
    seen = (X.time.max(initial=0) - X.time[X.offsets[users]]) / horizon
    return float(max(visits, 1) / max(seen.clip(0.25, 1).sum(), 1))
