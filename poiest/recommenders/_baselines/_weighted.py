"""SASRec with its scores weighted by geography, as in the SANST paper."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._primitives.parameters import NON_NEGATIVE
from poiest.nn import pairwise_km
from poiest.recommenders._neural import TRAINING_PARAMETERS
from poiest.recommenders._self_attention import SANSTRecommender

_LEAST_BANDWIDTH_KM = 0.1


@dataclass(eq=False, repr=False, kw_only=True)
class WeightedSASRecRecommender(SANSTRecommender):
    __doc__ = f"""SASRec whose odds are multiplied by a weight to the power of ``strength``.

    With ``weight="distance"`` that is 1 / (1 + km from the last POI). With "kde" it is
    the Gaussian kernel density of the window's check-ins, with Scott's bandwidth. The
    weight applies when ranking, not in training.

    Parameters
    ----------
    weight : {{"distance", "kde"}}, default="distance"
        The kind of weight.
    strength : float, default=0.25
        Its exponent.
    dim, time_window, char_dim, geohash_dim, n_blocks, n_heads, pointer
        As for `SANSTRecommender`.
    {TRAINING_PARAMETERS}

    References
    ----------
    Kang and McAuley (2018). Self-attentive sequential recommendation. ICDM.

    Guo and Qi (2020). SANST: a self-attentive network for next point-of-interest
    recommendation. arXiv:2001.10379.

    Examples
    --------
    >>> from poiest import make_baseline, make_checkins
    >>> pipe = make_baseline("sasrec_kde", dim=8, max_epochs=1)
    >>> len(pipe.fit(make_checkins(20, 50, 600)).predict_topk(users=[0], k=3))
    3
    """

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

    def _reads_coordinates(self, X: Sequences) -> bool:
        return True

    def score_pois(self, X: Sequences, queries: Queries) -> np.ndarray:
        """Add the log of the weight to SASRec's scores."""
        X = replace(X, pois=X.pois.with_stand_in_coordinates())
        scores = super().score_pois(X, queries)
        everywhere = torch.tensor(X.pois.xyz[: scores.shape[1]])
        recent = queries.latest(1 if self.weight == "distance" else X.max_len)
        for line, start, stop in zip(scores, recent.start, recent.stop, strict=True):
            poi, visits = np.unique(X.poi[start:stop], return_counts=True)
            places = torch.from_numpy(X.pois.xyz[poi])
            if self.weight == "distance":
                weight = -pairwise_km(places, everywhere)[0].log1p()
            else:
                weight = _log_density(places, torch.from_numpy(visits), everywhere)
            # With a pointer, other users' unknown POIs have columns, and may lack a place.
            line += self.strength * weight.nan_to_num().numpy()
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
