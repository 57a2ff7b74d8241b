"""Estimators around the baseline networks. None can use the time of the question."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.utils._param_validation import Interval

from poiest._data.sequences import Sequences
from poiest._primitives.time import HOUR
from poiest.nn import baselines
from poiest.recommenders._baselines._walks import meta_path_neighbours
from poiest.recommenders._neural import Blueprint, NeuralRecommender


class _Network(NeuralRecommender):
    def _sizes(self, **more: Any) -> dict[str, Any]:
        return {"dim": int(self.dim), "dropout": float(self.dropout), **more}


@dataclass(eq=False, repr=False, kw_only=True)
class FPMCRecommender(_Network):
    """A factorised personalised Markov chain.

    With ``region_km`` it is FPMC-LR: POIs further than that from the last one rank
    after all others, and drop out of training as targets and as negatives.
    """

    _parameter_constraints = {
        **NeuralRecommender._parameter_constraints,
        "region_km": [Interval(Real, 0, None, closed="neither"), None],
    }

    region_km: float | None = None

    def _module(self, X: Sequences) -> Blueprint:
        xyz = torch.tensor(X.pois.xyz, dtype=torch.float32)
        sizes = self._sizes(xyz=xyz, n_users=len(X.users), region_km=self.region_km)
        return baselines.FPMCModule, sizes


@dataclass(eq=False, repr=False, kw_only=True)
class PRMERecommender(_Network):
    """PRME-G. ``alpha`` is the weight of the user's space against the last POI's."""

    _parameter_constraints = {
        **NeuralRecommender._parameter_constraints,
        "alpha": [Interval(Real, 0, 1, closed="both")],
    }

    alpha: float = 0.2

    def _module(self, X: Sequences) -> Blueprint:
        xyz = torch.tensor(X.pois.xyz, dtype=torch.float32)
        sizes = self._sizes(xyz=xyz, n_users=len(X.users), alpha=float(self.alpha))
        return baselines.PRMEModule, sizes


@dataclass(eq=False, repr=False, kw_only=True)
class POI2VecRecommender(_Network):
    """POI2Vec, on a tree that halves the map ``levels`` times along each axis."""

    _parameter_constraints = {
        **NeuralRecommender._parameter_constraints,
        "levels": [Interval(Integral, 1, 6, closed="both")],
    }

    levels: int = 3

    def _module(self, X: Sequences) -> Blueprint:
        lat_lon = torch.tensor(np.column_stack([X.pois.lat, X.pois.lon]))
        sizes = self._sizes(
            lat_lon=lat_lon, n_users=len(X.users), levels=int(self.levels)
        )
        return baselines.POI2VecModule, sizes


@dataclass(eq=False, repr=False, kw_only=True)
class STRNNRecommender(_Network):
    """ST-RNN: an RNN with interpolated time and distance transition matrices."""

    def _module(self, X: Sequences) -> Blueprint:
        return baselines.STRNNModule, self._sizes(
            n_pois=X.n_known, n_users=len(X.users)
        )


@dataclass(eq=False, repr=False, kw_only=True)
class LSTPMRecommender(_Network):
    """LSTPM: long- and short-term preference, with the geo-dilated LSTM."""

    def _module(self, X: Sequences) -> Blueprint:
        # Two time slots are alike by the Jaccard index of the POIs visited in them.
        slot = baselines.time_slot(torch.tensor(X.clock // HOUR)).numpy()
        visited = sparse.csr_array(
            (np.ones(len(slot)), (slot, X.poi)), (48, X.n_known)
        ).sign()
        both = (visited @ visited.T).toarray()
        either = both.diagonal()[:, None] + both.diagonal() - both
        similarity = torch.tensor(both / np.maximum(either, 1), dtype=torch.float32)
        return baselines.LSTPMModule, self._sizes(
            n_pois=X.n_known, slot_similarity=similarity
        )


@dataclass(eq=False, repr=False, kw_only=True)
class ARNNRecommender(_Network):
    """ARNN, attending to ``n_neighbours`` POIs from each kind of meta-path."""

    _parameter_constraints = {
        **NeuralRecommender._parameter_constraints,
        "n_neighbours": [Interval(Integral, 1, 64, closed="both")],
    }

    n_neighbours: int = 4

    def _module(self, X: Sequences) -> Blueprint:
        neighbours = torch.from_numpy(meta_path_neighbours(X, self.n_neighbours))
        return baselines.ARNNModule, self._sizes(
            neighbours=neighbours, n_users=len(X.users)
        )
