"""skorch's callbacks work as they do in skorch."""

import threading

import pytest
import torch
from pandas.testing import assert_frame_equal
from skorch.callbacks import (
    Callback,
    Checkpoint,
    Freezer,
    GradientNormClipping,
    LRScheduler,
    ProgressBar,
    TensorBoard,
)
from torch.testing import assert_close

from poiest.recommenders import _neural
from tests.models import small


class Writer:
    """Like TensorBoard's writer, it cannot be copied."""

    def __init__(self):
        self.lock, self.scalars = threading.Lock(), []

    def add_scalar(self, tag, scalar_value, global_step):
        self.scalars.append((tag, global_step))

    def close(self):
        pass


@pytest.mark.parametrize("name", ["sanst", "mobility", "mobility_with_sanst"])
def test_callbacks_are_used_as_they_are(name, train):
    writer = Writer()
    pipe, callbacks = small(name), [TensorBoard(writer), ("bar", ProgressBar())]
    inner = "sequence_model__model__" * (name == "mobility_with_sanst")
    pipe[-1].set_params(**{f"{inner}callbacks": callbacks})
    pipe.fit(train)
    assert {("Loss/train_loss", 2), ("Loss/valid_loss", 2)} <= set(writer.scalars)


def test_a_checkpoint_that_loads_the_best_has_the_last_word(train, tmp_path):
    def first_epoch(net):
        return len(net.history) == 1

    checkpoint = Checkpoint(first_epoch, dirname=tmp_path, load_best=True)
    # Early stopping would prefer a later epoch, and would end on a worse one.
    pipe = small(
        "sanst", callbacks=[checkpoint], max_epochs=30, patience=1, learning_rate=0.05
    )
    expected = small("sanst", max_epochs=1, learning_rate=0.05).fit(train)
    assert_frame_equal(pipe.fit(train).predict_topk(), expected.predict_topk())


def test_load_params_changes_the_answers(train, tmp_path):
    one, other = (small("sanst", random_state=seed).fit(train) for seed in (0, 1))
    one[-1].net_.save_params(f_params=tmp_path / "weights")
    other[-1].net_.load_params(f_params=tmp_path / "weights")
    assert_frame_equal(other.predict_topk(), one.predict_topk())


@pytest.mark.parametrize("epoch", [1, 2])
def test_a_change_at_the_start_of_an_epoch_is_kept(epoch, train):
    class Fills(Callback):
        def on_epoch_begin(self, net, **kwargs):
            if len(net.history) == epoch:
                net.module_.poi_table.data.fill_(0.5)

    callbacks = [Fills(), Freezer("poi_table", at=epoch)]
    pipe = small("sanst", callbacks=callbacks, max_epochs=3, patience=None).fit(train)
    weights = pipe[-1].net_.module_.poi_table
    assert_close(weights, torch.full_like(weights, 0.5))


def test_gradients_of_a_large_catalogue_can_be_clipped(train, monkeypatch):
    expected = small("sanst", callbacks=[GradientNormClipping(0.01)]).fit(train)
    monkeypatch.setattr(_neural, "_DENSE_UPDATE_POIS", 0)
    pipe = small("sanst", callbacks=[GradientNormClipping(0.01)]).fit(train)
    assert_frame_equal(pipe.predict_topk(), expected.predict_topk())


def test_a_schedule_goes_on_through_a_warm_start(train):
    halving = LRScheduler("StepLR", step_size=1, gamma=0.5)
    pipe = small("sanst", callbacks=[halving], warm_start=True, patience=None)
    rates = pipe.fit(train).fit(train)[-1].net_.history[:, "event_lr"]
    assert rates[:2] == [0.01, 0.005]
    assert rates[3] == rates[2] / 2 < rates[1] / 2
