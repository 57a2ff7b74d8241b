"""The causal self-attention encoder that both papers and their variants share."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from poiest.nn._intervals import Relation
from poiest.nn._module import Dropout
from poiest.nn._pairs import Pairs
from poiest.nn._windows import Windows


class View(NamedTuple):
    """What m queries of each window see."""

    bias: Tensor  # broadcasts to (B, H, m, n): 0 for a visible key, else -inf
    pairs: list[Pairs]


class KeyValueTable(nn.Module):
    """One table added to the keys and one added to the values."""

    def __init__(self, size: int, dim: int) -> None:
        super().__init__()
        # Zeros, so that a bucket that training never reaches adds nothing.
        self.key_table = nn.Parameter(torch.zeros(size, dim))
        self.value_table = nn.Parameter(torch.zeros(size, dim))


def attend(
    q: Tensor, k: Tensor, v: Tensor, view: View, tables: Sequence[tuple[Tensor, Tensor]]
) -> tuple[Tensor, Tensor]:
    """Return the output and the weights of relation-aware attention.

    STUIC-SAN eq. 13-15 and SANST eq. 6-7. ``q`` is (B, H, m, d), ``k`` and ``v`` are
    (B, H, n, d), and ``tables`` holds a key and a value table for each relation.
    """
    width = q.shape[-1]
    q = q * width**-0.5
    logits = (q @ k.mT + view.bias).flatten()
    for pairs, (keys, _) in zip(view.pairs, tables, strict=True):
        terms = pairs.logits(q.reshape(-1, width), keys.view(-1, width))
        logits = logits.scatter_add_(0, pairs.flat, terms)
    weights = logits.view(*q.shape[:3], -1).softmax(-1)
    out = weights @ v
    for pairs, (_, values) in zip(view.pairs, tables, strict=True):
        out = out + pairs.values(weights, values.view(-1, width)).view_as(out)
    return out, weights


class Block(nn.Module):
    """Attention and a feed-forward network, each normalised and residual (eq. 16-18)."""

    def __init__(self, dim: int, n_heads: int, dropout: float) -> None:
        super().__init__()
        self.n_heads = n_heads
        self.norm = nn.LayerNorm(dim)
        self.query, self.key, self.value = (
            nn.Linear(dim, dim, bias=False) for _ in range(3)
        )
        # Values start as copies of the inputs. With tied POI vectors the model then
        # begins by recommending places from the history, which saves many epochs.
        self.value.weight = nn.Parameter(3 * torch.eye(dim))
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(dim), nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, dim)
        )
        self.dropout = Dropout(dropout)

    def forward(
        self,
        x: Tensor,
        asking: Tensor | None,
        positions: tuple[Tensor, Tensor] | None,
        view: View,
        tables: Sequence[tuple[Tensor, Tensor]],
    ) -> tuple[Tensor, Tensor]:
        """Update ``asking`` (B, m, d), or all of ``x`` (B, n, d), by attending to x."""
        normed = self.norm(x)
        q = self.query(normed if asking is None else self.norm(asking))
        k, v = self.key(normed), self.value(normed)
        if positions is not None:
            k, v = k + positions[0], v + positions[1]
        q, k, v = (
            t.unflatten(2, (self.n_heads, -1)).transpose(1, 2) for t in (q, k, v)
        )
        out, weights = attend(q, k, v, view, tables)
        x = x if asking is None else asking
        x = x + self.dropout(out.transpose(1, 2).flatten(2))
        return x + self.dropout(self.feed_forward(x)), weights


class CausalEncoder(nn.Module):
    """Stacked attention blocks over any number of relations.

    Parameters
    ----------
    dim, max_len, n_blocks, n_heads : int
    dropout : float
    table_sizes : sequence of int
        The number of buckets of each relation. All blocks share the tables.
    positions : {"input", "attention"}
        Add position embeddings to the input (SASRec, SANST), or to the keys and
        values (TiSASRec, STUIC-SAN eq. 10).
    """

    def __init__(
        self,
        dim: int,
        max_len: int,
        n_blocks: int,
        n_heads: int,
        dropout: float,
        table_sizes: Sequence[int],
        positions: str,
    ) -> None:
        super().__init__()
        self.max_len, self.n_heads = max_len, n_heads
        self.position_table = self.positions = None
        if positions == "input":
            self.position_table = nn.Parameter(torch.zeros(max_len, dim))
        else:
            self.positions = KeyValueTable(max_len, dim)
        self.relations = nn.ModuleList(KeyValueTable(n, dim) for n in table_sizes)
        self.blocks = nn.ModuleList(
            Block(dim, n_heads, dropout) for _ in range(n_blocks)
        )
        self.dropout = Dropout(dropout)
        self.norm = nn.LayerNorm(dim)

    def forward(
        self, x: Tensor, windows: Windows, relations: Sequence[Relation], last: bool
    ) -> tuple[Tensor, list[Tensor]]:
        """Return (B, n, d) states, or (B, 1, d) if ``last``, and each block's weights."""
        # The latest check-in has the last position, as if padded in front.
        place = windows.steps + (self.max_len - windows.length[:, None])
        place = place.clamp_(max=self.max_len - 1)
        positions = None
        if self.positions is not None:
            positions = (
                nn.functional.embedding(place, self.positions.key_table),
                nn.functional.embedding(place, self.positions.value_table),
            )
        elif self.position_table is not None:
            x = x + nn.functional.embedding(place, self.position_table)
        x = self.dropout(x)
        tables = [(r.key_table, r.value_table) for r in self.relations]
        view, attention = None, []
        for block in self.blocks:
            asking = None
            if last and block is self.blocks[-1]:
                asking, view = windows.last(x), self._view(windows, relations, True)
            elif view is None:
                view = self._view(windows, relations, False)
            x, weights = block(x, asking, positions, view, tables)
            attention.append(weights)
        return self.norm(x), attention

    def _view(
        self, windows: Windows, relations: Sequence[Relation], last: bool
    ) -> View:
        steps = windows.steps
        visible = windows.mask[:, None] if last else (steps[:, None] >= steps)[None]
        # Padding attends like any query, but its pairs are not worth listing.
        wanted = visible if last else visible & windows.mask[:, :, None]
        pairs = [
            Pairs(windows.last(buckets) if last else buckets, cap, wanted, self.n_heads)
            for buckets, cap in relations
        ]
        return View(torch.where(visible, 0.0, -torch.inf)[:, None], pairs)
