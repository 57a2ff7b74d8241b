"""Training and validation data for the ranker."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.feature_set import FeatureSet
from poiest._engine.ranking import ndcg
from poiest._primitives.arrays import offsets_of, run_offsets
from poiest._training.net import Net
from poiest.nn import RankerModule
from poiest.recommenders._mobility._lists import ListMaker

_NEW_PLACES_KEPT, _OWN_PLACES_KEPT = 8, 18
_LEAST_CHANCE = 0.02
# The evidence of ``near`` can push a prior this low. Such odds teach nothing, and
# their gradients are subnormal numbers, which a processor multiplies slowly.
_HOPELESS = -25.0
_REST = -1  # the label of a target that is none of the candidates


class Batch(NamedTuple):
    """Q padded lists; the last of C + 1 outcomes is none of the candidates."""

    features: Tensor  # (Q, C, F)
    context: Tensor  # (Q, G)
    prior: Tensor  # (Q, C + 1)
    label: Tensor  # (Q,)


class Examples(NamedTuple):
    """Thinned lists with their features, end to end."""

    sizes: np.ndarray  # (n_lists,)
    features: np.ndarray  # (n_pairs, F) in half precision
    prior: np.ndarray  # (n_pairs,)
    context: np.ndarray  # (n_lists, G)
    rest: np.ndarray  # (n_lists,)
    label: np.ndarray  # (n_lists,) the target's position in its list
    user: np.ndarray  # (n_lists,)


def make_examples(
    maker: ListMaker, X: Sequences, queries: Queries, rng: np.random.Generator
) -> Examples:
    """Return the queries' lists, thinned.

    A candidate stays with a chance that grows with its prior, and a target always
    does. Dividing each one's odds by that chance keeps the softmax consistent.
    """
    lists, batch, prior, rest_shift = maker(X, queries)
    rest = lists.log_rest + rest_shift
    visited, is_target = batch.place >= 0, batch.poi == X.poi[queries.stop][batch.query]
    group, odds = 2 * batch.query + visited, np.exp(np.maximum(prior, -1000) / 2)
    # A list with few of the user's own places has room for more new ones.
    n_own = np.bincount(batch.query, visited)[batch.query]
    n_new = _NEW_PLACES_KEPT * (2 - np.minimum(n_own / _OWN_PLACES_KEPT, 1))
    budget = np.where(visited, _OWN_PLACES_KEPT, n_new)
    chance = np.clip(budget * odds / np.bincount(group, odds)[group], _LEAST_CHANCE, 1)
    drawn = (rng.random(len(prior)) < chance) & (prior > _HOPELESS)
    kept = np.flatnonzero(drawn | is_target)
    query, found = batch.query[kept], np.flatnonzero(is_target[kept])
    batch = replace(batch, query=query, poi=batch.poi[kept], place=batch.place[kept])
    features, context = maker.features.transform(batch)
    offsets, label = run_offsets(query, len(queries)), np.full(len(queries), _REST)
    label[query[found]] = found - offsets[query[found]]
    return Examples(
        np.diff(offsets),
        torch.from_numpy(features).half().numpy(),
        (prior[kept] - np.log(chance[kept])).astype(np.float32),
        context,
        np.where(rest > -np.inf, np.maximum(rest, _HOPELESS), rest).astype(np.float32),
        label,
        queries.user,
    )


def _batch_size(n_lists: int) -> int:
    """Return a size that gives few lists enough steps, and many lists fewer."""
    return int(np.clip(n_lists // 40, 16, np.clip(n_lists // 320, 64, 128)))


def join(parts: Iterable[Examples]) -> Examples | None:
    """Put examples one after another, without holding their features twice."""
    features, others = None, []
    for part in parts:
        if features is None:
            features = part.features[:0].copy()
        n, width = features.shape
        features.resize((n + len(part.features), width), refcheck=False)
        features[n:] = part.features
        others.append(part._replace(features=np.empty(0)))
    if features is None:
        return None
    joined = Examples._make(map(np.concatenate, zip(*others, strict=True)))
    return joined._replace(features=features)


class ListSet:
    """Lists with their targets. A tenth of the users' lists validate.

    Half of the time a list is shown without the time asked, so that one network
    answers both ways.
    """

    def __init__(
        self, lists: Examples, features: FeatureSet, rng: np.random.Generator
    ) -> None:
        self.lists = lists
        self.offsets, self.rng, user = offsets_of(lists.sizes), rng, lists.user
        possible = (lists.label != _REST) | (lists.rest > -np.inf)
        rows = np.flatnonzero(possible & (lists.sizes > 0))
        group = user if len(np.unique(user)) >= 100 else np.arange(len(user))
        held_out = rng.random(group.max() + 1)[group[rows]] < 0.1
        self.training, self.validation = rows[~held_out], rows[held_out]
        self.n_validation = len(self.validation)
        self.batch_size = _batch_size(len(rows))
        needs_time, self.context_needs_time = features.needing("time")
        edges = np.flatnonzero(np.diff(needs_time, prepend=False, append=False))
        self.time_columns = [slice(*run) for run in edges.reshape(-1, 2).tolist()]

    def __len__(self) -> int:
        return len(self.training)

    def standardize(self, module: RankerModule) -> None:
        """Let the ranker learn its inputs' means, and fill the gaps with them."""
        features, context = map(
            torch.from_numpy, (self.lists.features, self.lists.context)
        )
        module.standardize(features[:: len(features) // 100_000 + 1], context)
        means = module.mean.split([features.shape[1], context.shape[1]])
        for matrix, mean in zip((features, context), means, strict=True):
            for part in matrix.split(2**16):
                if part.sum(dtype=torch.float32).isnan():
                    torch.where(part.isnan(), mean.to(part.dtype), part, out=part)

    def batches(self, device: Any) -> Iterator[tuple[float, Batch]]:
        """Yield one epoch of lists of similar length, in random order."""
        # Noise in the sort mixes users, at the price of a little padding.
        size = self.lists.sizes[self.training]
        order = self.training[np.argsort(size * self.rng.lognormal(0, 0.1, len(size)))]
        parts = np.array_split(order, -(-len(order) // self.batch_size))
        for done, i in enumerate(self.rng.permutation(len(parts)), start=1):
            untimed = self.rng.random(len(parts[i])) < 0.5
            yield done / len(parts), self._batch(parts[i], untimed)

    def _batch(self, rows: np.ndarray, untimed: np.ndarray) -> Batch:
        lists, sizes = self.lists, self.lists.sizes[rows, None]
        position = np.arange(sizes.max())
        # Padding repeats a list's last pair, and has the prior -inf.
        pair = self.offsets[rows, None] + np.minimum(position, sizes - 1)
        features, context = lists.features.take(pair, axis=0), lists.context[rows]
        for run in self.time_columns:
            features[untimed, :, run] = 0
        context[np.ix_(untimed, self.context_needs_time)] = 0
        prior = np.where(position < sizes, lists.prior[pair], -np.inf)
        prior = np.column_stack([prior, lists.rest[rows]])
        label = self.lists.label[rows] % prior.shape[1]
        batch = Batch._make(map(torch.from_numpy, (features, context, prior, label)))
        return batch._replace(features=batch.features.float())

    def _scores(self, net: Net, batch: Batch) -> Tensor:
        of_pairs, of_rest = net.module_(batch.features, batch.context)
        return batch.prior + torch.cat([of_pairs, of_rest[:, None]], 1)

    def loss(self, net: Net, batch: Batch) -> Tensor:
        """Return the cross-entropy of the targets within their lists."""
        return net.criterion_(self._scores(net, batch), batch.label)

    @torch.no_grad()
    def validate(self, net: Net) -> dict[str, float]:
        """Return the cross-entropy and NDCG@10 within the held-out, thinned lists."""
        losses, ranks = [], []
        order = self.validation[np.argsort(self.lists.sizes[self.validation])]
        for rows in np.array_split(order, -(-len(order) // 128)):
            for untimed in (True, False):
                batch = self._batch(rows, np.full(len(rows), untimed))
                scores = self._scores(net, batch)
                losses.append(cross_entropy(scores, batch.label, reduction="none"))
                ahead = scores[:, :-1] >= scores.gather(1, batch.label[:, None])
                ranks.append(
                    np.where(self.lists.label[rows] == _REST, np.inf, ahead.sum(1))
                )
        return {
            "valid_ndcg": float(ndcg(np.concatenate(ranks), 10).mean()),
            "valid_loss": torch.cat(losses).mean().item(),
        }
