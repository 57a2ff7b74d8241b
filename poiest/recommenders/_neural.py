"""The base of the sequence models: one way to train, resume and score."""

from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from skorch.callbacks import Callback

from poiest._data.sequences import Change, Queries, Removal, Sequences
from poiest._engine.candidates import Candidates, popularity
from poiest._primitives.arrays import pad_runs, run_offsets
from poiest._primitives.limits import MAX_DIM, MAX_TRAINING_NEGATIVES
from poiest._primitives.parameters import (
    BOOLEAN,
    COUNT,
    NON_NEGATIVE,
    POSITIVE,
    RANDOM_STATE,
    VERBOSE,
    Interval,
)
from poiest._primitives.warn import warn
from poiest._training.net import Net, unnamed, with_early_stopping
from poiest._training.randomness import draw_seed, pick_device, seeded_torch
from poiest._training.rows import resume, with_rows
from poiest._training.sizes import check_size
from poiest._training.windows import ModuleScorer, WindowSet, scorer_of
from poiest.exceptions import InputWarning
from poiest.nn import LOSSES, NextPOIModule
from poiest.recommenders._base import BaseRecommender

ModuleRecipe = tuple[type[NextPOIModule], dict[str, Any]]

# Above this many POIs, a step updates only the rows of the POIs in its batch.
_DENSE_UPDATE_POIS = 20_000
# For a longer list, a shortlist costs more than it saves.
_LONGEST_LIST = 200

_TRAINING_PARAMETERS = """dropout : float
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
        skorch callbacks, which are used as they are, not copied. They can monitor
        ``train_loss``, ``valid_loss`` and ``valid_ndcg``.
    device : str
        "cpu", "cuda", "cuda:1" and so on; "auto" takes CUDA when present.
    verbose : int or bool
        Show a progress bar on stderr.
    random_state : int, RandomState or None
        Seeds the weights, the batches, the negatives and dropout."""


def documented(
    summary: str, own: str, papers: str, name: str = "", preset: str = "make_baseline"
) -> str:
    """Return the docstring of a network that ``preset(name)`` builds."""
    name = name and f'"{name}", '
    return f"""{summary}

    Parameters
    ----------
    dim : int
        The width of the embeddings.{own}
    {_TRAINING_PARAMETERS}

    Attributes
    ----------
    net_ : skorch.NeuralNet
        The trained net, with its ``module_`` and ``history``.
    poi_ids_, user_ids_ : pandas.Index
        The ids that the network was trained on.
    n_pois_ : int
        The number of POIs at fit.

    See Also
    --------
    {preset} : Builds its pipeline, with the settings that validate best.

    References
    ----------
    {papers}

    Examples
    --------
    >>> from poiest import {preset}, make_checkins
    >>> pipe = {preset}({name}dim=8, max_epochs=1)
    >>> len(pipe.fit(make_checkins(20, 50, 600)).predict_topk(users=[0], k=3))
    3
    """


@dataclass(eq=False, repr=False)
class NeuralRecommender(BaseRecommender):
    __doc__ = f"""The base of the torch sequence models; a subclass writes `module_for`.

    A subclass with parameters of its own is a dataclass too, as in
    ``@dataclass(eq=False, repr=False, kw_only=True)``. That gives it a constructor that
    only stores, with these parameters and its own in one flat signature.

    Parameters
    ----------
    dim : int
        The width of the embeddings.
    {_TRAINING_PARAMETERS}

    Attributes
    ----------
    net_ : skorch.NeuralNet
        The trained net, with its ``module_`` and ``history``.

    See Also
    --------
    poiest.nn.SequenceModule : The base for the network.

    Examples
    --------
    >>> import torch
    >>> from poiest import CheckinSequencer, NeuralRecommender, Pipeline, make_checkins
    >>> from poiest.nn import SequenceModule, new_table
    >>> class GRUModule(SequenceModule):
    ...     def __init__(self, n_pois, dim):
    ...         super().__init__(dim, dropout=0.2)
    ...         self.poi_table = new_table(n_pois, dim)
    ...         self.gru = torch.nn.GRU(dim, dim, batch_first=True)
    ...     def states(self, inputs, windows):
    ...         return self.gru(self.dropout(inputs))[0]
    >>> class GRURecommender(NeuralRecommender):
    ...     def module_for(self, X):
    ...         return GRUModule, {{"n_pois": X.n_known, "dim": self.dim}}
    >>> model = GRURecommender(dim=8, max_epochs=1)
    >>> pipe = Pipeline([("sequence", CheckinSequencer()), ("model", model)])
    >>> len(pipe.fit(make_checkins(20, 50, 600)).predict_topk(users=[0], k=3))
    3
    """

    reads_time = False

    _allowed = {
        "dim": [Interval(Integral, 1, MAX_DIM)],
        "dropout": [Interval(Real, 0, 1, closed="left")],
        "loss": [set(LOSSES)],
        "n_negatives": [Interval(Integral, 1, MAX_TRAINING_NEGATIVES), None],
        "train_on": [{"all", "last"}],
        "learning_rate": POSITIVE,
        "l2": NON_NEGATIVE,
        "batch_size": COUNT,
        "max_epochs": COUNT,
        "patience": [*COUNT, None],
        "averaging": NON_NEGATIVE,
        "warm_start": BOOLEAN,
        "callbacks": [list, None],
        "device": [str, torch.device],
        "verbose": VERBOSE,
        "random_state": RANDOM_STATE,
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

    def module_for(self, X: Sequences) -> ModuleRecipe:
        """Return the network's class and its arguments."""
        raise NotImplementedError

    def _needs_coordinates(self, X: Sequences) -> bool:
        return False

    def _reads_coordinates(self, X: Sequences) -> bool:
        """Tell whether the fitted network needs coordinates to answer."""
        return self._needs_coordinates(X)

    def _depth(self) -> int:
        """Return the number of layers, for the limits on size."""
        return 1

    def _fit(self, X: Sequences) -> None:
        if self._needs_coordinates(X):
            X.require_coordinates(self)
        seed, device = draw_seed(self.random_state), pick_device(self.device)
        resuming = self.warm_start and hasattr(self, "net_")
        # Held-out users must stay the same on resuming, but batches must not repeat.
        data = WindowSet(
            X,
            np.random.default_rng(seed),
            batch_size=self.batch_size,
            whole_history=self.train_on == "all",
            validate=self.patience is not None,
        )
        if resuming:
            seed += len(self.net_.history)
            data.rng = np.random.default_rng(seed)
        with seeded_torch(seed, device):
            net = self._new_net(X, device, data.n_validation > 0)
            if resuming:
                ids = {
                    "poi": (X.pois.ids, self.poi_ids_),
                    "user": (X.users, self.user_ids_),
                }
                resume(net, self.net_, ids)
            if len(data):
                net.partial_fit(data)
            else:
                problem = "No user has two check-ins, so there is no sequence to learn."
                outcome = "The model recommends the most popular POIs."
                warn(InputWarning(f"{problem} {outcome}"))
        self.net_: Net = net
        self.poi_ids_: pd.Index = X.pois.ids
        self.user_ids_: pd.Index = X.users
        self._scorer()

    def _new_net(self, X: Sequences, device: str, validate: bool) -> Net:
        n_negatives = self.n_negatives or (1 if self.loss == "bce" else 256)
        check_size(X, self.dim, self._depth(), self.batch_size, self.loss, n_negatives)
        callbacks = list(self.callbacks or [])
        if validate and self.patience is not None:
            callbacks = with_early_stopping(callbacks, "valid_ndcg", self.patience)
        net = Net.build(
            *self.module_for(X),
            LOSSES[self.loss],
            criterion__counts=torch.tensor(X.pois.count),
            criterion__n_negatives=n_negatives,
            lr=self.learning_rate,
            l2=self.l2,
            averaging=self.averaging,
            max_epochs=self.max_epochs,
            batch_size=self.batch_size,
            callbacks=callbacks,
            device=device,
            verbose=self.verbose,
        )
        # Most of what a callback does with gradients fails on sparse ones.
        reads_gradients = any(
            type(callback).on_grad_computed is not Callback.on_grad_computed
            for callback in unnamed(net.callbacks_)
        )
        large = X.n_known > _DENSE_UPDATE_POIS
        net.module_.sparse = large and self.loss != "softmax" and not reads_gradients
        return net

    def refresh(self, X: Sequences) -> None:
        """Leave the weights alone: new visits count as history, new POIs as unknown."""
        if X.n_known > len(self.poi_ids_):
            warning = InputWarning(
                f"{type(self).__name__} cannot recommend the "
                f"{X.n_known - len(self.poi_ids_):,} POI(s) added since fit to "
                "people who have not been there.",
                "Fit on all check-ins with warm_start=True to learn them.",
            )
            warn(warning)

    def _update(self, change: Change) -> None:
        if self._reads_coordinates(after := change.after):
            after.require_coordinates(self, after.poi)
        self.refresh(after)

    def _remove(self, removal: Removal) -> None:
        pois = removal.pois[removal.pois < len(self.poi_ids_)]
        users = removal.users[removal.users < len(self.user_ids_)]
        # What was learned of a venue with too few visitors describes those few.
        blank = removal.after.pois.count[: len(pois)] == 0
        blank &= removal.min_people > 1
        arguments = self._arguments_after(removal, pois)
        if "n_users" in arguments:
            arguments["n_users"] = max(len(users), 1)
        self.net_ = with_rows(self.net_, arguments, pois, users, blank)
        self.poi_ids_, self.user_ids_ = self.poi_ids_[pois], self.user_ids_[users]
        self.n_pois_ = len(pois)

    def _arguments_after(self, removal: Removal, pois: np.ndarray) -> dict[str, Any]:
        """Return the module's arguments for the POIs that stay."""
        kept = self.net_.arguments
        for name, value in kept.items():
            if name.startswith("poi_") and value is not None:
                kept[name] = value[pois]
        return kept | {"n_pois": len(pois)} if "n_pois" in kept else kept

    def score_pois(self, X: Sequences, queries: Queries) -> np.ndarray:
        """Score the fitted POIs from the last ``max_len`` check-ins of each history."""
        if not self.net_.history:
            return popularity(X, len(queries))
        return self._scorer()(self._placed(X, queries), queries)

    def score_candidates(self, X: Sequences, queries: Queries) -> Candidates:
        """Shortlist each query's own places and best public POIs, for a short plain list."""
        candidates, k = super().score_candidates(X, queries), queries.k or np.inf
        # A user's subclass may score POIs otherwise than its network does.
        is_ours = self.score_pois.__module__.startswith("poiest.")
        if (
            k > _LONGEST_LIST
            or queries.conditions
            or not (is_ours and self.net_.history)
        ):
            return candidates
        query, poi = X.visited(queries)
        own = pad_runs(run_offsets(query, len(queries)), poi, 0)
        X, n = self._placed(X, queries), 2 * int(k) + 8  # some may be left out
        return replace(candidates, **self._scorer().shortlists(X, queries, own, n))

    def _placed(self, X: Sequences, queries: Queries) -> Sequences:
        """Give unfitted POIs stand-in coordinates, and refuse windows that lack any."""
        if len(X.pois) > len(self.poi_ids_) and self._reads_coordinates(X):
            X = replace(X, pois=X.pois.with_stand_in_coordinates())
            X.require_coordinates(self, X.poi[queries.latest(X.max_len).history()[1]])
        return X

    def _scorer(self) -> ModuleScorer:
        return scorer_of(self.net_.module_, len(self.poi_ids_))
