"""PRME-G (Feng et al., 2015)."""

import torch
from torch import Tensor

from poiest.nn._module import new_table
from poiest.nn._windows import Windows
from poiest.nn.baselines._base import PersonalModule, carried_km


class PRMEModule(PersonalModule):
    """Squared distances in a preference and a sequence space, stretched by km."""

    xyz: Tensor

    def __init__(
        self, poi_xyz: Tensor, n_users: int, dim: int, dropout: float, alpha: float
    ) -> None:
        super().__init__(n_users, dim, dropout)
        self.alpha = alpha
        self.register_buffer("xyz", poi_xyz, persistent=False)
        self.poi_table = new_table(len(poi_xyz), 2 * dim)  # preference, then sequence

    def embed(self, poi: Tensor) -> Tensor:
        return torch.cat([self.lookup(self.poi_table, poi), self.xyz[poi]], 1)

    def states(self, inputs: Tensor, windows: Windows) -> Tensor:
        points = torch.cat([self.users(windows), inputs[..., self.dim : -3]], 2)
        return torch.cat([self.dropout(points), windows.xyz.float()], 2)

    def score(self, states: Tensor, vectors: Tensor) -> Tensor:
        weight = states.new_tensor([self.alpha, 1 - self.alpha]).repeat_interleave(
            self.dim
        )
        a, b = states[..., :-3], vectors[..., :-3]
        square = (a.square() @ weight)[..., None] + (b.square() @ weight)[..., None, :]
        square = square - 2 * (a * weight) @ b.mT
        return -square * (1 + carried_km(states, vectors)).sqrt().sqrt()
