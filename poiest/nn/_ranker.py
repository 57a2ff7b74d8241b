"""The listwise ranker of the mobility model."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear


class Standardized(nn.Module):
    """A network that knows the mean and spread of its features and context features."""

    mean: Tensor
    scale: Tensor

    def __init__(self, n_features: int, n_context: int) -> None:
        super().__init__()
        self.n_features = n_features
        self.register_buffer("mean", torch.zeros(n_features + n_context))
        self.register_buffer("scale", torch.ones(n_features + n_context))

    def standardize(self, features: Tensor, context: Tensor) -> None:
        """Learn each input's mean and spread from a sample, in which NaN is a gap."""
        moments = []
        for sample in (features.float(), context.float()):
            mean = sample.nanmean(0).nan_to_num()
            gaps = (sample - mean).nan_to_num()
            # A feature that is rarely set must not be blown up by its small spread.
            least = 0.25 * gaps.abs().amax(0).clamp(max=1)
            moments.append((mean, gaps.square().mean(0).sqrt().maximum(least)))
        self.mean, spread = map(torch.cat, zip(*moments, strict=True))
        self.scale = torch.where(spread > 1e-4, 1 / spread, 0)


class RankerModule(Standardized):
    """A small network that corrects a prior score from a candidate's features.

    Features of the query alone enter once for each list, as a shift of the first
    layer and as weights of a linear term. They also correct the prior of one more
    outcome: that the visit is to none of the candidates. Corrections start at zero, so
    an untrained ranker is the prior.
    """

    SLOPE = 0.1  # scales the linear term, so that it learns slowly

    def __init__(self, n_features: int, n_context: int, hidden: int) -> None:
        super().__init__(n_features, n_context)
        self.first = nn.Linear(n_features, hidden, bias=False)
        self.context = nn.Sequential(
            nn.Linear(n_context, hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden + n_features),
        )
        self.second = nn.Linear(hidden, hidden // 2)
        self.out = nn.Linear(hidden // 2, 1, bias=False)
        self.rest = nn.Linear(hidden, 1)
        with torch.no_grad():
            for parameter in (self.out.weight, *self.rest.parameters()):
                parameter.zero_()
            for parameter in self.context[-1].parameters():
                parameter[hidden:] = 0

    def forward(self, features: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """Return corrections (Q, C) and (Q,) from (Q, C, F) candidates of (Q, G) queries."""
        n, (inner, _, outer) = self.n_features, self.context
        mean, scale = self.mean[:n], self.scale[:n]
        summary = _apply(inner, (context - self.mean[n:]) * self.scale[n:]).relu_()
        shift, slopes = _apply(outer, summary).split([self.first.out_features, n], 1)
        # Standardising the weights is the same as standardising the many features.
        weight, slopes = self.first.weight * scale, slopes * (self.SLOPE * scale)
        hidden = linear(features, weight).add_((shift - weight @ mean)[:, None]).relu_()
        scores = _apply(self.second, hidden).relu_() @ self.out.weight[0]
        direct = (slopes[:, None] @ features.mT)[:, 0] - (slopes @ mean)[:, None]
        return scores + direct, _apply(self.rest, summary)[:, 0]


def _apply(layer: Any, x: Tensor) -> Tensor:
    """Apply a linear layer without the cost of a call, which shows in one short list."""
    return linear(x, layer.weight, layer.bias)
