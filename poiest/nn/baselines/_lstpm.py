"""LSTPM (Sun et al., 2020). A session is a calendar day."""

import torch
from torch import Tensor, nn

from poiest.nn._module import new_table
from poiest.nn._windows import Windows, pairwise_km
from poiest.nn.baselines._base import BaselineModule


def time_slot(hour: Tensor) -> Tensor:
    """Map hours since 1970 to 24 weekday slots and 24 weekend slots."""
    return hour % 24 + 24 * ((hour // 24 + 3) % 7 // 5)


class LSTPMModule(BaselineModule):
    """Long-term preference from past sessions, short-term from the current one."""

    slot_similarity: Tensor

    def __init__(
        self, n_pois: int, dim: int, dropout: float, slot_similarity: Tensor
    ) -> None:
        super().__init__(dim, dropout)
        self.register_buffer("slot_similarity", slot_similarity, persistent=False)
        self.poi_table = new_table(n_pois, dim)
        self.lstm = nn.LSTM(dim, dim, batch_first=True)
        self.dilated = nn.LSTMCell(dim, dim)
        self.plain_projection = nn.Linear(dim, dim, bias=False)
        self.geo_projection = nn.Linear(dim, dim, bias=False)
        self.out = nn.Linear(2 * dim, dim)

    def embed(self, poi: Tensor) -> Tensor:
        return self.lookup(self.poi_table, poi)

    def states(self, inputs: Tensor, windows: Windows) -> Tensor:
        x = self.dropout(inputs * self.dim**0.5)
        hidden, _ = self.lstm(x)
        day = windows.day
        session = (day.diff(prepend=day[:, :1]) != 0).cumsum(1)
        short = (hidden + self.geo_dilated(x, windows, session)) / 2
        long = self.long_term(hidden, windows, session)
        return self.out(self.dropout(torch.cat([long, short], 2)))

    def long_term(self, hidden: Tensor, windows: Windows, session: Tensor) -> Tensor:
        """Attend to earlier sessions, then again with weights that fall with distance."""
        member = nn.functional.one_hot(session).float()  # (B, n, S)
        earlier = (
            torch.arange(member.shape[2], device=hidden.device) < session[..., None]
        )
        # Within a session, check-ins count by how like the current time slot theirs is.
        slot = time_slot(windows.hour)
        within = self.slot_similarity[slot[:, :, None], slot[:, None]].exp()
        within = within / (within @ member @ member.mT)

        def non_local(query: Tensor, scale: Tensor | float) -> Tensor:
            logits = (query @ hidden.mT * within) @ member * scale
            weights = logits.masked_fill(~earlier, -1e9).softmax(2) * earlier
            return (weights @ member.mT * within) @ hidden

        today = (member @ member.mT).tril()
        summary = self.plain_projection(
            non_local(today @ hidden / today.sum(2, True), 1.0)
        )
        centres = nn.functional.normalize(member.double().mT @ windows.xyz, dim=2)
        closeness = 1 / (1 + pairwise_km(windows.xyz, centres))
        return self.geo_projection(non_local(summary + hidden, closeness))

    def geo_dilated(self, x: Tensor, windows: Windows, session: Tensor) -> Tensor:
        """Run an LSTM in which a check-in follows the session's nearest earlier one."""
        size, n, _ = x.shape
        parent, depth = nearest_earlier(windows, session)
        parent = (parent + n * torch.arange(size, device=x.device)[:, None]).flatten()
        # All check-ins at one depth of the tree take their step together.
        depth = depth.flatten()
        order = depth.argsort(stable=True)
        sizes = depth.bincount().tolist()
        position = order.argsort()
        steps = x.flatten(0, 1).index_select(0, order).split(sizes)
        outputs, state, start = [], None, 0
        for inputs, parents in zip(
            steps, position[parent[order]].split(sizes), strict=True
        ):
            if state is not None:
                state = tuple(part.index_select(0, parents - start) for part in state)
                start += len(outputs[-1])
            state = self.dilated(inputs, state)
            outputs.append(state[0])
        return torch.cat(outputs).index_select(0, position).view_as(x)


def nearest_earlier(windows: Windows, session: Tensor) -> tuple[Tensor, Tensor]:
    """Return (B, n) each check-in's parent in its session, and its number of ancestors.

    Of places within a metre of each other the latest is the parent. A session's first
    check-in, like padding, is its own.
    """
    steps = windows.steps
    allowed = (session[:, :, None] == session[:, None]).tril(-1) & windows.mask[
        ..., None
    ]
    metres = (pairwise_km(windows.xyz, windows.xyz) * 1000).round()
    nearest = len(steps) - 1 - metres.masked_fill(~allowed, torch.inf).flip(2).argmin(2)
    parent = torch.where(allowed.any(2), nearest, steps)
    depth, ancestor = (parent != steps).long(), parent
    for _ in range(len(steps).bit_length()):  # pointer doubling
        depth, ancestor = (
            depth + depth.gather(1, ancestor),
            ancestor.gather(1, ancestor),
        )
    return parent, depth
