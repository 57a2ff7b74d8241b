"""A moving average of a network's weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

_UPDATES_IN_AN_EPOCH = 16


class MovingAverage:
    """An exponential average of weights, which the module holds between epochs.

    ``horizon`` is in epochs, and 0 turns it off. With ``watch``, a weight that
    something else changes or freezes between epochs goes on from there.
    """

    def __init__(self, module: torch.nn.Module, horizon: float, watch: bool) -> None:
        self.horizon, self.watch = horizon, watch
        self.weights = list(module.parameters()) if horizon else []
        self.other = [weight.detach().clone() for weight in self.weights]
        self.handed_over: list[torch.Tensor] | None = None
        self.epochs, self.updated = 0, 0.0

    @contextmanager
    def training(self) -> Iterator[None]:
        """Put the raw weights into the module for one epoch."""
        for i, weight in enumerate(self.weights):
            edited = self.handed_over is None or not weight.equal(self.handed_over[i])
            if self.watch and (edited or not weight.requires_grad):
                self.other[i] = weight.detach().clone()
        self._swap()
        yield
        self._swap()
        if self.watch:
            self.handed_over = [weight.detach().clone() for weight in self.weights]
        self.epochs += 1

    def update(self, done: float) -> None:
        """Move the average, given the share of the current epoch that is done."""
        now = self.epochs + done
        if self.weights and (
            done == 1 or now - self.updated >= 1 / _UPDATES_IN_AN_EPOCH
        ):
            # Early on the horizon is short, or the average would cling to the start.
            step = min(1.0, (now - self.updated) / min(self.horizon, now / 4))
            for average, weight in zip(self.other, self.weights, strict=True):
                average.lerp_(weight.detach(), step)
            self.updated = now

    @torch.no_grad()
    def _swap(self) -> None:
        for i, weight in enumerate(self.weights):
            held, self.other[i] = self.other[i], weight.detach().clone()
            weight.copy_(held)
