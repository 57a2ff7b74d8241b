"""The forecaster's network: a rate over time, as a mixture of given shapes."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from poiest.nn._ranker import Standardized

_TINY = 1e-12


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
    count = (visits + 1) * expected.log1p() - visits * (expected + _TINY).log()
    return torch.where(visits > 0, came, hazard) + 0.5 * count
