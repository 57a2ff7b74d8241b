"""The base of the sequence models: one way to train, resume and score."""

import warnings
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone
from sklearn.utils._param_validation import Interval, StrOptions

from poiest._data.sequences import Queries, Sequences
from poiest._inference.ranking import popularity
from poiest._primitives.ids import align_ids
from poiest._primitives.limits import MAX_DIM, MAX_PARAMETERS, MAX_TRAINING_NEGATIVES
from poiest._training.net import (
    Net,
    draw_seed,
    early_stopping,
    pick_device,
    seeded_torch,
)
from poiest._training.scoring import ModuleScorer, embed_all
from poiest._training.windows import SequenceLesson
from poiest.nn import LOSSES, NextPOIModule
from poiest.recommenders._base import BaseRecommender

Blueprint = tuple[type[NextPOIModule], dict[str, Any]]

# Above this many POIs, a step updates only the rows of the POIs in its batch.
_DENSE_UPDATE_POIS = 20_000

TRAINING_PARAMETERS = """dropout : float
        The share of activations dropped in training.
    loss : {"sampled_softmax", "softmax", "bce"}
        The training objective; "bce" is the papers'.
    n_negatives : int or None
        Sampled POIs: for a batch with "sampled_softmax" (None means 256), and for a
        target with "bce" (None means 1).
    train_on : {"all", "last"}
        Train on windows of each whole history, or on its last ``max_len`` check-ins.
    learning_rate : float
        Adam's step size.
    l2 : float
        The factor of the embedding tables' squared norm in the loss.
    batch_size : int
        Windows in a step; fewer where they are very long.
    max_epochs : int
        Passes over the data, at most.
    patience : int or None
        Hold out users' last check-ins, stop after this many epochs without a better
        NDCG@10 on them, and restore the best weights. None trains on everything for
        ``max_epochs``.
    averaging : float
        Validate and keep a moving average of the weights over about this many
        epochs. 0 keeps the plain weights.
    warm_start : bool
        Let `fit` go on from the fitted weights. New users and POIs are added.
    callbacks : list or None
        skorch callbacks. They can monitor ``train_loss``, ``valid_loss`` and
        ``valid_ndcg``.
    device : str
        "cpu", "cuda", "cuda:1" and so on; "auto" takes CUDA when present.
    verbose : int or bool
        Show a progress bar on stderr.
    random_state : int, RandomState or None
        Seeds the weights, the batches, the negatives and dropout."""


@dataclass(eq=False, repr=False)
class NeuralRecommender(BaseRecommender):
    """A recommender around a `NextPOIModule`; a subclass writes ``_module``.

    Subclasses are dataclasses too, so each gets a constructor that only stores, with
    these parameters and its own in one flat signature.
    """

    _parameter_constraints = {
        "dim": [Interval(Integral, 1, MAX_DIM, closed="both")],
        "dropout": [Interval(Real, 0, 1, closed="left")],
        "loss": [StrOptions(set(LOSSES))],
        "n_negatives": [
            Interval(Integral, 1, MAX_TRAINING_NEGATIVES, closed="both"),
            None,
        ],
        "train_on": [StrOptions({"all", "last"})],
        "learning_rate": [Interval(Real, 0, None, closed="neither")],
        "l2": [Interval(Real, 0, None, closed="left")],
        "batch_size": [Interval(Integral, 1, None, closed="left")],
        "max_epochs": [Interval(Integral, 1, None, closed="left")],
        "patience": [Interval(Integral, 1, None, closed="left"), None],
        "averaging": [Interval(Real, 0, None, closed="left")],
        "warm_start": ["boolean"],
        "callbacks": [list, None],
        "device": [str, torch.device],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }

    dim: int = 50
    _: KW_ONLY
    dropout: float = 0.2
    loss: str = "sampled_softmax"
    n_negatives: int | None = None
    train_on: str = "all"
    learning_rate: float = 0.01
    l2: float = 3e-5
    batch_size: int = 32
    max_epochs: int = 30
    patience: int | None = 3
    averaging: float = 2.0
    warm_start: bool = False
    callbacks: list | None = None
    device: Any = "auto"
    verbose: int = 0
    random_state: Any = None

    def _module(self, X: Sequences) -> Blueprint:
        """Return the network's class and its arguments."""
        raise NotImplementedError

    def _fit(self, X: Sequences) -> None:
        seed, device = draw_seed(self.random_state), pick_device(self.device)
        resume = self.warm_start and hasattr(self, "net_")
        # Held-out users must stay the same on resuming, but batches must not repeat.
        lesson = SequenceLesson(
            X,
            np.random.default_rng(seed),
            batch_size=self.batch_size,
            whole_history=self.train_on == "all",
            validate=self.patience is not None,
        )
        if resume:
            seed += len(self.net_.history)
            lesson.rng = np.random.default_rng(seed)
        with seeded_torch(seed, device):
            net = self._new_net(X, device, lesson.n_validation > 0)
            if resume:
                self._resume(net, X)
            if len(lesson):
                net.partial_fit(lesson)
            else:
                warnings.warn(
                    "No user has two check-ins, so there is no sequence to learn from. "
                    "The model recommends the most popular POIs.",
                    stacklevel=2,
                )
        self.net_: Net = net
        self.poi_ids_: pd.Index = X.pois.ids
        self.user_ids_: pd.Index = X.users
        self._scorer()

    def _new_net(self, X: Sequences, device: str, validate: bool) -> Net:
        module, arguments = self._module(X)
        rows = X.n_known + (sum(X.intervals.table_sizes) * 2 if X.intervals else 0)
        if rows * self.dim > MAX_PARAMETERS:
            raise ValueError(
                f"Tables of {rows:,} rows and dim={self.dim} exceed the limit of "
                f"{MAX_PARAMETERS:,} weights. Lower dim or the table sizes."
            )
        callbacks = [clone(c, safe=False) for c in self.callbacks or []]
        if validate and self.patience is not None:
            callbacks.append(early_stopping("valid_ndcg", self.patience))
        net = Net(
            module,
            LOSSES[self.loss],
            criterion__counts=torch.tensor(X.pois.count),
            criterion__n_negatives=self.n_negatives
            or (1 if self.loss == "bce" else 256),
            lr=self.learning_rate,
            l2=self.l2,
            averaging=self.averaging,
            max_epochs=self.max_epochs,
            callbacks=callbacks,
            device=device,
            verbose=self.verbose,
            **{f"module__{name}": value for name, value in arguments.items()},
        ).initialize()
        net.module_.sparse = X.n_known > _DENSE_UPDATE_POIS and self.loss != "softmax"
        return net

    def _resume(self, net: Net, X: Sequences) -> None:
        """Copy the fitted weights into a new net; rows follow their ids."""
        old, new = self.net_.module_.state_dict(), net.module_.state_dict()
        ids = {"poi": (X.pois.ids, self.poi_ids_), "user": (X.users, self.user_ids_)}
        for name in sorted(old.keys() | new.keys()):
            kind = name.partition("_")[0]
            skip = int(kind in ids)
            if name not in old.keys() & new.keys() or (
                old[name].shape[skip:] != new[name].shape[skip:]
            ):
                raise ValueError(
                    f"warm_start=True cannot go on: the size of {name!r} changed. "
                    "Restore the fitted sizes, or set warm_start=False."
                )
            if kind in ids:
                now, before = ids[kind]
                source = before.get_indexer(
                    align_ids(now, before, f"The {kind} column")
                )
                kept = np.flatnonzero(source >= 0)
                new[name][kept] = old[name][source[kept]].to(net.device)
            else:
                new[name].copy_(old[name])
        net.history.extend(dict(row) for row in self.net_.history)

    def refresh(self, X: Sequences) -> None:
        """Leave the weights alone: new visits count as history, new POIs as unknown."""
        if X.n_known > self.n_pois_:
            warnings.warn(
                f"{type(self).__name__} cannot recommend the {X.n_known - self.n_pois_:,} "
                "POI(s) added since fit. Fit on all check-ins with warm_start=True to "
                "learn them.",
                stacklevel=2,
            )

    def forget_users(self) -> None:
        """Turn every user into the average one."""
        self.user_ids_ = self.user_ids_[:0]
        for name, table in self.net_.module_.state_dict().items():
            if name.startswith("user_"):
                table.copy_(table.mean(0))

    def score_pois(self, X: Sequences, queries: Queries) -> np.ndarray:
        """Score the fitted POIs from the last ``max_len`` check-ins of each history."""
        return (
            self._scorer()(X, queries) if self.net_.history else popularity(X, queries)
        )

    def _scorer(self) -> ModuleScorer:
        module = self.net_.module_
        if module not in _VECTORS:
            _VECTORS[module] = embed_all(module.eval(), len(self.poi_ids_))
        return ModuleScorer(module, _VECTORS[module])


# Derived from the weights, so kept out of pickles and model files.
_VECTORS: WeakKeyDictionary[NextPOIModule, torch.Tensor] = WeakKeyDictionary()
