"""Estimators around the baseline networks. None can use the time of the question."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from scipy import sparse

from poiest._data.sequences import Removal, Sequences
from poiest._primitives.parameters import (
    POSITIVE,
    Interval,
)
from poiest._primitives.time import HOUR
from poiest.nn import baselines
from poiest.recommenders._baselines._walks import (
    meta_path_neighbours,
    without_rare_pairs,
)
from poiest.recommenders._neural import (
    TRAINING_PARAMETERS,
    ModuleRecipe,
    NeuralRecommender,
)


def _documented(summary: str, own: str, paper: str, name: str) -> str:
    """Return the docstring of a baseline that `make_baseline` calls ``name``."""
    return f"""{summary}

    Parameters
    ----------
    dim : int
        The width of every embedding.{own}
    {TRAINING_PARAMETERS}

    See Also
    --------
    make_baseline : Builds its pipeline, with tuned settings.

    References
    ----------
    {paper}

    Examples
    --------
    >>> from poiest import make_baseline, make_checkins
    >>> pipe = make_baseline("{name}", dim=8, max_epochs=1)
    >>> len(pipe.fit(make_checkins(20, 50, 600)).predict_topk(users=[0], k=3))
    3
    """


class _Network(NeuralRecommender):
    def _needs_coordinates(self, X: Sequences) -> bool:
        return True

    def _sizes(self, **more: Any) -> dict[str, Any]:
        return {"dim": int(self.dim), "dropout": float(self.dropout), **more}


@dataclass(eq=False, repr=False, kw_only=True)
class FPMCRecommender(_Network):
    __doc__ = _documented(
        "FPMC, a factorised personalised Markov chain, and its local form FPMC-LR.",
        """
    region_km : float or None
        POIs further than this from the last one rank after all others, and drop out
        of training as targets and as negatives.""",
        """Rendle, Freudenthaler and Schmidt-Thieme (2010). Factorizing personalized
    Markov chains for next-basket recommendation. WWW.

    Cheng, Yang, Lyu and King (2013). Where you like to go next: successive
    point-of-interest recommendation. IJCAI.""",
        "fpmc",
    )

    _allowed = {
        **NeuralRecommender._allowed,
        "region_km": [*POSITIVE, None],
    }

    region_km: float | None = None

    def _needs_coordinates(self, X: Sequences) -> bool:
        return self.region_km is not None

    def module_for(self, X: Sequences) -> ModuleRecipe:
        xyz = torch.tensor(X.pois.xyz, dtype=torch.float32).nan_to_num()
        sizes = self._sizes(poi_xyz=xyz, n_users=len(X.users), region_km=self.region_km)
        return baselines.FPMCModule, sizes


@dataclass(eq=False, repr=False, kw_only=True)
class PRMERecommender(_Network):
    __doc__ = _documented(
        "PRME-G: distances in a user space and a sequence space, stretched by km.",
        """
    alpha : float
        The weight of the user's space against the last POI's.""",
        """Feng, Li, Zeng, Cong, Chee and Yuan (2015). Personalized ranking metric
    embedding for next new POI recommendation. IJCAI.""",
        "prme_g",
    )

    _allowed = {
        **NeuralRecommender._allowed,
        "alpha": [Interval(Real, 0, 1)],
    }

    alpha: float = 0.2

    def module_for(self, X: Sequences) -> ModuleRecipe:
        xyz = torch.tensor(X.pois.xyz, dtype=torch.float32)
        sizes = self._sizes(poi_xyz=xyz, n_users=len(X.users), alpha=float(self.alpha))
        return baselines.PRMEModule, sizes


@dataclass(eq=False, repr=False, kw_only=True)
class POI2VecRecommender(_Network):
    __doc__ = _documented(
        "POI2Vec: recent POIs choose a path down a geographic tree.",
        """
    levels : int
        How often the tree halves the map along each axis.""",
        """Feng, Cong, An and Chee (2017). POI2Vec: geographical latent representation
    for predicting future visitors. AAAI.""",
        "poi2vec",
    )

    _allowed = {
        **NeuralRecommender._allowed,
        "levels": [Interval(Integral, 1, 6)],
    }

    levels: int = 3

    def module_for(self, X: Sequences) -> ModuleRecipe:
        lat_lon = torch.tensor(np.column_stack([X.pois.lat, X.pois.lon]))
        sizes = self._sizes(
            poi_regions=baselines.regions_of(lat_lon, int(self.levels)),
            n_users=len(X.users),
            levels=int(self.levels),
        )
        return baselines.POI2VecModule, sizes


@dataclass(eq=False, repr=False, kw_only=True)
class STRNNRecommender(_Network):
    __doc__ = _documented(
        "ST-RNN: an RNN with interpolated time and distance transition matrices.",
        "",
        """Liu, Wu, Wang and Tan (2016). Predicting the next location: a recurrent
    model with spatial and temporal contexts. AAAI.""",
        "strnn",
    )

    def module_for(self, X: Sequences) -> ModuleRecipe:
        return baselines.STRNNModule, self._sizes(
            n_pois=X.n_known, n_users=len(X.users)
        )


@dataclass(eq=False, repr=False, kw_only=True)
class LSTPMRecommender(_Network):
    __doc__ = _documented(
        "LSTPM: long- and short-term preference, with the geo-dilated LSTM.",
        "",
        """Sun, Qian, Chen, Liang, Nguyen and Yin (2020). Where to go next: modeling
    long- and short-term user preferences for point-of-interest recommendation. AAAI.""",
        "lstpm",
    )

    def module_for(self, X: Sequences) -> ModuleRecipe:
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
    __doc__ = _documented(
        "ARNN: an LSTM with attention over each POI's neighbours in a graph.",
        """
    n_neighbours : int
        The POIs attended to from each kind of meta-path.""",
        """Guo, Sun, Zhang and Theng (2020). An attentional recurrent neural network
    for personalized next location recommendation. AAAI.""",
        "arnn",
    )

    _allowed = {
        **NeuralRecommender._allowed,
        "n_neighbours": [Interval(Integral, 1, 64)],
    }

    n_neighbours: int = 4

    def module_for(self, X: Sequences) -> ModuleRecipe:
        neighbours = torch.from_numpy(meta_path_neighbours(X, self.n_neighbours))
        return baselines.ARNNModule, self._sizes(
            poi_neighbours=neighbours, n_users=len(X.users)
        )

    def _arguments_after(self, removal: Removal, pois: np.ndarray) -> dict[str, Any]:
        arguments = super()._arguments_after(removal, pois)
        new_code = np.full(len(self.poi_ids_), -1)
        new_code[pois] = np.arange(len(pois))
        neighbours = new_code[arguments["poi_neighbours"].numpy()]
        neighbours = np.where(neighbours < 0, np.arange(len(pois))[:, None], neighbours)
        neighbours = without_rare_pairs(
            removal.after, neighbours, self.n_neighbours, removal.min_people
        )
        return arguments | {"poi_neighbours": torch.from_numpy(neighbours)}
