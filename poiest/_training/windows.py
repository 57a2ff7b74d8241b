"""Training and validation data for a sequence model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from poiest._data.sequences import Sequences
from poiest._data.windows import batches, padded_index, tile, to_windows
from poiest._engine.ranking import dense_chunks, ndcg, rank_among
from poiest._primitives.arrays import expand_ranges
from poiest._training.net import Net
from poiest._training.scoring import ModuleScorer, embed_all
from poiest.nn import Windows

_WANTED_VALIDATION, _MOST_VALIDATION = 1_000, 3_000


class WindowSet:
    """Windows of check-ins, each position's target being the check-in after it.

    With ``validate``, the last check-in of up to 3,000 users is held out. Where
    that gives under 1,000 targets, users give more, up to a tenth of their histories.
    """

    def __init__(
        self,
        X: Sequences,
        rng: np.random.Generator,
        *,
        batch_size: int,
        whole_history: bool,
        validate: bool,
    ) -> None:
        self.X, self.rng = X, rng
        self.batch_size, self.whole_history = batch_size, whole_history
        everyone = X.queries_after()
        users = np.flatnonzero((everyone.length >= 3) & validate)
        users = rng.permutation(users)[:_MOST_VALIDATION]
        each = -(-_WANTED_VALIDATION // max(len(users), 1))
        held_out = np.zeros(len(everyone), dtype=int)
        held_out[users] = np.clip(everyone.length[users] // 10, 1, each)
        _, targets = expand_ranges(everyone.stop - held_out, everyone.stop)
        self.validation, self.n_validation = X.queries_for(targets), len(targets)
        stop = everyone.stop - held_out - 1
        self.inputs = replace(everyone, stop=stop)[stop > everyone.start]
        self.targets_in_a_batch = 1.0

    def __len__(self) -> int:
        return len(self.inputs)

    def batches(self, device: Any) -> Iterator[tuple[float, tuple[Windows, Tensor]]]:
        """Yield one epoch of windows of similar length, in random order."""
        X, n = self.X, self.X.max_len
        if self.whole_history:  # long histories are cut in other places each epoch
            cut = self.rng.integers(1, n + 1, len(self.inputs))
            tiles = tile(self.inputs, n, np.where(self.inputs.length > n, cut, n))
        else:
            tiles = self.inputs.latest(n)
        tiles = tiles[self.rng.permutation(len(tiles))]
        parts = list(batches(tiles, n, self.batch_size))
        self.targets_in_a_batch = tiles.length.sum() / len(parts)
        for done, i in enumerate(self.rng.permutation(len(parts)), start=1):
            queries = tiles[parts[i]]
            targets = torch.from_numpy(X.poi[padded_index(queries) + 1]).to(device)
            yield done / len(parts), (to_windows(X, queries, device), targets)

    def loss(self, net: Net, batch: tuple[Windows, Tensor]) -> Tensor:
        """Return a batch's loss, scaled so that every target of the epoch weighs alike."""
        return net.criterion_(net.module_, *batch) / self.targets_in_a_batch

    def validate(self, net: Net) -> dict[str, float]:
        """Return the held-out check-ins' NDCG@10 and cross-entropy among all POIs."""
        X, queries = self.X, self.validation
        scorer = ModuleScorer(net.module_, embed_all(net.module_, X.n_known))
        ranks: list[float] = []
        loss = 0.0
        for rows in dense_chunks(X, np.argsort(-queries.length, kind="stable")):
            scores = scorer(X, queries[rows])
            targets = X.poi[queries.stop[rows]]
            ranks += map(rank_among, scores, targets)
            pair = torch.from_numpy(scores), torch.from_numpy(targets)
            loss += torch.nn.functional.cross_entropy(*pair, reduction="sum").item()
        return {
            "valid_ndcg": float(ndcg(np.array(ranks), 10).mean()),
            "valid_loss": loss / len(ranks),
        }
