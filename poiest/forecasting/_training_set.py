"""Training and validation data for a rate network."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from poiest._training.net import Net
from poiest.forecasting._examples import Examples
from poiest.nn import RateModule

_FEWEST_GROUPS = 50
_ROWS_AT_ONCE = 4_096


class ExampleSet:
    """The examples of all origins. A tenth of the users or POIs validate.

    Where there are few of them, a tenth of the examples do.
    """

    def __init__(self, parts: Sequence[Examples], rng: np.random.Generator) -> None:
        joined = Examples(*map(np.concatenate, zip(*parts, strict=True)))
        group = np.unique(joined.group, return_inverse=True)[1]
        if group.max(initial=0) < _FEWEST_GROUPS:
            group = np.arange(len(group))
        held_out = rng.permutation(group.max(initial=0) + 1)[group] % 10 == 9
        self.training, self.validation = (
            np.flatnonzero(~held_out),
            np.flatnonzero(held_out),
        )
        self.n_validation, self.rng = len(self.validation), rng
        # The loss is then that of one visit, whatever the share of empty windows.
        joined.weight[:] *= len(group) / (
            (joined.weight * (joined.visits > 0)).sum() + 1
        )
        self.tensors = [torch.from_numpy(array) for array in joined[:-1]]
        self.batch_size = int(np.clip(len(self.training) // 100, 64, 1024))

    def __len__(self) -> int:
        return len(self.training)

    @property
    def sizes(self) -> dict[str, int]:
        """The arguments of a `RateModule` that reads these examples."""
        features, context, components = (tensor.shape for tensor in self.tensors[:3])
        names = ("n_features", "n_context", "n_shapes", "n_leads")
        return dict(zip(names, (features[1], context[1], *components[2:]), strict=True))

    def standardize(self, module: RateModule) -> None:
        """Let the network learn its inputs' means and spreads."""
        step = len(self.tensors[0]) // 50_000 + 1
        module.standardize(self.tensors[0][::step], self.tensors[1][::step])

    def _batch(self, rows: np.ndarray) -> list[Tensor]:
        index = torch.from_numpy(rows)
        return [tensor.index_select(0, index).float() for tensor in self.tensors]

    def batches(self, device: Any) -> Iterator[tuple[float, list[Tensor]]]:
        """Yield one epoch, in random order."""
        order = self.rng.permutation(self.training)
        parts = np.array_split(order, -(-len(order) // self.batch_size))
        for done, rows in enumerate(parts, start=1):
            yield done / len(parts), self._batch(rows)

    def loss(self, net: Net, batch: list[Tensor]) -> Tensor:
        """Return the weighted loss of the windows."""
        *inputs, visits, weight = batch
        return (weight * net.criterion_(*net.module_(*inputs), visits)).sum() / len(
            weight
        )

    @torch.no_grad()
    def validate(self, net: Net) -> dict[str, float]:
        """Return the loss of the held-out examples."""
        parts = np.array_split(self.validation, -(-self.n_validation // _ROWS_AT_ONCE))
        total = sum(
            self.loss(net, self._batch(rows)).item() * len(rows) for rows in parts
        )
        return {"valid_loss": total / self.n_validation}
