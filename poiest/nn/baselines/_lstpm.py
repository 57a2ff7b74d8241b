"""LSTPM (Sun et al., 2020). A session is a calendar day."""

import torch
from torch import Tensor, nn

from poiest._primitives.time import HOUR, is_weekend
from poiest.nn._module import SequenceModule, new_table
from poiest.nn._windows import Windows, pairwise_km


def time_slot(hour: Tensor) -> Tensor:
    """Map hours since 1970 to 24 weekday slots and 24 weekend slots."""
    return hour % 24 + 24 * is_weekend(hour * HOUR)


class LSTPMModule(SequenceModule):
    """Long-term preference from past sessions, short-term from the current one."""

    slot_similarity: Tensor

    def __init__(
        self, n_pois: int, dim: int, dropout: float, slot_similarity: Tensor
    ) -> None:
        super().__init__(dim, dropout)
        self.register_buffer("slot_similarity", slot_similarity, persistent=False)
        self.poi_table = new_table(n_pois, dim)
        self.poi_bias = nn.Parameter(torch.zeros(n_pois, 1))
        self.past = nn.LSTM(dim, dim, batch_first=True)
        self.current = nn.LSTMCell(dim, dim)
        self.dilated = nn.LSTMCell(dim, dim)
        self.plain_projection = nn.Linear(dim, dim, bias=False)
        self.geo_projection = nn.Linear(dim, dim, bias=False)
        self.out = nn.Linear(2 * dim, dim)

    def embed(self, poi: Tensor) -> Tensor:
        tables = (self.poi_table, self.poi_bias)
        return torch.cat([self.lookup(table, poi) for table in tables], 1)

    def score(self, states: Tensor, vectors: Tensor) -> Tensor:
        return states @ vectors[..., :-1].mT + vectors[..., -1:].mT

    def states(self, inputs: Tensor, windows: Windows) -> Tensor:
        x = self.dropout(inputs[..., :-1] * self.dim**0.5)
        day = windows.day
        opens = day.diff(prepend=day[:, :1] - 1) != 0
        session, goes_on = opens.cumsum(1) - 1, ~opens & windows.mask
        current = run_along(self.current, x, windows.steps - goes_on.long())
        dilated = run_along(self.dilated, x, nearest_earlier(windows, session))
        short = (current + dilated) / 2
        long = self.long_term(self.past(x)[0], current, windows, session)
        return self.out(self.dropout(torch.cat([long, short], 2)))

    def long_term(
        self, past: Tensor, current: Tensor, windows: Windows, session: Tensor
    ) -> Tensor:
        """Attend to earlier sessions, then again with weights that fall with distance."""
        member = nn.functional.one_hot(session).float()  # (B, n, S)
        earlier = torch.arange(member.shape[2], device=past.device) < session[..., None]
        # Within a session, check-ins count by how like the current time slot theirs is.
        slot = time_slot(windows.hour)
        within = self.slot_similarity[slot[:, :, None], slot[:, None]].exp()
        within = within / (within @ member @ member.mT)

        def non_local(query: Tensor, scale: Tensor | float) -> Tensor:
            logits = (query @ past.mT * within) @ member * scale
            weights = logits.masked_fill(~earlier, -1e9).softmax(2) * earlier
            return (weights @ member.mT * within) @ past

        today = (member @ member.mT).tril()
        summary = self.plain_projection(
            non_local(today @ current / today.sum(2, True), 1.0)
        )
        centres = nn.functional.normalize(member.double().mT @ windows.xyz, dim=2)
        closeness = 1 / (1 + pairwise_km(windows.xyz, centres))
        return self.geo_projection(non_local(summary + current, closeness))


def run_along(cell: nn.LSTMCell, x: Tensor, parent: Tensor) -> Tensor:
    """Run an LSTM over (B, n, d) in which each step goes on from its (B, n) parent.

    A step that is its own parent starts from zero.
    """
    size, n, _ = x.shape
    depth, ancestor = (parent != torch.arange(n, device=x.device)).long(), parent
    for _ in range(n.bit_length()):  # pointer doubling
        depth = depth + depth.gather(1, ancestor)
        ancestor = ancestor.gather(1, ancestor)
    # All steps at one depth of the tree are taken together.
    sizes = depth.flatten().bincount().tolist()
    order = depth.flatten().argsort(stable=True)
    position = order.argsort()
    parent = (parent + n * torch.arange(size, device=x.device)[:, None]).flatten()
    levels = zip(
        x.flatten(0, 1).index_select(0, order).split(sizes),
        position[parent[order]].split(sizes),
        strict=True,
    )
    outputs, state, start = [], None, 0
    for inputs, parents in levels:
        if state is not None:
            state = tuple(part.index_select(0, parents - start) for part in state)
            start += len(outputs[-1])
        state = cell(inputs, state)
        outputs.append(state[0])
    return torch.cat(outputs).index_select(0, position).view_as(x)


def nearest_earlier(windows: Windows, session: Tensor) -> Tensor:
    """Return (B, n) the position of the nearest earlier check-in of each one's session.

    Of places within a metre of each other the latest wins. A session's first check-in,
    like padding, gets its own position.
    """
    steps = windows.steps
    allowed = (session[:, :, None] == session[:, None]).tril(-1)
    allowed &= windows.mask[..., None]
    metres = (pairwise_km(windows.xyz, windows.xyz) * 1000).round()
    nearest = len(steps) - 1 - metres.masked_fill(~allowed, torch.inf).flip(2).argmin(2)
    return torch.where(allowed.any(2), nearest, steps)
