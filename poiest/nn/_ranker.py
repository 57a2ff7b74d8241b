"""The listwise ranker of the mobility model."""

import torch
from torch import Tensor, nn


class RankerModule(nn.Module):
    """A small network that corrects a prior score from a candidate's features.

    Features of the query alone enter once for each list, as a shift of the first
    layer and as weights of a linear term. The correction starts at zero, so an
    untrained ranker is the prior.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, n_features: int, n_context: int, hidden: int) -> None:
        super().__init__()
        self.n_features = n_features
        self.register_buffer("mean", torch.zeros(n_features + n_context))
        self.register_buffer("scale", torch.ones(n_features + n_context))
        self.first = nn.Linear(n_features, hidden, bias=False)
        self.context = nn.Sequential(
            nn.Linear(n_context, hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden + n_features),
        )
        self.second = nn.Linear(hidden, hidden // 2)
        self.out = nn.Linear(hidden // 2, 1, bias=False)
        nn.init.zeros_(self.out.weight)
        with torch.no_grad():
            for parameter in self.context[-1].parameters():
                parameter[hidden:] = 0

    def standardize(self, features: Tensor, context: Tensor) -> None:
        """Learn each input's mean and spread."""
        moments = [
            torch.std_mean(x.float(), 0, correction=0) for x in (features, context)
        ]
        spread, self.mean = map(torch.cat, zip(*moments, strict=True))
        self.scale = torch.where(spread > 0, 1 / spread.clamp(min=0.25), 0)

    def forward(self, features: Tensor, context: Tensor, prior: Tensor) -> Tensor:
        """Score (Q, C, F) candidates of (Q, G) queries, given (Q, C) prior scores."""
        n = self.n_features
        x = (features - self.mean[:n]).mul_(self.scale[:n])
        shift = self.context((context - self.mean[n:]) * self.scale[n:])[:, None]
        shift, linear = shift.split([self.first.out_features, n], 2)
        hidden = self.second((self.first(x) + shift).relu_()).relu_()
        return prior + (self.out(hidden) + 0.1 * (x @ linear.mT))[..., 0]
