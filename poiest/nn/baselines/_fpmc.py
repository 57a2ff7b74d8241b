"""FPMC (Rendle et al., 2010) and FPMC-LR (Cheng et al., 2013)."""

import torch
from torch import Tensor

from poiest.nn._module import new_table
from poiest.nn._windows import Windows
from poiest.nn.baselines._base import PersonalModule, carried_km

_OUTSIDE = 100.0  # finite, so that POIs outside the region still have an order


class FPMCModule(PersonalModule):
    """User x next POI plus last POI x next POI, within a region if one is given."""

    xyz: Tensor

    def __init__(
        self,
        poi_xyz: Tensor,
        n_users: int,
        dim: int,
        dropout: float,
        region_km: float | None,
    ) -> None:
        super().__init__(n_users, dim, dropout)
        self.region_km = region_km
        self.register_buffer("xyz", poi_xyz, persistent=False)
        # A POI's factors: against the user, against the last POI, as the last POI.
        self.poi_table = new_table(len(poi_xyz), 3 * dim)

    def embed(self, poi: Tensor) -> Tensor:
        return torch.cat([self.lookup(self.poi_table, poi), self.xyz[poi]], 1)

    def states(self, inputs: Tensor, windows: Windows) -> Tensor:
        factors = torch.cat([self.users(windows), inputs[..., 2 * self.dim : -3]], 2)
        return torch.cat([self.dropout(factors), windows.xyz.float()], 2)

    def score(self, states: Tensor, vectors: Tensor) -> Tensor:
        scores = states[..., :-3] @ vectors[..., : 2 * self.dim].mT
        if self.region_km is None:
            return scores
        return scores - _OUTSIDE * (carried_km(states, vectors) > self.region_km)

    def learns_from(self, windows: Windows, targets: Tensor) -> Tensor:
        """Leave out the moves that end outside the region."""
        if self.region_km is None:
            return windows.mask
        km = carried_km(windows.xyz[:, :, None], self.xyz[targets][:, :, None])
        return windows.mask & (km[..., 0, 0] <= self.region_km)
