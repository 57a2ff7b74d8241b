"""ST-RNN (Liu et al., 2016)."""

import torch
from torch import Tensor, nn

from poiest.nn._module import new_table
from poiest.nn._windows import Windows, pairwise_km
from poiest.nn.baselines._base import PersonalModule

_MINUTE_KNOTS = (0.0, 60.0, 360.0, 1440.0)  # the last one ends the time window
_KM_KNOTS = (0.0, 1.0, 5.0, 25.0)
_LAGS = 3


class InterpolatedMatrix(nn.Module):
    """A matrix for each knot, interpolated linearly between the two around a value."""

    def __init__(self, knots: tuple[float, ...], dim: int) -> None:
        super().__init__()
        self.knots = knots
        self.matrices = nn.Parameter(torch.eye(dim).repeat(len(knots), 1))

    def forward(self, x: Tensor, value: Tensor) -> Tensor:
        """Multiply (..., d) vectors by the matrices at (...) values."""
        knots = x.new_tensor(self.knots)
        passed = ((value[..., None] - knots[:-1]) / knots.diff()).clamp(0, 1)
        ends = torch.ones_like(passed[..., :1])
        weights = -passed.diff(prepend=ends, append=0 * ends)  # (..., K)
        return (weights[..., None] * x[..., None, :]).flatten(-2) @ self.matrices


class STRNNModule(PersonalModule):
    """A recurrent layer fed recent POIs through time and distance matrices."""

    def __init__(self, n_pois: int, n_users: int, dim: int, dropout: float) -> None:
        super().__init__(n_users, dim, dropout)
        self.poi_table = new_table(n_pois, dim)
        self.time = InterpolatedMatrix(_MINUTE_KNOTS, dim)
        self.distance = InterpolatedMatrix(_KM_KNOTS, dim)
        self.rnn = nn.RNN(dim, dim, batch_first=True)

    def states(self, inputs: Tensor, windows: Windows) -> Tensor:
        earlier = windows.steps[:, None] - torch.arange(_LAGS, device=inputs.device)
        source = earlier.clamp(min=0)  # (n, lags)
        minutes = (windows.minute[..., None] - windows.minute[:, source]).float()
        km = pairwise_km(windows.xyz[:, :, None], windows.xyz[:, source])[:, :, 0]
        inside = (earlier >= 0) & (minutes <= _MINUTE_KNOTS[-1])
        x = self.dropout(inputs).index_select(1, source.flatten())
        x = self.distance(self.time(x.unflatten(1, source.shape), minutes), km)
        hidden, _ = self.rnn((x * inside[..., None]).sum(2))
        return self.dropout(hidden + self.users(windows))
