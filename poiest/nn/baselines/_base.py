"""What the baseline networks share."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from poiest.nn._module import SequenceModule, new_table
from poiest.nn._windows import Windows, pairwise_km


class PersonalModule(SequenceModule):
    """A network with a vector for each fitted user."""

    def __init__(self, n_users: int, dim: int, dropout: float) -> None:
        super().__init__(dim, dropout)
        self.user_table = new_table(n_users, dim)

    def users(self, windows: Windows) -> Tensor:
        """Return (B, n, d) user vectors; a new user gets the mean of the fitted ones."""
        new = (windows.user < 0) | (windows.user >= len(self.user_table))
        vectors = self.lookup(self.user_table, windows.user.masked_fill(new, 0))
        if new.any():
            vectors = torch.where(new[:, None], self.user_table.mean(0), vectors)
        return vectors[:, None].expand(-1, windows.poi.shape[1], -1)


@torch.no_grad()
def carried_km(states: Tensor, vectors: Tensor) -> Tensor:
    """Return (..., T, C) km between the unit vectors in the last three columns."""
    return pairwise_km(
        *(normalize(x[..., -3:].double(), dim=-1) for x in (states, vectors))
    )
