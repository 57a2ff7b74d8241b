"""The systems that the two papers compare with."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.preprocessing import normalize

from poiest._data.sequences import Queries, Removal, Sequences
from poiest._engine.candidates import Candidates, popularity
from poiest._primitives.arrays import offsets_of, pair_key, rank_in_run, split_key
from poiest._primitives.parameters import (
    COUNT,
    NON_NEGATIVE,
    POSITIVE,
    RANDOM_STATE,
    Interval,
)
from poiest._primitives.selection import best_in_group
from poiest._primitives.time import HOUR
from poiest.exceptions import cannot_hand_on
from poiest.nn import baselines, pairwise_km
from poiest.recommenders._base import BaseRecommender
from poiest.recommenders._neural import ModuleRecipe, NeuralRecommender, documented
from poiest.recommenders._self_attention import SANSTRecommender

_WALKS, _STEPS = 16, 2
_NEAREST = 10

Step = Callable[[np.ndarray], np.ndarray]

_LEAST_BANDWIDTH_KM = 0.1


class UCFRecommender(BaseRecommender):
    """Score a POI by the visits of the ``n_neighbours`` users most like the history.

    Likeness is the cosine of log visit counts. A fitted user is usually their own
    nearest neighbour, which is how this model finds revisits. It cannot use the time
    of the question.

    Parameters
    ----------
    n_neighbours : int, default=10
        How many users vote.
    random_state : int, RandomState or None, default=None
        Unused, since the model is deterministic. Every model takes it.

    See Also
    --------
    make_baseline : Builds its pipeline.

    References
    ----------
    Resnick, Iacovou, Suchak, Bergstrom and Riedl (1994). GroupLens: an open
    architecture for collaborative filtering of netnews. CSCW.

    Examples
    --------
    >>> from poiest import make_baseline, make_checkins
    >>> pipe = make_baseline("ucf").fit(make_checkins(20, 50, 600))
    >>> len(pipe.predict_topk(users=[0], k=3))
    3
    """

    reads_time = False

    _allowed = {"n_neighbours": COUNT, "random_state": RANDOM_STATE}

    def __init__(self, n_neighbours: int = 10, *, random_state: Any = None) -> None:
        self.n_neighbours = n_neighbours
        self.random_state = random_state

    def _fit(self, X: Sequences) -> None:
        self.profiles_ = _profiles(X, X.queries_after(), X.n_known)
        self.visitors_ = self.profiles_.T.tocsr()

    def _remove(self, removal: Removal) -> None:
        if removal.min_people > 1:
            raise cannot_hand_on(self, "It is made of its users' visits.")
        self.fit(removal.after)

    def score_pois(self, X: Sequences, queries: Queries) -> np.ndarray:
        """Return likeness-weighted visits; popularity breaks ties."""
        alike = _profiles(X, queries, self.n_pois_) @ self.visitors_
        alike = alike.sorted_indices().tocoo()
        kept = best_in_group(alike.row, alike.data, self.n_neighbours)
        nearest = sparse.csr_array(
            (alike.data[kept], (alike.row[kept], alike.col[kept])), alike.shape
        )
        tie_break = 1e-6 * popularity(X, len(queries))[:, : self.n_pois_]
        return (nearest @ self.profiles_).toarray() + tie_break


def _profiles(X: Sequences, queries: Queries, n_pois: int) -> sparse.csr_array:
    row, index = queries.history()
    known = X.poi[index] < n_pois
    visits = (np.ones(known.sum()), (row[known], X.poi[index[known]]))
    return normalize(sparse.csr_array(visits, (len(queries), n_pois)).log1p())


def meta_path_neighbours(X: Sequences, n: int) -> np.ndarray:
    """Return, for each POI, the n most visited by walks along each meta-path.

    The paths are POI-nearby POI, POI-visitor-POI and, given categories,
    POI-category-POI. A POI stands in for neighbours that its walks did not find.
    """
    rng = np.random.default_rng(0)
    every = np.arange(X.n_known)

    def edges(source: np.ndarray, target: np.ndarray) -> Step:
        ends = target[np.argsort(source, kind="stable")]
        offsets = offsets_of(np.bincount(source))
        return lambda at: ends[rng.integers(offsets[at], offsets[at + 1])]

    def through(poi: np.ndarray, middle: np.ndarray) -> Step:
        # A POI that links to nothing gets a node of its own, which leads back to it.
        alone = np.setdiff1d(every, poi)
        poi = np.append(poi, alone)
        middle = np.append(middle, middle.max(initial=-1) + 1 + np.arange(len(alone)))
        there, back = edges(poi, middle), edges(middle, poi)
        return lambda at: back(there(at))

    k = min(_NEAREST, X.n_known)
    _, nearest = KDTree(X.pois.xyz).query(X.pois.xyz, k)
    paths = [edges(np.repeat(every, k), nearest.ravel()), through(X.poi, X.owner)]
    if len(X.pois.categories):
        paths.append(through(every, X.pois.category + 1))
    blocks = np.array_split(every, len(every) // 50_000 + 1)
    return np.block(
        [[_most_visited(block, step, n) for step in paths] for block in blocks]
    )


def without_rare_pairs(
    X: Sequences, neighbours: np.ndarray, n: int, min_people: int
) -> np.ndarray:
    """Let a POI stand in for each neighbour by visitor that too few people share."""
    places, shape = X.places, (len(X.pois), len(X.users))
    visitors = sparse.csr_array(
        (np.ones(len(places)), (places.code, places.run)), shape
    )
    own, neighbours = np.arange(len(neighbours)), neighbours.copy()
    for column in neighbours[:, n : 2 * n].T:
        shared = (visitors[own] * visitors[column]).sum(axis=1)
        column[shared < min_people] = own[shared < min_people]
    return neighbours


def _most_visited(starts: np.ndarray, step: Step, n: int) -> np.ndarray:
    walker = np.repeat(np.arange(len(starts)), _WALKS)
    at, keys = starts[walker], []
    for _ in range(_STEPS):
        at = step(at)
        keys.append(pair_key(walker, at)[at != starts[walker]])
    found, visits = np.unique(np.concatenate(keys), return_counts=True)
    row, poi = split_key(found)
    best = best_in_group(row, visits, n)
    neighbours = np.repeat(starts[:, None], n, axis=1)
    neighbours[row[best], rank_in_run(row[best])] = poi[best]
    return neighbours


class _Network(NeuralRecommender):
    def _needs_coordinates(self, X: Sequences) -> bool:
        return True

    def _sizes(self, **more: Any) -> dict[str, Any]:
        return {"dim": int(self.dim), "dropout": float(self.dropout), **more}


@dataclass(eq=False, repr=False, kw_only=True)
class FPMCRecommender(_Network):
    __doc__ = documented(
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

    _allowed = NeuralRecommender._allowed | {"region_km": [*POSITIVE, None]}

    region_km: float | None = None

    def _needs_coordinates(self, X: Sequences) -> bool:
        return self.region_km is not None

    def module_for(self, X: Sequences) -> ModuleRecipe:
        xyz = torch.tensor(X.pois.xyz, dtype=torch.float32).nan_to_num()
        sizes = self._sizes(poi_xyz=xyz, n_users=len(X.users), region_km=self.region_km)
        return baselines.FPMCModule, sizes


@dataclass(eq=False, repr=False, kw_only=True)
class PRMERecommender(_Network):
    __doc__ = documented(
        "PRME-G: distances in a user space and a sequence space, stretched by km.",
        """
    alpha : float
        The weight of the user's space against the last POI's.""",
        """Feng, Li, Zeng, Cong, Chee and Yuan (2015). Personalized ranking metric
    embedding for next new POI recommendation. IJCAI.""",
        "prme_g",
    )

    _allowed = NeuralRecommender._allowed | {"alpha": [Interval(Real, 0, 1)]}

    alpha: float = 0.2

    def module_for(self, X: Sequences) -> ModuleRecipe:
        xyz = torch.tensor(X.pois.xyz, dtype=torch.float32)
        sizes = self._sizes(poi_xyz=xyz, n_users=len(X.users), alpha=float(self.alpha))
        return baselines.PRMEModule, sizes


@dataclass(eq=False, repr=False, kw_only=True)
class POI2VecRecommender(_Network):
    __doc__ = documented(
        "POI2Vec: recent POIs choose a path down a geographic tree.",
        """
    levels : int
        How often the tree halves the map along each axis.""",
        """Feng, Cong, An and Chee (2017). POI2Vec: geographical latent representation
    for predicting future visitors. AAAI.""",
        "poi2vec",
    )

    _allowed = NeuralRecommender._allowed | {"levels": [Interval(Integral, 1, 6)]}

    levels: int = 3

    def module_for(self, X: Sequences) -> ModuleRecipe:
        lat_lon = torch.tensor(np.column_stack([X.pois.lat, X.pois.lon]))
        levels = int(self.levels)
        regions = torch.hstack(baselines.assign_leaves(lat_lon, levels))
        sizes = self._sizes(poi_regions=regions, n_users=len(X.users), levels=levels)
        return baselines.POI2VecModule, sizes


@dataclass(eq=False, repr=False, kw_only=True)
class STRNNRecommender(_Network):
    __doc__ = documented(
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
    __doc__ = documented(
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
    __doc__ = documented(
        "ARNN: an LSTM with attention over each POI's neighbours in a graph.",
        """
    n_neighbours : int
        The POIs attended to from each kind of meta-path.""",
        """Guo, Sun, Zhang and Theng (2020). An attentional recurrent neural network
    for personalized next location recommendation. AAAI.""",
        "arnn",
    )

    _allowed = NeuralRecommender._allowed | {
        "n_neighbours": [Interval(Integral, 1, 64)]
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


@dataclass(eq=False, repr=False, kw_only=True)
class WeightedSASRecRecommender(SANSTRecommender):
    __doc__ = documented(
        """SASRec whose odds are multiplied by a weight to the power of ``strength``.

    With ``weight="distance"`` that is 1 / (1 + km from the last POI). With "kde" it is
    the Gaussian kernel density of the window's check-ins, with Scott's bandwidth. The
    weight applies when ranking, not in training.""",
        """
    weight : {"distance", "kde"}, default="distance"
        The kind of weight.
    strength : float, default=0.25
        Its exponent.
    time_window, char_dim, geohash_dim, n_blocks, n_heads, pointer
        As for `SANSTRecommender`.""",
        """Kang and McAuley (2018). Self-attentive sequential recommendation. ICDM.

    Guo and Qi (2020). SANST: a self-attentive network for next point-of-interest
    recommendation. arXiv:2001.10379.""",
        "sasrec_kde",
    )

    _allowed = {
        **SANSTRecommender._allowed,
        "weight": [{"distance", "kde"}],
        "strength": NON_NEGATIVE,
    }

    time_window: int = 0
    weight: str = "distance"
    strength: float = 0.25

    def _needs_coordinates(self, X: Sequences) -> bool:
        return True

    _reads_coordinates = _needs_coordinates

    def score_pois(self, X: Sequences, queries: Queries) -> np.ndarray:
        """Add the log of the weight to SASRec's scores."""
        scores = super().score_pois(X, queries)
        every = np.broadcast_to(np.arange(scores.shape[1]), scores.shape)
        return self._weighted(X, queries, every, scores)

    def score_candidates(self, X: Sequences, queries: Queries) -> Candidates:
        """Weigh SASRec's shortlists. No weight is above 1, so their ceilings hold."""
        found = super().score_candidates(X, queries)
        if found.poi.size:
            self._weighted(X, queries, found.poi, found.score)
        return found

    def _weighted(
        self, X: Sequences, queries: Queries, poi: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
        """Add the log weights to the scores of (n_queries, C) POIs, in place."""
        xyz = X.pois.with_stand_in_coordinates().xyz
        recent = queries.latest(1 if self.weight == "distance" else X.max_len)
        for i, (start, stop) in enumerate(zip(recent.start, recent.stop, strict=True)):
            own, visits = np.unique(X.poi[start:stop], return_counts=True)
            places, at = (torch.from_numpy(xyz.take(c, axis=0)) for c in (own, poi[i]))
            if self.weight == "distance":
                weight = -pairwise_km(places, at)[0].log1p()
            else:
                weight = _log_density(places, torch.from_numpy(visits), at)
            # With a pointer, other users' unknown POIs have columns, and may lack a place.
            scores[i] += self.strength * weight.nan_to_num().numpy()
        return scores


def _log_density(
    places: torch.Tensor, visits: torch.Tensor, at: torch.Tensor
) -> torch.Tensor:
    share = (visits / visits.sum()).float()
    # The mean squared distance between two check-ins is four times an axis's variance.
    spread = (share @ pairwise_km(places, places).square() @ share / 4).sqrt()
    bandwidth = (spread * visits.sum() ** (-1 / 6)).clamp(min=_LEAST_BANDWIDTH_KM)
    parts = [
        (pairwise_km(part, places) / bandwidth).square_().mul_(-0.5).exp_() @ share
        for part in at.split(16_384)
    ]
    return (torch.cat(parts) + 1e-9).log()
