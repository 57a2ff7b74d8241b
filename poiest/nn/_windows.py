"""A batch of history windows as padded tensors."""

from dataclasses import dataclass

import torch
from torch import Tensor

from poiest._primitives.geo import EARTH_RADIUS_KM


@dataclass(frozen=True)
class Windows:
    """B windows of at most n check-ins, oldest first.

    A short window is padded on the right with copies of its last check-in. A causal
    model never looks that way, and minima and maxima over a window are unaffected.

    Parameters
    ----------
    poi : Tensor of shape (B, n)
        The POIs' codes.
    minute : Tensor of shape (B, n)
        Whole minutes since 1970, from the instant.
    hour : Tensor of shape (B, n)
        Whole hours since 1970, from the local clock.
    xyz : Tensor of shape (B, n, 3)
        The places, as float64 unit vectors.
    length : Tensor of shape (B,)
        How many of the n are real check-ins.
    user : Tensor of shape (B,)
        The code among the fitted users, or -1.

    See Also
    --------
    SequenceModule : Reads them, and has an example.
    """

    poi: Tensor
    minute: Tensor
    hour: Tensor
    xyz: Tensor
    length: Tensor
    user: Tensor

    def __len__(self) -> int:
        return len(self.poi)

    @property
    def steps(self) -> Tensor:
        """(n,) the positions 0 to n - 1."""
        return torch.arange(self.poi.shape[1], device=self.poi.device)

    @property
    def mask(self) -> Tensor:
        """(B, n) true at real check-ins."""
        return self.steps < self.length[:, None]

    @property
    def day(self) -> Tensor:
        """(B, n) local calendar days since 1970."""
        return self.hour // 24

    def last(self, values: Tensor) -> Tensor:
        """Pick each window's last real position: (B, n, ...) to (B, 1, ...)."""
        rows = torch.arange(len(self), device=values.device)
        return values[rows, self.length - 1].unsqueeze(1)


def pairwise_km(a: Tensor, b: Tensor) -> Tensor:
    """Great-circle km between float64 unit vectors (..., m, 3) and (..., n, 3)."""
    # The difference is taken in float64, which leaves an error of centimetres.
    haversine = (a @ b.mT).mul_(-0.5).add_(0.5).float()
    return haversine.clamp_(0, 1).sqrt_().asin_().mul_(2 * EARTH_RADIUS_KM)
