"""What the training loop asks of a next-POI network, and the windows that it reads."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from poiest._primitives.geo import EARTH_RADIUS_KM


class NextVisitTime(NamedTuple):
    """When the next visit takes place, at m positions of each window, in minutes."""

    gap: Tensor  # (B, m) since the position's check-in, or NaN if it is not told
    clock: Tensor  # (B, m) since 1970, on the local clock
    earlier_clock: Tensor  # (B, n) the same clock at the window's check-ins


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
    asked : NextVisitTime or None
        The time of the next visit: after each position in training, else after the last.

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
    asked: NextVisitTime | None = None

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


@torch.no_grad()
def pairwise_km(a: Tensor, b: Tensor) -> Tensor:
    """Return (..., m, n) great-circle km; the rows of a and b end in unit vectors."""
    a, b = a[..., -3:] / 2, (b[..., -3:].mT / 2).contiguous()
    x, y, z = ((a[..., i, None] - b[..., i, None, :]).float() for i in range(3))
    haversine = x.square_().addcmul_(y, y).addcmul_(z, z)
    return haversine.clamp_(max=1).sqrt_().asin_().mul_(2 * EARTH_RADIUS_KM)


class Pointing(NamedTuple):
    """What a pointer adds to the softmax at m positions of each window."""

    shares: Tensor  # (B, m, 1 + n) log shares of the softmax and of each check-in
    revisit: Tensor  # (B, m, 1) added to the softmax's logits of the POIs so far


class NextPOIModule(nn.Module):
    """A network that embeds POIs, encodes windows and scores one against the other.

    Two naming rules let shared code serve every network. Parameters whose names end
    in ``table`` are embeddings, which the L2 penalty covers. Those whose names start
    with ``poi_`` or ``user_`` have one row for each POI or user, follow their ids
    through a warm start, and are read with `lookup`. The same holds for the constructor's
    arguments, among which ``n_pois`` and ``n_users`` count those rows.

    See Also
    --------
    SequenceModule : A simpler base, with an example.

    Examples
    --------
    >>> from poiest import make_checkins, make_sanst
    >>> from poiest.nn import NextPOIModule
    >>> pipe = make_sanst(dim=8, max_epochs=1).fit(make_checkins(20, 50, 600))
    >>> isinstance(pipe["model"].net_.module_, NextPOIModule)
    True
    """

    poi_table: nn.Parameter

    sparse = False  # whether `lookup` leaves sparse gradients
    reads_time = False  # whether its scores depend on ``windows.asked``
    n_loads = 0  # tells a cache of `embed`'s vectors that the weights were replaced

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Load weights as any torch module does, and count that."""
        self.n_loads += 1
        return super().load_state_dict(*args, **kwargs)

    def lookup(self, table: Tensor, codes: Tensor) -> Tensor:
        """Return rows of a per-POI or per-user table."""
        return nn.functional.embedding(codes, table, sparse=self.sparse)

    def embed(self, poi: Tensor) -> Tensor:
        """Return (C, D) vectors for (C,) codes of fitted POIs."""
        return self.lookup(self.poi_table, poi)

    def embed_unknown(self, blank: Tensor, geohash: Tensor | None) -> Tensor:
        """Return vectors for POIs that were not fitted; ``blank`` is (C, D) zeros."""
        return blank

    def forward(self, inputs: Tensor, windows: Windows, last: bool = False) -> Tensor:
        """Return states (B, n, S), or (B, 1, S) if ``last``, from (B, n, D) vectors."""
        raise NotImplementedError

    def score(self, states: Tensor, vectors: Tensor) -> Tensor:
        """Score (..., T, S) states against (..., C, D) vectors, giving (..., T, C)."""
        return states @ vectors.mT  # STUIC-SAN eq. 19, SANST eq. 3

    def point(
        self, states: Tensor, inputs: Tensor, windows: Windows, last: bool = False
    ) -> Pointing | None:
        """Return the attention over the window's own POIs, if the network has any."""
        return None

    def learns_from(self, windows: Windows, targets: Tensor) -> Tensor:
        """Return (B, n) true at the positions whose targets count in the loss."""
        return windows.mask


class SequenceModule(NextPOIModule):
    """A network with a causal state at every position.

    A subclass sets ``poi_table``, as with `new_table`, and writes `states`. A POI's
    score is the dot product of its vector with the state.

    Parameters
    ----------
    dim : int
        The width of a POI's vector.
    dropout : float
        The rate of the layer ``self.dropout``.

    See Also
    --------
    poiest.NeuralRecommender : Trains such a module, and has an example.

    Examples
    --------
    >>> from poiest.nn import SequenceModule, new_table
    >>> class LastPOI(SequenceModule):
    ...     def __init__(self, n_pois, dim):
    ...         super().__init__(dim, dropout=0.1)
    ...         self.poi_table = new_table(n_pois, dim)
    ...     def states(self, inputs, windows):
    ...         return self.dropout(inputs)
    """

    def __init__(self, dim: int, dropout: float) -> None:
        super().__init__()
        self.dim, self.dropout = dim, Dropout(dropout)

    def states(self, inputs: Tensor, windows: Windows) -> Tensor:
        """Return (B, n, S) causal states from (B, n, D) POI vectors."""
        raise NotImplementedError

    def forward(self, inputs: Tensor, windows: Windows, last: bool = False) -> Tensor:
        states = self.states(inputs, windows)
        return windows.last(states) if last else states


def new_table(rows: int, dim: int, std: float = 0.1) -> nn.Parameter:
    """Return an embedding table of small random numbers."""
    return nn.Parameter(torch.empty(rows, dim).normal_(std=std))


class Dropout(nn.Module):
    """Dropout at a rate rounded to 1/256, which takes one random byte a value.

    On a CPU, `torch.nn.Dropout` spends longer drawing than attention spends attending.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.cut = min(round(rate * 256), 255)

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.cut):
            return x
        words = x.new_empty((x.numel() + 7) // 8, dtype=torch.int64)
        draws = words.random_(-(2**63), None).view(torch.uint8)[: x.numel()]
        keep = draws.view(x.shape).to(x.dtype).ge_(self.cut)
        return x * keep.mul_(256 / (256 - self.cut))
