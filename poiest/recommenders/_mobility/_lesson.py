"""Training and validation data for the ranker."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from poiest._data.sequences import Sequences
from poiest._inference.ranking import ndcg
from poiest._primitives.arrays import expand_ranges
from poiest._training.net import Net
from poiest.recommenders._mobility._lists import Lists

Batch = tuple[tuple[Tensor, Tensor, Tensor], Tensor]


def choose_targets(X: Sequences, n: int, rng: np.random.Generator) -> np.ndarray:
    """Return the flat indices of at most n check-ins: the latest of every user.

    Users take turns, and none gives more than half of a history.
    """
    stop = X.offsets[1:]
    user, index = expand_ranges(stop - np.minimum(np.diff(X.offsets) // 2, n), stop)
    turn = stop[user] - index + rng.random(len(stop))[user]
    return np.sort(index[np.argsort(turn)[:n]])


class RankerLesson:
    """Lists that hold their target. A tenth of the users' lists validate.

    Half of the time a list is shown without the time of the question, so that one
    network answers both ways.
    """

    def __init__(
        self,
        lists: Lists,
        target: np.ndarray,
        user: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.lists, self.target, self.rng = lists, target, rng
        rows = np.flatnonzero(target >= 0)
        group = user if len(np.unique(user)) >= 100 else np.arange(len(user))
        held_out = rng.random(group.max() + 1)[group[rows]] < 0.1
        self.training, self.validation = rows[~held_out], rows[held_out]
        self.n_validation = len(self.validation)
        self.batch_size = int(np.clip(len(rows) // 40, 16, 64))
        self.timeless = [
            torch.tensor([float("/at " not in name) for name in names])
            for names in (lists.names, lists.context_names)
        ]

    def __len__(self) -> int:
        return len(self.training)

    def batches(self, device: Any) -> Iterator[tuple[float, Batch]]:
        """Yield one epoch of lists of similar length, in random order."""
        # Noise in the sort mixes users, at the price of a little padding.
        size = np.diff(self.lists.offsets)[self.training]
        order = self.training[np.argsort(size * self.rng.lognormal(0, 0.1, len(size)))]
        batches = np.array_split(order, -(-len(order) // self.batch_size))
        for done, i in enumerate(self.rng.permutation(len(batches)), start=1):
            timed = self.rng.random(len(batches[i])) < 0.5
            yield done / len(batches), self._batch(batches[i], timed)

    def _batch(self, rows: np.ndarray, timed: np.ndarray) -> Batch:
        features, context, prior = self.lists.padded(rows)
        told = torch.from_numpy(timed)[:, None].float()
        features *= self.timeless[0].maximum(told)[:, None]
        context *= self.timeless[1].maximum(told)
        return (features, context, prior), torch.from_numpy(self.target[rows])

    def loss(self, net: Net, batch: Batch) -> Tensor:
        """Return the cross-entropy of the targets within their lists."""
        return net.criterion_(net.module_(*batch[0]), batch[1])

    @torch.no_grad()
    def validate(self, net: Net) -> dict[str, float]:
        """Return the cross-entropy and NDCG@10 within the held-out, thinned lists."""
        losses, ranks = [], []
        order = self.validation[
            np.argsort(np.diff(self.lists.offsets)[self.validation])
        ]
        for rows in np.array_split(order, -(-len(order) // 128)):
            for timed in (False, True):
                inputs, target = self._batch(rows, np.full(len(rows), timed))
                scores = net.module_(*inputs)
                losses.append(cross_entropy(scores, target, reduction="none"))
                ranks.append((scores >= scores.gather(1, target[:, None])).sum(1))
        return {
            "valid_ndcg": float(ndcg(torch.cat(ranks).numpy(), 10).mean()),
            "valid_loss": torch.cat(losses).mean().item(),
        }
