"""The fast attention against the papers' formulas written plainly."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from poiest import CheckinSequencer
from poiest._training.windows import to_windows
from poiest.nn import Relation
from poiest.nn._encoder import Pairs, View, attend
from poiest.nn._intervals import day_relation
from poiest.nn._module import Dropout
from poiest.nn._self_attention import GeohashLSTM
from tests.models import small, table


def dense_attention(q, k, v, buckets, tables):
    """Eq. 13-15 with (B, H, n, n, d) tensors."""
    size, heads, n, width = q.shape
    keys, values = k[:, :, None], v[:, :, None]
    for bucket, (key_table, value_table) in zip(buckets, tables, strict=True):
        shape = (size, n, n, heads, width)
        keys = keys + key_table[bucket].view(shape).movedim(3, 1)
        values = values + value_table[bucket].view(shape).movedim(3, 1)
    logits = (q[:, :, :, None] * keys).sum(-1) / width**0.5
    weights = logits.masked_fill(torch.ones(n, n).triu(1) > 0, -torch.inf).softmax(-1)
    return (weights[..., None] * values).sum(3)


@given(
    size=st.integers(1, 3),
    n=st.integers(1, 9),
    heads=st.integers(1, 3),
    rows=st.lists(st.sampled_from([1, 2, 5, 300]), max_size=3),
    seed=st.integers(0, 1000),
)
def test_outputs_and_gradients_match_the_dense_formula(size, n, heads, rows, seed):
    torch.manual_seed(seed)

    def draw(*shape):
        return torch.randn(shape, dtype=torch.float64, requires_grad=True)

    q, k, v = (draw(size, heads, n, 4) for _ in range(3))
    tables = [(draw(r, heads * 4), draw(r, heads * 4)) for r in rows]
    relations = []
    for r in rows:
        cap = torch.randint(r, (size,), dtype=torch.int32)
        buckets = torch.randint(r, (size, n, n), dtype=torch.int32)
        relations.append(Relation(buckets.minimum(cap[:, None, None]), cap))
    causal = torch.ones(n, n, dtype=torch.bool).tril()
    pairs = [Pairs(*relation, causal, heads) for relation in relations]
    fast, _ = attend(q, k, v, View(torch.where(causal, 0, -torch.inf), pairs), tables)
    plain = dense_attention(q, k, v, [r.buckets for r in relations], tables)
    assert_close(fast, plain)
    inputs, upstream = (
        [q, k, v, *(t for pair in tables for t in pair)],
        torch.randn_like(q),
    )
    assert_close(
        torch.autograd.grad(fast, inputs, upstream),
        torch.autograd.grad(plain, inputs, upstream),
    )


@pytest.mark.parametrize("name", ["stuic_san", "sanst"])
@torch.no_grad()
def test_the_whole_network_matches_the_papers_equations(name, train):
    pipe = small(name, n_heads=2).fit(train)
    history = train[train["user"] == 4].head(9)
    module = pipe[-1].net_.module_
    encoder = module.encoder
    X = pipe[1:-1].transform(pipe[0].transform_history(history))
    windows = to_windows(X, X.queries)
    vectors = module.poi_table
    if name == "sanst":  # eq. 5
        vectors = torch.cat([vectors, module.spatial(module.geohash)], 1)
    x = vectors[windows.poi] * vectors.shape[1] ** 0.5
    key_position = value_position = 0
    if name == "sanst":
        x = x + encoder.position_table[-9:]
    else:
        key_position = encoder.positions.key_table[-9:]
        value_position = encoder.positions.value_table[-9:]
    buckets = [relation.buckets for relation in module.relations(windows)]
    tables = [(r.key_table, r.value_table) for r in encoder.relations]
    assert len(tables) == {"stuic_san": 2, "sanst": 1}[name]
    assert all(table.any() for pair in tables for table in pair)
    for block in encoder.blocks:
        h = block.norm(x)
        qkv = (
            block.query(h),
            block.key(h) + key_position,
            block.value(h) + value_position,
        )
        heads = [t.view(1, 9, 2, -1).transpose(1, 2) for t in qkv]
        x = x + dense_attention(*heads, buckets, tables).transpose(1, 2).flatten(2)
        x = x + block.feed_forward(x)
    expected = encoder.norm(x)[0, -1] @ vectors.T
    np.testing.assert_allclose(
        pipe[-1].score_pois(X, X.queries)[0], expected, atol=1e-5
    )


def test_days_are_calendar_days_clipped_to_the_window():
    X = CheckinSequencer().fit_transform(table("abcd", [0, 1439, 1441, 9000]))
    buckets = day_relation(to_windows(X, X.queries_after()), 3).buckets[0]
    assert buckets.tolist() == [[0, 0, 0, 0], [0, 0, 0, 0], [1, 1, 0, 0], [3, 3, 3, 0]]


def test_the_geohash_vector_joins_both_directions_final_states():
    torch.manual_seed(0)
    module, digits = GeohashLSTM(5, 3), torch.randint(32, (4, 12))
    outputs, _ = module.lstm(module.characters(digits.T))
    assert_close(module(digits), torch.cat([outputs[-1, :, :3], outputs[0, :, 3:]], 1))


@pytest.mark.parametrize("rate", [0.0, 0.2, 0.5, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    dropped = Dropout(rate)(torch.ones(301, 333))
    assert (dropped == 0).float().mean().item() == pytest.approx(rate, abs=0.01)
    assert dropped.mean().item() == pytest.approx(1, abs=0.03)
