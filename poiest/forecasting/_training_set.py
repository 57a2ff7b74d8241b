"""Training and validation data for the forecaster's networks."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from poiest._training.net import Net

_FEWEST_GROUPS = 50
_ROWS_AT_ONCE = 1_024


class ExampleSet:
    """Arrays with a row for each example. A tenth of the examples' groups validate.

    Where there are few groups, a tenth of the examples do.
    """

    largest_batch = 1_024
    width = 1.0  # of the network, as a share of the forecaster's ``hidden``
    averaging = 2.0  # epochs, over which the network's weights are averaged

    def __init__(
        self, arrays: Sequence[np.ndarray], group: np.ndarray, rng: np.random.Generator
    ) -> None:
        group = np.unique(group, return_inverse=True)[1]
        if group.max(initial=0) < _FEWEST_GROUPS:
            group = np.arange(len(group))
        held_out = rng.permutation(group.max(initial=0) + 1)[group] % 10 == 9
        self.training = np.flatnonzero(~held_out)
        self.validation = np.flatnonzero(held_out)
        self.n_validation, self.rng = len(self.validation), rng
        self.tensors = [torch.from_numpy(array) for array in arrays]
        self.batch_size = int(np.clip(len(self) // 100, 64, self.largest_batch))

    def __len__(self) -> int:
        return len(self.training)

    @property
    def sizes(self) -> dict[str, int]:
        """The arguments of a module that reads these examples."""
        raise NotImplementedError

    def sample(self) -> tuple[Tensor, Tensor]:
        """Return some of the features and of the context, to standardize by."""
        step = len(self.tensors[0]) // 50_000 + 1
        return self.tensors[0][::step], self.tensors[1][::step]

    def loss(self, net: Net, batch: list[Tensor]) -> Tensor:
        """Return a batch's mean loss."""
        raise NotImplementedError

    def _batch(self, rows: np.ndarray) -> list[Tensor]:
        index = torch.from_numpy(rows)
        return [tensor.index_select(0, index).float() for tensor in self.tensors]

    def batches(self, device: Any) -> Iterator[tuple[float, list[Tensor]]]:
        """Yield one epoch, in random order."""
        order = self.rng.permutation(self.training)
        parts = np.array_split(order, -(-len(order) // self.batch_size))
        for done, rows in enumerate(parts, start=1):
            yield done / len(parts), self._batch(rows)

    @torch.no_grad()
    def validate(self, net: Net) -> dict[str, float]:
        """Return the loss of the held-out examples."""
        parts = np.array_split(self.validation, -(-self.n_validation // _ROWS_AT_ONCE))
        total = sum(
            self.loss(net, self._batch(rows)).item() * len(rows) for rows in parts
        )
        return {"valid_loss": total / self.n_validation}
