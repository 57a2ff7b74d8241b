"""ARNN (Guo et al., 2020)."""

import torch
from torch import Tensor, nn

from poiest.nn._module import new_table
from poiest.nn._windows import Windows
from poiest.nn.baselines._base import PersonalModule


class ARNNModule(PersonalModule):
    """An LSTM over POIs, the hour, and attention over each POI's graph neighbours."""

    neighbours: Tensor

    def __init__(
        self, poi_neighbours: Tensor, n_users: int, dim: int, dropout: float
    ) -> None:
        super().__init__(n_users, dim, dropout)
        self.register_buffer("neighbours", poi_neighbours, persistent=False)
        self.poi_table = new_table(len(poi_neighbours), dim)
        self.hour_table = new_table(24, dim)
        self.query = nn.Linear(dim, dim, bias=False)
        self.lstm = nn.LSTM(3 * dim, dim, batch_first=True)

    def embed(self, poi: Tensor) -> Tensor:
        own = self.lookup(self.poi_table, poi)
        others = self.lookup(self.poi_table, self.neighbours[poi])  # (C, K, d)
        weights = (others * self.query(own)[:, None]).sum(2, keepdim=True).softmax(1)
        return torch.cat([own, (weights * others).sum(1)], 1)

    def states(self, inputs: Tensor, windows: Windows) -> Tensor:
        hour = nn.functional.embedding(windows.hour % 24, self.hour_table)
        hidden, _ = self.lstm(self.dropout(torch.cat([inputs, hour], 2)))
        return self.dropout(hidden + self.users(windows))

    def score(self, states: Tensor, vectors: Tensor) -> Tensor:
        return states @ vectors[..., : self.dim].mT
