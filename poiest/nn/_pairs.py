"""Table look-ups for pairs of check-ins, without (B, n, n, d) tensors.

Attention needs two products with a relation's table T:

- for keys, ``q[i] . T[bucket[i, j]]``, one number for each pair;
- for values, ``sum_j a[i, j] T[bucket[i, j]]``, one vector for each query.

The second is ``embedding_bag`` and the first is its adjoint, so each one's backward
pass is the other. Only causal pairs below the cap are listed: the rest share one
row, which cancels in the softmax and enters the output once for each query.
"""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding, embedding_bag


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
        rows = torch.arange(size * n_heads * n_queries, device=cap.device)
        self.row_start = torch.searchsorted(self.flat, rows * n_keys, out_int32=True)
        self.cap = (cap[:, None] * n_heads + head).repeat_interleave(n_queries)

    def logits(self, queries: Tensor, table: Tensor) -> Tensor:
        """Return each listed pair's term, less that of its query's capped pairs."""
        capped = (queries * embedding(self.cap, table)).sum(1)
        return _Dot.apply(queries, table, self) - capped.index_select(0, self.row)

    def values(self, attention: Tensor, table: Tensor) -> Tensor:
        """Return (rows, d) table rows averaged by attention whose rows sum to 1."""
        weights = attention.flatten().index_select(0, self.flat)
        listed = weights.new_zeros(len(self.cap)).index_add(0, self.row.long(), weights)
        capped = (1 - listed)[:, None] * embedding(self.cap, table)
        return _Bag.apply(weights, table, self) + capped

    def bag(self, weights: Tensor, table: Tensor) -> Tensor:
        """Sum ``weights[p] * table[bucket[p]]`` over the pairs of each query."""
        return embedding_bag(
            self.bucket, table, self.row_start, mode="sum", per_sample_weights=weights
        )

    def dot(self, vectors: Tensor, table: Tensor) -> Tensor:
        """Return ``vectors[row[p]] . table[bucket[p]]``, as the adjoint of `bag`."""
        with torch.enable_grad():
            weights = table.new_zeros(len(self.bucket), requires_grad=True)
            bags = self.bag(weights, table.detach())
        return torch.autograd.grad(bags, weights, vectors.contiguous())[0]

    def table_gradient(self, weights: Tensor, vectors: Tensor, size: int) -> Tensor:
        """Sum ``weights[p] * vectors[row[p]]`` over the pairs in each bucket."""
        buckets, order, rows = self._by_bucket
        every = torch.arange(size, dtype=buckets.dtype, device=buckets.device)
        return embedding_bag(
            rows,
            vectors.contiguous(),
            torch.searchsorted(buckets, every, out_int32=True),
            mode="sum",
            per_sample_weights=weights.index_select(0, order),
        )

    @cached_property
    def _by_bucket(self) -> tuple[Tensor, Tensor, Tensor]:
        buckets, order = self.bucket.sort(stable=True)
        return buckets, order, self.row.index_select(0, order)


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
