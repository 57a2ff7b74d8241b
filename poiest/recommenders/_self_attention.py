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
from poiest.nn import Intervals, SANSTModule, STUICSANModule
from poiest.recommenders._neural import ModuleRecipe, NeuralRecommender, documented

_ENCODER_PARAMETERS = """
    char_dim : int
        SANST's d_s, the width of a geohash character's embedding.
    geohash_dim : int
        The width of each direction of the geohashes' Bi-LSTM. Both add to the width.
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

_POINTER_PAPER = """Merity, Xiong, Bradbury and Socher (2017). Pointer sentinel
    mixture models. ICLR."""


def _has_distances(intervals: Intervals | None) -> bool:
    return intervals is not None and intervals.max_distance > 0


def _facts(X: Sequences, n: int) -> torch.Tensor:
    """Return the first n POIs' popularity and place; a private POI has no place."""
    pois = X.pois.known.with_private_blank
    facts = np.column_stack([np.log(pois.visitors.clip(min=1)) / 2, pois.xyz])
    return torch.from_numpy(facts[:n]).float()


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
            # A pointer's softmax sums over all POIs, so private coordinates would leak.
            pois = X.pois.with_private_blank if self.pointer else X.pois
            lat, lon = np.nan_to_num([pois.lat, pois.lon])
            geohash = torch.from_numpy(geohash_digits(lat, lon, precision))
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
        windows = to_windows(X, query, scorer.device)
        _, weights = self.net_.module_.encode(scorer.inputs(X, windows), windows, False)
        return torch.cat(weights).cpu().numpy()


@dataclass(eq=False, repr=False, kw_only=True)
class STUICSANRecommender(SelfAttentionRecommender):
    __doc__ = documented(
        """STUIC-SAN: self-attention that knows the time and distance between visits.

    Keys and values get embeddings of position and of the intervals that
    `IntervalMatrixBuilder` provides (eq. 9-20), and ``dim`` is the paper's d. Without
    that step it is STUIC-SE. After a `GeohashEncoder` it also has the geohashes of
    `SANSTRecommender`, whose encoder it shares. Without ``pointer`` it recommends
    fitted POIs only, and cannot use the time of the question, ``at``.""",
        _ENCODER_PARAMETERS,
        f"""Li, Huang, Liu and Yang (2022). Spatio-temporal unequal interval
    correlation-aware self-attention network for next POI recommendation. ISPRS
    International Journal of Geo-Information 11(11), 543.

    {_POINTER_PAPER}""",
        preset="make_stuic_san",
    )

    def module_for(self, X: Sequences) -> ModuleRecipe:
        return STUICSANModule, self._arguments(X)


@dataclass(eq=False, repr=False, kw_only=True)
class SANSTRecommender(SelfAttentionRecommender):
    __doc__ = documented(
        """SANST: self-attention over geohash-extended POIs that knows the day.

    A character Bi-LSTM over the geohash from `GeohashEncoder` extends each POI's
    embedding, and keys and values get embeddings of the days between two visits
    (eq. 1-10). Without that step it is SANT. After an `IntervalMatrixBuilder` it also
    has the intervals of `STUICSANRecommender`. Without ``pointer`` it recommends fitted
    POIs only, and cannot use the time of the question, ``at``, which cancels in eq. 8.""",
        f"""{_ENCODER_PARAMETERS}
    time_window : int
        The paper's k: differences in days are clipped to it. 0 gives SANS.""",
        f"""Guo and Qi (2020). SANST: a self-attentive network for next point-of-interest
    recommendation. arXiv:2001.10379.

    {_POINTER_PAPER}""",
        preset="make_sanst",
    )

    _allowed = {
        **SelfAttentionRecommender._allowed,
        "time_window": [Interval(Integral, 0, MAX_DAYS)],
    }

    time_window: int = 3

    def module_for(self, X: Sequences) -> ModuleRecipe:
        return SANSTModule, self._arguments(X) | {"time_window": int(self.time_window)}
