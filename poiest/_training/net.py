"""The skorch net that every learned model trains with."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol, Self

import torch
from skorch import NeuralNet
from skorch.callbacks import Callback, EarlyStopping, EpochTimer, PassthroughScoring
from torch import Tensor
from tqdm.auto import tqdm

from poiest._training.randomness import NoRandomDraws
from poiest.nn import RowwiseAdam

_UPDATES_IN_AN_EPOCH = 16

_MODULE = "module__"
_OURS = ("epoch_timer", "train_loss", "poiest_early_stopping")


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


class TrainingSet(Protocol):
    """The data of one fit."""

    n_validation: int

    def batches(self, device: Any) -> Iterator[tuple[float, Any]]:
        """Yield one epoch: the share of it done after a batch, and that batch."""

    def loss(self, net: "Net", batch: Any) -> Tensor:
        """Return a batch's loss."""

    def validate(self, net: "Net") -> dict[str, float]:
        """Return ``valid_loss`` and any other scores, such as ``valid_ndcg``."""


def with_early_stopping(
    callbacks: list[Any] | None, monitor: str, patience: int
) -> list[Any]:
    """Return the caller's callbacks, then one that stops training.

    It restores the best weights, unless one of theirs has that job.
    """
    stopping = EarlyStopping(
        monitor,
        patience,
        threshold=0,
        lower_is_better=monitor.endswith("loss"),
        sink=logging.getLogger("poiest").info,
        load_best=not any(getattr(c, "load_best", False) for c in unnamed(callbacks)),
    )
    return [*(callbacks or []), (_OURS[-1], stopping)]


def unnamed(callbacks: Iterable[Any] | None) -> list[Any]:
    """Return callbacks without the names that skorch lets them have."""
    return [
        item[1] if isinstance(item, tuple | list) else item for item in callbacks or []
    ]


class Net(NeuralNet):
    """A skorch net that learns from a `TrainingSet`.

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

    @classmethod
    def build(
        cls, module: type, arguments: Mapping[str, Any], criterion: type, **options: Any
    ) -> Self:
        """Return an initialized net around ``module(**arguments)``."""
        given = {_MODULE + name: value for name, value in arguments.items()}
        return cls(module, criterion, **given, **options).initialize()

    @classmethod
    def restore(
        cls,
        module: type,
        arguments: Mapping[str, Any],
        weights: Mapping[str, Tensor],
        history: Iterable[Any],
        device: Any = "cpu",
    ) -> Self:
        """Rebuild a trained net. Further training brings its own loss and optimizer."""
        with NoRandomDraws():
            net = cls.build(
                module,
                arguments,
                torch.nn.Identity,
                optimizer=None,
                device=device,
                verbose=0,
            )
        net.module_.load_state_dict(weights)
        net.module_.eval()
        net.history.extend(history)
        return net

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments of the module."""
        items = vars(self).items()
        return {k.removeprefix(_MODULE): v for k, v in items if k.startswith(_MODULE)}

    def initialize_optimizer(self, triggered_directly: Any = None) -> Self:
        if self.optimizer is None:  # making one imports torch's compiler, for seconds
            return self
        return super().initialize_optimizer()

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
        groups: list[dict[str, Any]] = [
            {"params": tables, "weight_decay": 2 * self.l2},
            {"params": others},
        ]
        # A scheduler that resumes a history asks for the rate that it started from.
        return [[group | {"initial_lr": self.lr} for group in groups]], options

    def partial_fit(self, X: TrainingSet, y: None = None, **_: Any) -> "Net":
        """Train; unlike in skorch, Ctrl-C is not swallowed."""
        self.notify("on_train_begin", X=X, y=y)
        try:
            self.fit_loop(X)
        except KeyboardInterrupt:
            if not self._has_stopped_early():
                raise
        self.notify("on_train_end", X=X, y=y)
        self.module_.eval()
        self.optimizer_.zero_grad()
        self.optimizer_.state.clear()
        for name, callback in self.callbacks_:
            if name == _OURS[-1]:
                callback.best_model_weights_ = None
        return self

    def _has_stopped_early(self) -> bool:
        """Tell whether an EarlyStopping has raised KeyboardInterrupt to end training."""
        return any(
            isinstance(callback, EarlyStopping)
            and callback.misses_ >= callback.patience
            for _, callback in self.callbacks_
        )

    def fit_loop(self, X: TrainingSet, y: None = None, **_: Any) -> "Net":
        datasets = {"dataset_train": X, "dataset_valid": None}
        theirs = any(name not in _OURS for name, _ in self.callbacks_)
        average = MovingAverage(self.module_, self.averaging, watch=theirs)
        with tqdm(total=self.max_epochs, unit="epoch", disable=not self.verbose) as bar:
            for _epoch in range(self.max_epochs):
                self.notify("on_epoch_begin", **datasets)
                with average.training():
                    self._train_epoch(X, average)
                self.module_.eval()
                scores = X.validate(self) if X.n_validation else {}
                self._record(scores)
                bar.set_postfix(scores, refresh=False)
                bar.update()
                self.notify("on_epoch_end", **datasets)
        return self

    def _record(self, scores: dict[str, float]) -> None:
        for name, value in scores.items():
            sign = -1 if name.endswith("loss") else 1
            past = (row[name] for row in self.history if name in row)
            best = all(sign * value > sign * other for other in past)
            self.history.record(name, value)
            self.history.record(f"{name}_best", best)

    def _train_epoch(self, data: TrainingSet, average: MovingAverage) -> None:
        self.module_.train()
        for done, batch in data.batches(self.device):
            self.history.new_batch()
            self.notify("on_batch_begin", batch=batch, training=True)
            step = self.train_step(batch, data=data)
            if not math.isfinite(loss := step["loss"].item()):
                raise FloatingPointError(
                    f"The loss became {loss} in epoch {len(self.history)}. "
                    f"Lower learning_rate, which is {self.lr}."
                )
            self.history.record_batch("train_loss", loss)
            self.history.record_batch("train_batch_size", 1)
            self.notify("on_batch_end", batch=batch, training=True, **step)
            average.update(done)
        self.history.record("train_batch_count", len(self.history[-1]["batches"]))

    def train_step_single(self, batch: Any, *, data: TrainingSet) -> dict[str, Any]:
        if not self.module_.training:  # as after a callback that scored it
            self.module_.train()
        loss = data.loss(self, batch)
        loss.backward()
        return {"loss": loss.detach(), "y_pred": None}
