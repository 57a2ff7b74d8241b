"""The networks that the two papers compare with."""

import torch
from torch import Tensor, nn

from poiest._primitives.time import HOUR, is_weekend
from poiest.nn._module import SequenceModule, Windows, new_table, pairwise_km

_OUTSIDE = 100.0  # finite, so that POIs outside the region still have an order

_CONTEXT_MINUTES = 6 * 60

_MINUTE_KNOTS = (0.0, 60.0, 360.0, 1440.0)  # the last one ends the time window
_KM_KNOTS = (0.0, 1.0, 5.0, 25.0)
_LAGS = 3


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


class CarryingModule(PersonalModule):
    """A network whose POI vectors end in columns that are given rather than learned."""

    given: Tensor

    def __init__(
        self, given: Tensor, n_factors: int, n_users: int, dim: int, dropout: float
    ) -> None:
        super().__init__(n_users, dim, dropout)
        self.register_buffer("given", given, persistent=False)
        self.poi_table = new_table(len(given), n_factors * dim)

    def embed(self, poi: Tensor) -> Tensor:
        return torch.cat([self.lookup(self.poi_table, poi), self.given[poi]], 1)


class FPMCModule(CarryingModule):
    """FPMC (Rendle et al., 2010) and FPMC-LR (Cheng et al., 2013).

    User x next POI plus last POI x next POI, within a region if one is given.
    """

    def __init__(
        self,
        poi_xyz: Tensor,
        n_users: int,
        dim: int,
        dropout: float,
        region_km: float | None,
    ) -> None:
        # A POI's factors: against the user, against the last POI, as the last POI.
        super().__init__(poi_xyz, 3, n_users, dim, dropout)
        self.region_km = region_km

    def states(self, inputs: Tensor, windows: Windows) -> Tensor:
        factors = torch.cat([self.users(windows), inputs[..., 2 * self.dim : -3]], 2)
        return torch.cat([self.dropout(factors), windows.xyz.float()], 2)

    def score(self, states: Tensor, vectors: Tensor) -> Tensor:
        scores = states[..., :-3] @ vectors[..., : 2 * self.dim].mT
        if self.region_km is None:
            return scores
        return scores - _OUTSIDE * (pairwise_km(states, vectors) > self.region_km)

    def learns_from(self, windows: Windows, targets: Tensor) -> Tensor:
        """Leave out the moves that end outside the region."""
        if self.region_km is None:
            return windows.mask
        km = pairwise_km(windows.xyz[:, :, None], self.given[targets][:, :, None])
        return windows.mask & (km[..., 0, 0] <= self.region_km)


class PRMEModule(CarryingModule):
    """PRME-G (Feng et al., 2015).

    Squared distances in a preference and a sequence space, stretched by km.
    """

    def __init__(
        self, poi_xyz: Tensor, n_users: int, dim: int, dropout: float, alpha: float
    ) -> None:
        super().__init__(poi_xyz, 2, n_users, dim, dropout)  # preference, then sequence
        self.alpha = alpha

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
        return -square * (1 + pairwise_km(states, vectors)).sqrt().sqrt()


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


class POI2VecModule(CarryingModule):
    """POI2Vec (Feng et al., 2017).

    The last hours' POIs choose a path down a geographic tree, then a POI.
    """

    def __init__(
        self, poi_regions: Tensor, n_users: int, dim: int, dropout: float, levels: int
    ) -> None:
        super().__init__(poi_regions, 2, n_users, dim, dropout)  # as context, as choice
        self.depth = 2 * levels
        self.nodes = nn.Linear(dim, 2**self.depth - 1)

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
    """ST-RNN (Liu et al., 2016).

    A recurrent layer fed recent POIs through time and distance matrices.
    """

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


def time_slot(hour: Tensor) -> Tensor:
    """Map hours since 1970 to 24 weekday slots and 24 weekend slots."""
    return hour % 24 + 24 * is_weekend(hour * HOUR)


class LSTPMModule(SequenceModule):
    """LSTPM (Sun et al., 2020). A session is a calendar day.

    Long-term preference from past sessions, short-term from the current one.
    """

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


class ARNNModule(PersonalModule):
    """ARNN (Guo et al., 2020).

    An LSTM over POIs, the hour, and attention over each POI's graph neighbours.
    """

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
