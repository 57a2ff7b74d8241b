"""STUIC-SAN and SANST."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import torch

from poiest._data.sequences import Queries, Removal, Sequences
from poiest._primitives.geo import geohash_digits
from poiest._primitives.limits import MAX_BLOCKS, MAX_DAYS, MAX_GEOHASH_DIM, MAX_HEADS
from poiest._primitives.parameters import BOOLEAN, Interval
from poiest._training.windows import to_windows
from poiest.exceptions import Argument, InputError
from poiest.nn import Intervals, SANSTModule, STUICSANModule, poi_facts
from poiest.recommenders._neural import (
    TRAINING_PARAMETERS,
    ModuleRecipe,
    NeuralRecommender,
)

_ENCODER_PARAMETERS = """char_dim : int
        SANST's d_s, the width of a geohash character's embedding.
    geohash_dim : int
        The width of each direction of the geohashes' Bi-LSTM.
    n_blocks : int
        Stacked self-attention blocks.
    n_heads : int
        Attention heads; they must divide the model's width.
    pointer : bool
        Mix the softmax with attention over the window's own POIs, and add terms for
        popularity and for the distance from the last one. Neither paper has this, but
        it is more accurate, and it uses the time asked, ``at``. Scores become
        log-probabilities, and a POI that was not fitted can be recommended to its own
        visitors. It needs a softmax ``loss``."""

_ATTRIBUTES = """net_ : skorch.NeuralNet
        The trained net, with its ``module_`` and ``history``.
    poi_ids_, user_ids_ : pandas.Index
        The ids that the network was trained on.
    n_pois_ : int
        The number of POIs at fit."""

_POINTER_PAPER = """Merity, Xiong, Bradbury and Socher (2017). Pointer sentinel
    mixture models. ICLR."""


def _has_distances(intervals: Intervals | None) -> bool:
    return intervals is not None and intervals.max_distance > 0


def _facts(X: Sequences, n: int) -> torch.Tensor:
    """Return what a pointer knows of the first n POIs."""
    return poi_facts(torch.tensor(X.pois.visitors[:n]), torch.tensor(X.pois.xyz[:n]))


@dataclass(eq=False, repr=False, kw_only=True)
class SelfAttentionRecommender(NeuralRecommender):
    """What the models on the causal encoder share."""

    _allowed = {
        **NeuralRecommender._allowed,
        "char_dim": [Interval(Integral, 1, MAX_GEOHASH_DIM)],
        "geohash_dim": [Interval(Integral, 1, MAX_GEOHASH_DIM)],
        "n_blocks": [Interval(Integral, 1, MAX_BLOCKS)],
        "n_heads": [Interval(Integral, 1, MAX_HEADS)],
        "pointer": BOOLEAN,
    }

    char_dim: int = 20
    geohash_dim: int = 8
    n_blocks: int = 1
    n_heads: int = 1
    pointer: bool = False

    @property
    def reads_time(self) -> bool:  # type: ignore[override]
        """Whether its scores depend on the time asked."""
        fitted = hasattr(self, "net_")
        return self.net_.module_.reads_time if fitted else bool(self.pointer)

    def _depth(self) -> int:
        return self.n_blocks

    def _needs_coordinates(self, X: Sequences) -> bool:
        has_geohash = X.encoding.geohash_precision is not None
        return has_geohash or _has_distances(X.encoding.intervals)

    def _reads_coordinates(self, X: Sequences) -> bool:
        # A network from an old file may use only some of its pipeline's steps.
        module = self.net_.module_
        return module.geohash is not None or _has_distances(module.intervals)

    def _arguments(self, X: Sequences) -> dict[str, Any]:
        """Return the network's arguments, for all that the steps before it add."""
        geohash, width = None, self.dim
        if (precision := X.encoding.geohash_precision) is not None:
            geohash = torch.from_numpy(
                geohash_digits(X.pois.lat, X.pois.lon, precision)
            )
            width += 2 * self.geohash_dim
        if width % self.n_heads:
            raise InputError(
                f"n_heads={self.n_heads} must divide the model's width, {width} with "
                f"dim={self.dim}.",
                "Change n_heads or dim.",
                parameter="n_heads",
            )
        if self.pointer and self.loss == "bce":
            raise InputError(
                [
                    Argument("pointer", True),
                    " mixes probabilities, which ",
                    Argument("loss", "bce"),
                    " does not train.",
                ],
                ["Set ", Argument("loss", "sampled_softmax"), "."],
                parameter="loss",
            )
        return {
            "n_pois": X.n_known,
            "max_len": X.max_len,
            "dim": int(self.dim),
            "n_blocks": int(self.n_blocks),
            "n_heads": int(self.n_heads),
            "dropout": float(self.dropout),
            "intervals": X.encoding.intervals,
            "poi_geohash": geohash,
            "char_dim": int(self.char_dim),
            "geohash_dim": int(self.geohash_dim),
            "poi_facts": _facts(X, X.n_known) if self.pointer else None,
            # A warm start keeps to the fitted network, whose pointer may read no time.
            "reads_time": self.reads_time if self.warm_start else bool(self.pointer),
        }

    def _arguments_after(self, removal: Removal, pois: np.ndarray) -> dict[str, Any]:
        arguments = super()._arguments_after(removal, pois)
        if arguments.get("poi_facts") is not None:  # those who left no longer count
            arguments["poi_facts"] = _facts(removal.after, len(pois))
        return arguments

    @torch.no_grad()
    def attention(self, X: Sequences, query: Queries) -> np.ndarray:
        """Return one query's attention weights, of shape (n_blocks, n_heads, n, n)."""
        scorer = self._scorer()
        windows = to_windows(X, query, scorer.vectors.device)
        _, weights = self.net_.module_.encode(scorer.inputs(X, windows), windows, False)
        return torch.cat(weights).cpu().numpy()


@dataclass(eq=False, repr=False, kw_only=True)
class STUICSANRecommender(SelfAttentionRecommender):
    __doc__ = f"""STUIC-SAN: self-attention that knows the time and distance between visits.

    Keys and values get embeddings of position and of the intervals that
    `IntervalMatrixBuilder` provides (eq. 9-20). Without that step it is STUIC-SE. After
    a `GeohashEncoder` it also has SANST's geohashes. Without ``pointer`` it recommends
    fitted POIs only, and cannot use the time of the question, ``at``.

    Parameters
    ----------
    dim : int
        The paper's d, the width of every embedding. A geohash adds ``2 * geohash_dim``.
    {_ENCODER_PARAMETERS}
    {TRAINING_PARAMETERS}

    Attributes
    ----------
    {_ATTRIBUTES}

    See Also
    --------
    make_stuic_san : Builds its pipeline.
    SANSTRecommender : Shares its encoder.

    References
    ----------
    Li, Huang, Liu and Yang (2022). Spatio-temporal unequal interval correlation-aware
    self-attention network for next POI recommendation. ISPRS International Journal of
    Geo-Information 11(11), 543.

    {_POINTER_PAPER}

    Examples
    --------
    >>> from poiest import make_checkins, make_stuic_san
    >>> pipe = make_stuic_san(dim=16, max_epochs=1, random_state=0)
    >>> pipe.fit(make_checkins(20, 50, 600)).predict_topk(users=[0], k=3).shape
    (3, 8)
    """

    def module_for(self, X: Sequences) -> ModuleRecipe:
        return STUICSANModule, self._arguments(X)


@dataclass(eq=False, repr=False, kw_only=True)
class SANSTRecommender(SelfAttentionRecommender):
    __doc__ = f"""SANST: self-attention over geohash-extended POIs that knows the day.

    A character Bi-LSTM over the geohash from `GeohashEncoder` extends each POI's
    embedding, and keys and values get embeddings of the days between two visits
    (eq. 1-10). Without that step it is SANT. After an `IntervalMatrixBuilder` it also
    has STUIC-SAN's intervals. Without ``pointer`` it recommends fitted POIs only, and
    cannot use the time of the question, ``at``, which cancels out of eq. 8.

    Parameters
    ----------
    dim : int
        The width of the POI embedding. The geohash adds ``2 * geohash_dim``.
    time_window : int
        The paper's k: differences in days are clipped to it. 0 gives SANS.
    {_ENCODER_PARAMETERS}
    {TRAINING_PARAMETERS}

    Attributes
    ----------
    {_ATTRIBUTES}

    See Also
    --------
    make_sanst : Builds its pipeline.
    STUICSANRecommender : Shares its encoder.

    References
    ----------
    Guo and Qi (2020). SANST: a self-attentive network for next point-of-interest
    recommendation. arXiv:2001.10379.

    {_POINTER_PAPER}

    Examples
    --------
    >>> from poiest import make_checkins, make_sanst
    >>> pipe = make_sanst(dim=16, max_epochs=1, random_state=0)
    >>> pipe.fit(make_checkins(20, 50, 600)).predict_topk(users=[0], k=3).shape
    (3, 8)
    """

    _allowed = {
        **SelfAttentionRecommender._allowed,
        "time_window": [Interval(Integral, 0, MAX_DAYS)],
    }

    time_window: int = 3

    def module_for(self, X: Sequences) -> ModuleRecipe:
        return SANSTModule, self._arguments(X) | {"time_window": int(self.time_window)}
