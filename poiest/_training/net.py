"""The skorch net that every learned model trains with."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
import torch
from sklearn.utils import check_random_state
from skorch import NeuralNet
from skorch.callbacks import Callback, EarlyStopping, EpochTimer, PassthroughScoring
from torch import Tensor
from tqdm.auto import tqdm

from poiest.nn import RowwiseAdam

_TORCH_STATE = threading.RLock()


class Lesson(Protocol):
    """The data of one fit."""

    n_validation: int

    def batches(self, device: Any) -> Iterator[tuple[float, Any]]:
        """Yield one epoch: the share of it done after a batch, and that batch."""

    def loss(self, net: "Net", batch: Any) -> Tensor:
        """Return a batch's loss."""

    def validate(self, net: "Net") -> dict[str, float]:
        """Return ``valid_ndcg`` and ``valid_loss``."""


def pick_device(device: Any) -> str:
    """Turn ``"auto"`` into a device, and refuse one that is not there."""
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    kind = str(device).partition(":")[0]
    if kind != "cpu" and not (kind == "cuda" and torch.cuda.is_available()):
        raise ValueError(
            f"device={device!r} is not available. Use 'auto', 'cpu' or, where torch "
            "finds a GPU, 'cuda'."
        )
    return str(device)


def draw_seed(random_state: Any) -> int:
    """Return a seed without touching NumPy's global state."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    return int(check_random_state(random_state).randint(2**31 - 1))


def early_stopping(monitor: str, patience: int) -> tuple[str, Callback]:
    """Return a named callback that stops training and restores the best weights."""
    return "early_stopping", EarlyStopping(
        monitor,
        patience,
        threshold=0,
        lower_is_better=monitor.endswith("loss"),
        sink=logging.getLogger("poiest").info,
        load_best=True,
    )


@contextmanager
def seeded_torch(seed: int, device: str) -> Iterator[None]:
    """Seed torch for a block, then put the caller's random state back.

    That state is global, so fits on several threads of one process take turns.
    """
    gpus = [] if device == "cpu" else [torch.device(device)]
    with _TORCH_STATE, torch.random.fork_rng(gpus), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


class Net(NeuralNet):
    """A skorch net that learns from a `Lesson` and ranks to validate.

    Between epochs, and after the last, the module holds a moving average of its
    weights if ``averaging``, the average's horizon in epochs, is above 0.
    """

    def __init__(
        self, *args: Any, l2: float = 0.0, averaging: float = 0.0, **kwargs: Any
    ) -> None:
        kwargs = {"optimizer": RowwiseAdam, "train_split": None} | kwargs
        super().__init__(*args, **kwargs)
        self.l2 = l2
        self.averaging = averaging

    def get_default_callbacks(self) -> list[tuple[str, Callback]]:
        return [
            ("epoch_timer", EpochTimer()),
            ("train_loss", PassthroughScoring("train_loss", on_train=True)),
        ]

    def get_params_for_optimizer(
        self, prefix: str, named_parameters: Any
    ) -> tuple[Any, dict[str, Any]]:
        _, options = super().get_params_for_optimizer(prefix, [])
        tables: list[Tensor] = []
        others: list[Tensor] = []
        for name, parameter in named_parameters:
            (tables if name.endswith("table") else others).append(parameter)
        # The gradient of l2 * |table|^2 (STUIC-SAN eq. 20) is Adam's weight decay.
        groups = [{"params": tables, "weight_decay": 2 * self.l2}, {"params": others}]
        return [groups], options

    def partial_fit(self, X: Lesson, y: None = None, **_: Any) -> "Net":
        """Train; unlike in skorch, Ctrl-C is not swallowed."""
        self.notify("on_train_begin", X=X, y=y)
        try:
            self.fit_loop(X)
        except KeyboardInterrupt:  # also how skorch's EarlyStopping ends the loop
            if not any(
                isinstance(callback, EarlyStopping)
                and callback.misses_ >= callback.patience
                for _, callback in self.callbacks_
            ):
                raise
        self.notify("on_train_end", X=X, y=y)
        self.module_.eval()
        self.optimizer_.zero_grad()
        self.optimizer_.state.clear()
        for _name, callback in self.callbacks_:
            if isinstance(callback, EarlyStopping):
                callback.best_model_weights_ = None
        return self

    def fit_loop(self, X: Lesson, y: None = None, **_: Any) -> "Net":
        datasets = {"dataset_train": X, "dataset_valid": X if X.n_validation else None}
        average = _MovingAverage(self.module_, self.averaging)
        with tqdm(total=self.max_epochs, unit="epoch", disable=not self.verbose) as bar:
            for _epoch in range(self.max_epochs):
                self.notify("on_epoch_begin", **datasets)
                with average.training():
                    self._train_epoch(X, average)
                self.module_.eval()
                scores = X.validate(self) if X.n_validation else {}
                for name, value in scores.items():
                    sign = -1 if name.endswith("loss") else 1
                    past = (row[name] for row in self.history if name in row)
                    best = all(sign * value > sign * other for other in past)
                    self.history.record(name, value)
                    self.history.record(f"{name}_best", best)
                bar.set_postfix(scores, refresh=False)
                bar.update()
                self.notify("on_epoch_end", **datasets)
        return self

    def _train_epoch(self, lesson: Lesson, average: "_MovingAverage") -> None:
        for done, batch in lesson.batches(self.device):
            self.history.new_batch()
            self.notify("on_batch_begin", batch=batch, training=True)
            step = self.train_step(batch, lesson=lesson)
            if not step["loss"].isfinite():
                raise FloatingPointError(
                    f"The loss became {step['loss'].item()} in epoch {len(self.history)}. "
                    f"Lower learning_rate, which is {self.lr}."
                )
            self.history.record_batch("train_loss", step["loss"].item())
            self.history.record_batch("train_batch_size", 1)
            self.notify("on_batch_end", batch=batch, training=True, **step)
            average.update(done)

    def train_step_single(self, batch: Any, *, lesson: Lesson) -> dict[str, Any]:
        self.module_.train()
        loss = lesson.loss(self, batch)
        loss.backward()
        return {"loss": loss.detach(), "y_pred": None}


class _MovingAverage:
    """An exponential average of weights, swapped into the module between epochs."""

    _UPDATES_IN_AN_EPOCH = 16

    def __init__(self, module: torch.nn.Module, horizon: float) -> None:
        self.horizon = horizon
        self.live = [p.detach() for p in module.parameters()] if horizon else []
        self.other = [p.clone() for p in self.live]
        self.epochs, self.updated = 0, 0.0

    @contextmanager
    def training(self) -> Iterator[None]:
        self._swap()
        yield
        self._swap()
        self.epochs += 1

    def update(self, done: float) -> None:
        """Move the average, given the share of the current epoch that is done."""
        now = self.epochs + done
        if self.live and (
            done == 1 or now - self.updated >= 1 / self._UPDATES_IN_AN_EPOCH
        ):
            # Early on the horizon is short, or the average would cling to the start.
            weight = min(1.0, (now - self.updated) / min(self.horizon, now / 4))
            for average, live in zip(self.other, self.live, strict=True):
                average.lerp_(live, weight)
            self.updated = now

    def _swap(self) -> None:
        for i, live in enumerate(self.live):
            held, self.other[i] = self.other[i], live.clone()
            live.copy_(held)
