"""The causal self-attention encoder that both papers and their variants share.

Attention needs two products with a relation's table T:

- for keys, ``q[i] . T[bucket[i, j]]``, one number for each pair;
- for values, ``sum_j a[i, j] T[bucket[i, j]]``, one vector for each query.

The second is ``embedding_bag`` and the first is its adjoint, so each one's backward
pass is the other. Only causal pairs below the cap are listed: the rest share one
row, which cancels in the softmax and enters the output once for each query.
"""

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, embedding_bag

from poiest.nn._intervals import Relation
from poiest.nn._module import Dropout, Windows

# torch warns once in a process that CSR tensors are in beta. Users cannot act on that.
with warnings.catch_warnings(action="ignore"):
    torch.zeros(1, 1).to_sparse_csr()


class Pairs:
    """The listed pairs of one relation, for every head.

    Parameters
    ----------
    buckets : Tensor of shape (B, m, n)
    cap : Tensor of shape (B,)
    visible : Tensor that broadcasts to (B, m, n)
        Which keys each query may attend to.
    n_heads : int
        Head h of bucket k is row ``k * n_heads + h`` of the tables passed in later.
    """

    def __init__(
        self, buckets: Tensor, cap: Tensor, visible: Tensor, n_heads: int
    ) -> None:
        size, n_queries, n_keys = buckets.shape
        head = torch.arange(n_heads, dtype=cap.dtype, device=cap.device)
        listed = (buckets < cap[:, None, None]).logical_and_(visible)
        if n_heads > 1:  # (B, H, m, n)
            listed = listed[:, None].expand(-1, n_heads, -1, -1)
            buckets = buckets[:, None] * n_heads + head[:, None, None]
        self.flat = listed.flatten().nonzero()[:, 0]
        self.bucket = buckets.flatten().index_select(0, self.flat)
        self.row = self.flat.int() // n_keys
        self.row_start = _starts(self.row, size * n_heads * n_queries)
        self.cap = (cap[:, None] * n_heads + head).view(-1, 1)  # (B * H, 1)

    def logits(self, queries: Tensor, table: Tensor) -> Tensor:
        """Return each listed pair's term, less that of its query's capped pairs."""
        by_window = queries.view(len(self.cap), -1, table.shape[1])
        capped = (by_window * embedding(self.cap, table)).sum(2).flatten()
        return _Product.apply(queries, table, self) - capped.gather(0, self.row.long())

    def values(self, attention: Tensor, table: Tensor) -> Tensor:
        """Return (rows, d) table rows averaged by attention whose rows sum to 1."""
        weights = attention.flatten().gather(0, self.flat)
        listed = weights.new_zeros(len(self.row_start)).scatter_add(
            0, self.row.long(), weights
        )
        capped = (1 - listed).view(len(self.cap), -1, 1) * embedding(self.cap, table)
        return _Product.apply(weights, table, self) + capped.flatten(0, 1)

    def bag(self, weights: Tensor, table: Tensor) -> Tensor:
        """Sum ``weights[p] * table[bucket[p]]`` over the pairs of each query."""
        return _bag(self.bucket, self.row_start, weights, table)

    def dot(self, vectors: Tensor, table: Tensor) -> Tensor:
        """Return ``vectors[row[p]] . table[bucket[p]]``, the adjoint of `bag`."""
        bucket, row, cell = self._cells
        pattern = torch.sparse_csr_tensor(
            _starts(bucket, len(table) + 1),
            row,
            table.new_zeros(len(row)),
            (len(table), len(vectors)),
            check_invariants=False,
        )
        dots = torch.sparse.sampled_addmm(pattern, table, vectors.contiguous().T)
        return dots.values().index_select(0, cell)

    def table_gradient(self, weights: Tensor, vectors: Tensor, table: Tensor) -> Tensor:
        """Sum ``weights[p] * vectors[row[p]]`` over the pairs in each bucket."""
        bucket, row, cell = self._cells
        summed = weights.new_zeros(len(row)).scatter_add_(0, cell, weights)
        return _bag(row, _starts(bucket, len(table)), summed, vectors.contiguous())

    @cached_property
    def _cells(self) -> tuple[Tensor, Tensor, Tensor]:
        """The distinct (bucket, query) cells in order, and each pair's cell."""
        bucket, order = self.bucket.sort(stable=True)
        row = self.row.index_select(0, order)
        new = torch.ones_like(bucket, dtype=torch.bool)
        new[1:] = (bucket.diff() | row.diff()).bool()
        first = new.nonzero()[:, 0]
        cell = torch.empty_like(order).scatter_(0, order, new.cumsum(0) - 1)
        return bucket.index_select(0, first), row.index_select(0, first), cell


def _bag(index: Tensor, starts: Tensor, weights: Tensor, table: Tensor) -> Tensor:
    return embedding_bag(index, table, starts, mode="sum", per_sample_weights=weights)


def _starts(ordered: Tensor, n: int) -> Tensor:
    """Return where each of 0 to n - 1 starts among sorted values."""
    values = torch.arange(n, dtype=ordered.dtype, device=ordered.device)
    return torch.searchsorted(ordered, values, out_int32=True)


class _Product(torch.autograd.Function):
    """`Pairs.bag` of (pairs,) weights or `Pairs.dot` of (rows, d) vectors, with a table."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, table: Tensor, pairs: Pairs) -> Tensor:
        # Detached operands let embedding_bag take its forward-only fast path.
        ctx.pairs, ctx.operands = pairs, (x.detach(), table.detach())
        return (pairs.bag if x.ndim == 1 else pairs.dot)(*ctx.operands)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        pairs, (x, table) = ctx.pairs, ctx.operands
        if x.ndim == 1:
            return pairs.dot(grad, table), pairs.table_gradient(x, grad, table), None
        return pairs.bag(grad, table), pairs.table_gradient(grad, x, table), None


class View(NamedTuple):
    """The keys that m queries of each window may attend to, and their relations."""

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
