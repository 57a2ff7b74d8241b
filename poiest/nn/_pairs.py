"""Table look-ups for pairs of check-ins, without (B, n, n, d) tensors.

Attention needs two products with a relation's table T:

- for keys, ``q[i] . T[bucket[i, j]]``, one number for each pair;
- for values, ``sum_j a[i, j] T[bucket[i, j]]``, one vector for each query.

The second is ``embedding_bag`` and the first is its adjoint, so each one's backward
pass is the other. Only causal pairs below the cap are listed: the rest share one
row, which cancels in the softmax and enters the output once for each query.
"""

import warnings
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding, embedding_bag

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
        return _Dot.apply(queries, table, self) - capped.gather(0, self.row.long())

    def values(self, attention: Tensor, table: Tensor) -> Tensor:
        """Return (rows, d) table rows averaged by attention whose rows sum to 1."""
        weights = attention.flatten().gather(0, self.flat)
        listed = weights.new_zeros(len(self.row_start)).scatter_add(
            0, self.row.long(), weights
        )
        capped = (1 - listed).view(len(self.cap), -1, 1) * embedding(self.cap, table)
        return _Bag.apply(weights, table, self) + capped.flatten(0, 1)

    def bag(self, weights: Tensor, table: Tensor) -> Tensor:
        """Sum ``weights[p] * table[bucket[p]]`` over the pairs of each query."""
        return embedding_bag(
            self.bucket, table, self.row_start, mode="sum", per_sample_weights=weights
        )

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

    def table_gradient(self, weights: Tensor, vectors: Tensor, size: int) -> Tensor:
        """Sum ``weights[p] * vectors[row[p]]`` over the pairs in each bucket."""
        bucket, row, cell = self._cells
        return embedding_bag(
            row,
            vectors.contiguous(),
            _starts(bucket, size),
            mode="sum",
            per_sample_weights=weights.new_zeros(len(row)).scatter_add_(
                0, cell, weights
            ),
        )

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


def _starts(ordered: Tensor, n: int) -> Tensor:
    """Return where each of 0 to n - 1 starts among sorted values."""
    values = torch.arange(n, dtype=ordered.dtype, device=ordered.device)
    return torch.searchsorted(ordered, values, out_int32=True)


class _Dot(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, table: Tensor, pairs: Pairs) -> Tensor:
        ctx.pairs, ctx.operands = pairs, (vectors.detach(), table.detach())
        return pairs.dot(*ctx.operands)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        vectors, table = ctx.operands
        table_grad = ctx.pairs.table_gradient(grad, vectors, len(table))
        return ctx.pairs.bag(grad, table), table_grad, None


class _Bag(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, table: Tensor, pairs: Pairs) -> Tensor:
        # Detached operands let embedding_bag take its forward-only fast path.
        ctx.pairs, ctx.operands = pairs, (weights.detach(), table.detach())
        return pairs.bag(*ctx.operands)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        weights, table = ctx.operands
        table_grad = ctx.pairs.table_gradient(weights, grad, len(table))
        return ctx.pairs.dot(grad, table), table_grad, None
