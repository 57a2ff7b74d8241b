"""The small networks that read features: one ranks candidates, and one gives rates."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from poiest._primitives.frozen import per_object

_TINY = 1e-12


class Standardized(nn.Module):
    """A network that knows the mean, spread and range of each feature that it reads.

    A network says nothing sensible about inputs unlike those that it was trained on, so
    each is held within the range that training saw.
    """

    mean: Tensor
    scale: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, n_features: int, n_context: int) -> None:
        super().__init__()
        self.n_features = n_features
        blank = {"mean": 0.0, "scale": 1.0, "low": -torch.inf, "high": torch.inf}
        for name, value in blank.items():
            self.register_buffer(name, torch.full((n_features + n_context,), value))

    def standardize(self, features: Tensor, context: Tensor) -> None:
        """Learn each input's mean, spread and range from a sample, in which NaN is a gap."""
        statistics = []
        for sample in (features, context):
            mean = sample.nanmean(0).nan_to_num()
            gaps = (sample - mean).nan_to_num()
            # A feature that is rarely set must not be blown up by its small spread.
            least = 0.25 * gaps.abs().amax(0).clamp(max=1)
            spread = gaps.square().mean(0).sqrt().maximum(least)
            statistics.append((mean, spread, mean + gaps.amin(0), mean + gaps.amax(0)))
        joined = map(torch.cat, zip(*statistics, strict=True))
        self.mean[:], spread, self.low[:], self.high[:] = joined
        self.scale[:] = torch.where(spread > 1e-4, 1 / spread, 0)

    def standardized(self, features: Tensor, context: Tensor) -> list[Tensor]:
        """Return both matrices as standard scores within the known range; a gap is 0."""
        statistics = torch.stack([self.low, self.high, self.mean, self.scale])
        parts = statistics.tensor_split([self.n_features], dim=1)
        return [
            values.clamp(low, high).sub_(mean).mul_(scale).nan_to_num_()
            for values, (low, high, mean, scale) in zip(
                (features, context), parts, strict=True
            )
        ]


class RankerModule(Standardized):
    """A small network that gives each candidate a residual logit, to add to its prior.

    Features of the query alone enter once for each list, as a shift of the first
    layer and as weights of a linear term. They also give the list a logit of its own,
    such as that of a visit to none of the candidates. What is learned starts at zero, so
    an untrained ranker is the prior, and any fixed ``slopes`` times the standard scores.
    """

    slopes: Tensor

    SLOPE = 0.1  # scales the linear term, so that it learns slowly

    def __init__(self, n_features: int, n_context: int, hidden: int) -> None:
        super().__init__(n_features, n_context)
        self.hidden = hidden
        self.register_buffer("slopes", torch.zeros(n_features))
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

    def assume(self, weights: Sequence[float]) -> None:
        """Fix a linear term in the features, in their own units, for training to correct."""
        scale = self.scale[: self.n_features]
        self.slopes[:] = torch.where(scale > 0, torch.tensor(weights) / scale, 0)

    def forward(
        self, features: Tensor, context: Tensor, query: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the logits of P candidates, and of their Q lists.

        ``features`` is (P, F), ``context`` is (Q, G), and ``query`` has each candidate's list.
        """
        features, context = self.standardized(features, context)
        summary = self.context[0](context).relu_()
        shift, slopes = self.context[2](summary).tensor_split([self.hidden], 1)
        hidden = shift.index_select(0, query).addmm_(features, self.first.weight.T)
        hidden = self.second(hidden.relu_()).relu_()
        slopes = self.SLOPE * slopes + self.slopes
        direct = slopes.index_select(0, query).mul_(features).sum(1)
        return direct.addmv_(hidden, self.out.weight[0]), self.rest(summary)[:, 0]

    def forward_in_numpy(
        self, features: np.ndarray, context: np.ndarray, query: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `forward` without torch, whose overhead would show in one short list."""
        w, n = _arrays_of(self), self.n_features

        def standardized(values: np.ndarray, part: slice) -> np.ndarray:
            scores = np.maximum(values, w["low"][part])
            np.minimum(scores, w["high"][part], out=scores)
            scores -= w["mean"][part]
            scores *= w["scale"][part]
            scores[np.isnan(scores)] = 0
            return scores

        def linear(name: str, values: np.ndarray) -> np.ndarray:
            return values @ w[f"{name}.weight"].T + w[f"{name}.bias"]

        features = standardized(features, slice(n))
        context = standardized(context, slice(n, None))
        summary = np.maximum(linear("context.0", context), 0)
        of_list = linear("context.2", summary)
        own = query if len(context) > 1 else slice(1)  # one list's row broadcasts
        shift = of_list[own, : self.hidden]
        slopes = self.SLOPE * of_list[:, self.hidden :] + w["slopes"]
        hidden = np.maximum(features @ w["first.weight"].T + shift, 0)
        hidden = np.maximum(linear("second", hidden), 0)
        direct = np.einsum("ij,ij->i", slopes[own], features)
        return direct + hidden @ w["out.weight"][0], linear("rest", summary)[:, 0]


@per_object
def _arrays_of(module: nn.Module) -> dict[str, np.ndarray]:
    """Return views of a module's weights, which follow training and loading."""
    return {name: tensor.numpy() for name, tensor in module.state_dict().items()}


class RateModule(Standardized):
    """A small network that weighs the components of a process's rate of visits.

    A component is one of S shapes over the week times one of D shapes over the lead
    time. The weights are positive and do not depend on the window, so expected visits
    add up over adjacent windows. An untrained network averages the weekly shapes.

    The chance of any visit rises with the expected visits, by a curve with three
    parameters for each process: how few of its visits are repeats, how evenly they are
    spaced, and how uncertain its rate is. Without the first two it is that of a
    negative binomial count.
    """

    SHAPE_GAIN = 3  # lets a short training run move the mixture far enough
    MOST_LEVEL = math.log(1e6)

    def __init__(
        self, n_features: int, n_context: int, n_shapes: int, n_leads: int, hidden: int
    ) -> None:
        super().__init__(n_features, n_context)
        self.n_shapes, self.sizes = n_shapes, [1, n_shapes, n_leads, 3]
        self.body = nn.Sequential(
            nn.Linear(n_features + n_context, hidden),
            nn.SiLU(),
            nn.Linear(hidden, hidden),
            nn.SiLU(),
        )
        self.out = nn.Linear(hidden, sum(self.sizes))
        self.mixing = nn.Parameter(torch.zeros(n_shapes, n_leads))
        with torch.no_grad():
            for parameter in self.out.parameters():
                parameter.zero_()

    def forward(
        self, features: Tensor, context: Tensor, components: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the expected visits, and minus the log of the chance of none.

        Both are (N, W), for N processes' (N, W, S, D) components in W windows.
        """
        outputs = self.out(
            self.body(torch.cat(self.standardized(features, context), 1))
        )
        level, shape, lead, curve = outputs.split(self.sizes, 1)
        weekly = (self.SHAPE_GAIN * (shape[:, :, None] + self.mixing)).softmax(1)
        weights = weekly * (level + lead).clamp(max=self.MOST_LEVEL).exp()[:, None]
        expected = torch.linalg.vecdot(
            components.flatten(2), weights.flatten(1)[:, None]
        )
        return expected, cumulative_hazard(expected, *curve[:, :, None].unbind(1))


def cumulative_hazard(
    expected: Tensor, single: Tensor, even: Tensor, uncertain: Tensor
) -> Tensor:
    """Return minus the log of the chance of no visit; it rises with ``expected``."""
    hazard = expected * ((single + 3).sigmoid() + softplus(even - 1) * expected)
    dispersion = softplus(uncertain) + 1e-3
    return (dispersion * hazard).log1p() / dispersion


def visit_loss(expected: Tensor, hazard: Tensor, visits: Tensor) -> Tensor:
    """Return the log loss of "any visit", plus a negative binomial loss of their number."""
    came = -(-torch.expm1(-hazard) + _TINY).log()
    count = negative_binomial_loss(expected, visits, size=1)
    return torch.where(visits > 0, came, hazard) + 0.5 * count


def negative_binomial_loss(expected: Tensor, visits: Tensor, size: float) -> Tensor:
    """Return minus the log likelihood of counts, up to terms without ``expected``."""
    spread = (visits + size) * (expected / size).log1p()
    return spread - visits * (expected + _TINY).log()
