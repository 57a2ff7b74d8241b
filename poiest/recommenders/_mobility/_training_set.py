"""Training and validation data for the ranker."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.feature_set import FeatureSet
from poiest._engine.lists import ListMaker, Lists
from poiest._engine.ranking import ndcg
from poiest._training.net import Net
from poiest.nn import RankerModule

_NEW_PLACES_KEPT, _OWN_PLACES_KEPT = 20, 30
_BATCH_SIZE = 64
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


def training_lists(
    maker: ListMaker, X: Sequences, queries: Queries, rng: np.random.Generator
) -> tuple[Lists, np.ndarray]:
    """Return thinned lists, and each target's position in its list.

    A candidate stays with a chance that grows with its prior, and a target always
    does. Dividing each one's odds by that chance keeps the softmax consistent.
    """
    target = X.poi[queries.stop]

    def thin(
        query: np.ndarray, poi: np.ndarray, visited: np.ndarray, prior: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        group, odds = 2 * query + visited, np.exp(prior / 2) + 1e-300
        budget = np.where(visited, _OWN_PLACES_KEPT, _NEW_PLACES_KEPT)
        chance = np.clip(
            budget * odds / np.bincount(group, odds)[group], _LEAST_CHANCE, 1
        )
        kept = (rng.random(len(poi)) < chance) & (prior > _HOPELESS)
        kept |= poi == target[query]
        return kept, (prior - np.log(chance))[kept]

    lists = maker(X, queries, thin)
    query, label = lists.query, np.full(len(queries), _REST)
    found = np.flatnonzero(lists.poi == target[query])
    label[query[found]] = found - lists.offsets[query[found]]
    return replace(
        lists, features=torch.from_numpy(lists.features).half().numpy()
    ), label


class ListSet:
    """Lists with their targets. A tenth of the users' lists validate.

    Half of the time a list is shown without the time asked, so that one network
    answers both ways.
    """

    def __init__(
        self,
        lists: Lists,
        label: np.ndarray,
        user: np.ndarray,
        features: FeatureSet,
        rng: np.random.Generator,
    ) -> None:
        self.lists, self.label, self.rng = lists, label, rng
        possible = (label != _REST) | (lists.rest > -np.inf)
        rows = np.flatnonzero(possible & (np.diff(lists.offsets) > 0))
        group = user if len(np.unique(user)) >= 100 else np.arange(len(user))
        held_out = rng.random(group.max() + 1)[group[rows]] < 0.1
        self.training, self.validation = rows[~held_out], rows[held_out]
        self.n_validation = len(self.validation)
        self.batch_size = int(np.clip(len(rows) // 40, 16, _BATCH_SIZE))
        self.needs_time = features.needing("time")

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
        size = np.diff(self.lists.offsets)[self.training]
        order = self.training[np.argsort(size * self.rng.lognormal(0, 0.1, len(size)))]
        parts = np.array_split(order, -(-len(order) // self.batch_size))
        for done, i in enumerate(self.rng.permutation(len(parts)), start=1):
            untimed = self.rng.random(len(parts[i])) < 0.5
            yield done / len(parts), self._batch(parts[i], untimed)

    def _batch(self, rows: np.ndarray, untimed: np.ndarray) -> Batch:
        features, _, prior = self.lists.padded(rows)
        shown, context_shown = (~(untimed[:, None] & need) for need in self.needs_time)
        features *= torch.from_numpy(shown.astype(np.float32))[:, None]
        context = self.lists.context[rows] * context_shown
        rest = self.lists.rest[rows]
        rest = np.where(rest > -np.inf, np.maximum(rest, _HOPELESS), rest)
        prior = np.column_stack([prior, rest]).astype(np.float32)
        label = self.label[rows] % prior.shape[1]
        return Batch(features, *map(torch.from_numpy, (context, prior, label)))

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
        order = self.validation[
            np.argsort(np.diff(self.lists.offsets)[self.validation])
        ]
        for rows in np.array_split(order, -(-len(order) // 128)):
            for untimed in (True, False):
                batch = self._batch(rows, np.full(len(rows), untimed))
                scores = self._scores(net, batch)
                losses.append(cross_entropy(scores, batch.label, reduction="none"))
                ahead = scores[:, :-1] >= scores.gather(1, batch.label[:, None])
                ranks.append(np.where(self.label[rows] == _REST, np.inf, ahead.sum(1)))
        return {
            "valid_ndcg": float(ndcg(np.concatenate(ranks), 10).mean()),
            "valid_loss": torch.cat(losses).mean().item(),
        }
