"""POI2Vec (Feng et al., 2017)."""

import torch
from torch import Tensor, nn

from poiest.nn._module import new_table
from poiest.nn._windows import Windows
from poiest.nn.baselines._base import PersonalModule

_CONTEXT_MINUTES = 6 * 60


def assign_leaves(lat_lon: Tensor, levels: int) -> tuple[Tensor, Tensor]:
    """Return (P, 4) leaves that each POI's square of influence overlaps, and the shares.

    The bounding box is halved ``levels`` times along each axis in turn. The square is
    as large as a leaf.
    """
    side = 2**levels
    low, high = lat_lon.aminmax(dim=0)
    position = (lat_lon - low) / (high - low).clamp(min=1e-9) * side - 0.5
    corners = lat_lon.new_tensor([[0, 0], [0, 1], [1, 0], [1, 1]])
    cells = position.floor()[:, None] + corners  # (P, 4, 2)
    shares = (1 - (cells - position[:, None]).abs()).prod(2)
    row, column = cells.clamp(0, side - 1).long().unbind(2)
    leaves = torch.zeros_like(row)
    for bit in reversed(range(levels)):
        leaves = 4 * leaves + 2 * (row >> bit & 1) + (column >> bit & 1)
    return leaves, shares.float()


def regions_of(lat_lon: Tensor, levels: int) -> Tensor:
    """Return (P, 8) each POI's four leaves, then its shares of them."""
    return torch.cat(assign_leaves(lat_lon, levels), 1)


class POI2VecModule(PersonalModule):
    """The last hours' POIs choose a path down a geographic tree, then a POI."""

    regions: Tensor

    def __init__(
        self, poi_regions: Tensor, n_users: int, dim: int, dropout: float, levels: int
    ) -> None:
        super().__init__(n_users, dim, dropout)
        self.depth = 2 * levels
        self.register_buffer("regions", poi_regions, persistent=False)
        self.poi_table = new_table(len(poi_regions), 2 * dim)  # as context, as a choice
        self.nodes = nn.Linear(dim, 2**self.depth - 1)

    def embed(self, poi: Tensor) -> Tensor:
        return torch.cat([self.lookup(self.poi_table, poi), self.regions[poi]], 1)

    def leaf_probabilities(self, context: Tensor) -> Tensor:
        """Multiply the left or right choices along the path to every leaf."""
        right = self.nodes(context).sigmoid()
        chance = torch.ones_like(right[..., :1])
        for level in right.split([2**i for i in range(self.depth)], -1):
            chance = torch.stack([chance * (1 - level), chance * level], -1).flatten(-2)
        return chance

    def states(self, inputs: Tensor, windows: Windows) -> Tensor:
        gap = windows.minute[:, :, None] - windows.minute[:, None]
        recent = (gap <= _CONTEXT_MINUTES).tril().float()
        context = self.dropout(recent @ inputs[..., : self.dim] / recent.sum(2, True))
        factors = [self.dropout(self.users(windows)), context]
        return torch.cat([*factors, self.leaf_probabilities(context)], 2)

    def score(self, states: Tensor, vectors: Tensor) -> Tensor:
        factors, chance = states.split([2 * self.dim, 2**self.depth], -1)
        scores = factors @ vectors[..., :-8].mT
        regions = vectors[..., None, :, -8:].detach()
        reach = torch.full_like(scores, 1e-12)
        for k in range(4):
            leaf = regions[..., k].long().expand_as(scores)
            reach = reach.addcmul(chance.gather(-1, leaf), regions[..., 4 + k])
        return scores + reach.log()
