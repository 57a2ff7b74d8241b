"""Losses, the optimizer, and how a network is fitted."""

import numpy as np
import pandas as pd
import pytest
import torch
from skorch.callbacks import Callback, EarlyStopping, LRScheduler
from torch.nn.functional import cross_entropy, logsigmoid
from torch.testing import assert_close

from poiest import CheckinSequencer, load, make_sanst, make_stuic_san, save
from poiest._training.windows import WindowSet
from poiest.nn import LOSSES, RowwiseAdam, STUICSANModule
from poiest.recommenders import _neural
from tests.models import PAPERS, small, table


def window_set(X, **options):
    options = {"batch_size": 8, "whole_history": True, "validate": False} | options
    return WindowSet(X, np.random.default_rng(0), **options)


@pytest.fixture
def batch(train):
    torch.manual_seed(0)
    X = CheckinSequencer(max_len=30).fit_transform(train)
    _, (windows, targets) = next(window_set(X, batch_size=64).batches("cpu"))
    module = STUICSANModule(X.n_known, 30, 8, 1, 1, 0.0, None)
    module.poi_table.data *= 4
    logits = module(module.poi_table[windows.poi], windows) @ module.poi_table.T
    assert not windows.mask.all()
    return torch.tensor(X.pois.count), (module, windows, targets), logits


@pytest.mark.parametrize(
    ("loss", "tolerance"), [("softmax", 1e-5), ("sampled_softmax", 2e-3)]
)
def test_softmax_losses_are_the_cross_entropy(batch, loss, tolerance):
    counts, (_, windows, targets), logits = batch
    exact = cross_entropy(logits[windows.mask], targets[windows.mask], reduction="sum")
    assert_close(LOSSES[loss](counts, 2_000)(*batch[1]), exact, rtol=tolerance, atol=0)


def test_bce_is_equation_20(batch):
    counts, (_, windows, targets), logits = batch
    loss = LOSSES["bce"](counts, 2)
    torch.manual_seed(1)
    negatives, _ = loss.draw(torch.cat([windows.poi[:, :1], targets], 1))
    terms = logsigmoid(logits.gather(2, targets[..., None]))[..., 0]
    terms += logsigmoid(-logits.gather(2, negatives)).sum(2)
    torch.manual_seed(1)
    assert_close(loss(*batch[1]), -terms[windows.mask].sum())


def test_bce_negatives_are_uniform_over_unvisited_pois():
    torch.manual_seed(0)
    visited = torch.tensor([[5, 0, 2, 2, 3, 5], [0, 1, 2, 3, 4, 5]])
    negatives, exist = LOSSES["bce"](torch.ones(6), 1_000).draw(visited)
    shares = negatives[0].flatten().bincount(minlength=6) / 5_000
    assert_close(shares, torch.tensor([0, 0.5, 0, 0, 0.5, 0]), atol=0.02, rtol=0)
    assert exist.tolist() == [True, False]


def test_sparse_steps_equal_adam_on_their_rows_and_leave_the_rest():
    torch.manual_seed(0)
    start = torch.randn(5, 3)
    ours, theirs = start.clone().requires_grad_(), start.clone().requires_grad_()
    for weights, kind in [(ours, RowwiseAdam), (theirs, torch.optim.Adam)]:
        optimizer = kind([weights], lr=0.1, weight_decay=0.1)
        for _ in range(4):
            optimizer.zero_grad()
            rows = torch.nn.functional.embedding(
                torch.tensor([1, 3, 1]), weights, sparse=weights is ours
            )
            rows.sin().sum().backward()
            optimizer.step()
    assert_close(ours[[1, 3]], theirs[[1, 3]])
    assert_close(ours[[0, 2, 4]], start[[0, 2, 4]])


@pytest.mark.parametrize("name", ["sanst", "arnn"])
def test_large_catalogues_learn_with_sparse_steps(name, train, monkeypatch):
    monkeypatch.setattr(_neural, "_DENSE_UPDATE_POIS", 0)
    net = small(name, max_epochs=4, batch_size=4, patience=None).fit(train)[-1].net_
    assert net.module_.sparse
    assert net.history[-1, "train_loss"] < net.history[0, "train_loss"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "bcdefghij"),
        ({"validate": True}, "bcdefghi"),
        ({"whole_history": False}, "ghij"),
    ],
)
def test_an_epoch_has_each_target_once_and_never_a_held_out_one(options, expected):
    X = CheckinSequencer(max_len=4).fit_transform(table("abcdefghij"))
    data = window_set(X, **options)
    for _ in range(5):
        targets = torch.cat([t[w.mask] for _, (w, t) in data.batches("cpu")])
        assert "".join(sorted(X.pois.ids[targets.numpy()])) == expected


@pytest.mark.parametrize("name", PAPERS)
@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_falls(name, loss, train):
    history = (
        small(name, loss=loss, max_epochs=4, patience=None).fit(train)[-1].net_.history
    )
    assert history[-1, "train_loss"] < history[0, "train_loss"]


@pytest.mark.parametrize("averaging", [0, 2])
def test_early_stopping_restores_the_best_weights(train, averaging):
    pipe = small(
        "sanst", max_epochs=60, patience=2, learning_rate=0.1, averaging=averaging
    )
    # Validation ranks every POI, so none may be private.
    train = train.drop(columns="category")
    pipe.set_params(sequence__min_visitors=1)
    scores = pipe.fit(train)[-1].net_.history[:, "valid_ndcg"]
    assert len(scores) == np.argmax(scores) + 3 < 60
    users = train.groupby("user")
    latest = users.cumcount(ascending=False) < (
        users["poi"].transform("size") // 10
    ).clip(lower=1)
    assert pipe.score(train[latest]) == pytest.approx(max(scores))


def test_a_second_fit_starts_afresh_and_a_warm_one_goes_on(train, tmp_path):
    pipe = small("stuic_san", batch_size=4, patience=None)
    first = pipe.fit(train)[-1].net_.history[:, "train_loss"]
    assert pipe.fit(train)[-1].net_.history[:, "train_loss"] == first
    save(pipe, tmp_path / "model")
    for model in (pipe, load(tmp_path / "model")):
        losses = model.set_params(model__warm_start=True).fit(train)[-1].net_.history
        assert losses[:2, "train_loss"] == first
        assert losses[3, "train_loss"] < first[1]
    with pytest.raises(ValueError, match="warm_start=True cannot go on"):
        pipe.set_params(model__dim=4).fit(train)


@pytest.mark.parametrize("name", ["sanst", "fpmc"])
def test_a_warm_start_keeps_weights_with_their_ids(name, train):
    pipe = small(name).fit(train[train["user"] >= 10])
    before = pipe.predict_topk(users=[20], k=1000).set_index("poi")["score"]
    pipe.set_params(model__warm_start=True, model__learning_rate=1e-9).fit(train)
    after = pipe.predict_topk(users=[20], k=1000).set_index("poi")["score"]
    assert len(after) > len(before)
    pd.testing.assert_series_equal(after[before.index], before, atol=1e-4)


def test_a_diverging_loss_is_an_error(train):
    with pytest.raises(FloatingPointError, match="Lower learning_rate"):
        small("sanst", learning_rate=1e30).fit(train)


class CtrlC(Callback):
    def on_batch_end(self, net, **kwargs):
        raise KeyboardInterrupt


def test_ctrl_c_is_not_swallowed(train):
    with pytest.raises(KeyboardInterrupt):
        small("sanst", callbacks=[CtrlC()]).fit(train)


def test_skorch_callbacks_work(train):
    callbacks = [
        LRScheduler("StepLR", step_size=1, gamma=0.5),
        EarlyStopping(patience=2, threshold=0.9),
    ]
    net = small("sanst", callbacks=callbacks, max_epochs=9).fit(train)[-1].net_
    assert net.history[:, "event_lr"] == [0.01, 0.005, 0.0025]


def test_progress_goes_to_stderr_when_asked(train, capsys):
    small("sanst").fit(train)
    assert capsys.readouterr() == ("", "")
    small("sanst", verbose=1).fit(train)
    out, err = capsys.readouterr()
    assert not out
    assert "2/2" in err


def test_l2_shrinks_the_tables(train):
    free, held = (
        small("stuic_san", l2=l2).fit(train)[-1].net_.module_ for l2 in (0, 1)
    )
    assert held.poi_table.norm() < 0.8 * free.poi_table.norm()


NO_CLIP = {"clip": "passthrough"}


@pytest.mark.parametrize(
    ("name", "switches", "tables", "width"),
    [
        ("stuic_san", {}, [4097, 5001], 8),
        ("stuic_san", {"clip__group_by": "length"}, [4097, 5001], 8),
        ("stuic_san", NO_CLIP, [4097, 5001], 8),
        ("stuic_san", NO_CLIP | {"intervals__max_distance": 0}, [4097], 8),
        ("stuic_san", NO_CLIP | {"intervals": "passthrough"}, [], 8),
        ("sanst", {}, [4], 24),
        ("sanst", {"model__time_window": 0}, [], 24),
        ("sanst", {"geohash": "passthrough"}, [4], 8),
    ],
    ids=["SAN", "LE", "SP", "TE", "SE", "SANST", "SANS", "SANT"],
)
def test_variants(name, switches, tables, width, train, held_out):
    pipe = small(name).set_params(**switches).fit(train)
    encoder = pipe[-1].net_.module_.encoder
    assert [len(relation.key_table) for relation in encoder.relations] == tables
    assert encoder.norm.normalized_shape == (width,)
    assert pipe.score(held_out) > 0


@pytest.mark.parametrize("make", [make_sanst, make_stuic_san])
def test_the_paper_preset_trains_and_yields_to_keywords(make, train):
    model = make(preset="paper", max_epochs=1).fit(train)[-1]
    assert (model.loss, model.n_blocks, len(model.net_.history)) == ("bce", 2, 1)
    with pytest.raises(ValueError, match="preset"):
        make(preset="best")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_missing_gpu_is_an_error(train):
    with pytest.raises(ValueError, match="device='cuda' is not available"):
        small("sanst", device="cuda").fit(train)


@pytest.mark.parametrize("device", ["cpu:0", torch.device("cpu", 0)])
def test_the_cpu_may_have_an_index(device, train):
    expected = small("sanst", device="cpu").fit(train).predict_topk()
    assert small("sanst", device=device).fit(train).predict_topk().equals(expected)


@pytest.mark.parametrize(
    ("device", "reason"),
    [("mps", "float64"), ("cuda:99", "CUDA device"), ("cpu:a", "name"), ("tpu", "CPU")],
)
def test_other_devices_get_their_true_reason(device, reason, train):
    with pytest.raises(ValueError, match=reason):
        small("sanst", device=device).fit(train)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.filterwarnings("ignore:.*changes nothing")
@pytest.mark.parametrize(
    ("name", "params"),
    [
        *((name, {"pointer": on}) for name in PAPERS for on in (False, True)),
        ("lstpm", {}),
    ],
)
def test_a_model_from_the_gpu_answers_alike_on_the_cpu(name, params, train, tmp_path):
    pipe = small(name, device="auto", **params).fit(train)
    assert pipe[-1].net_.module_.poi_table.is_cuda
    save(pipe, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert not loaded[-1].net_.module_.poi_table.is_cuda
    for question in ({}, {"k": 999, "at": "2025-01-01"}):
        there, here = (
            m.predict_topk(train, **question)["score"] for m in (pipe, loaded)
        )
        np.testing.assert_allclose(there, here, atol=1e-2)
