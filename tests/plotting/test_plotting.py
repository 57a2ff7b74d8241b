"""Charts show the right numbers."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV

import poiest
from tests.models import small


@pytest.fixture(scope="module")
def model(train):
    return small("stuic_san").fit(train)


def test_training_curves_go_on_the_given_axes(model):
    _, ax = plt.subplots()
    assert poiest.plot_training(model, ax=ax) is ax
    assert ax.lines[0].get_ydata().tolist() == model[-1].net_.history[:, "train_loss"]
    assert (
        ax.figure.axes[1].lines[0].get_ydata().tolist()
        == model[-1].net_.history[:, "valid_ndcg"]
    )


def test_comparison(train, held_out):
    result = poiest.compare({"$\\frac$ é": small("ucf")}, train, held_out)
    ax = poiest.plot_comparison(result)
    ax.figure.canvas.draw()
    names = [label.get_text() for label in ax.get_yticklabels()]
    spans = [segment[:, 0] for segment in ax.collections[0].get_segments()]
    np.testing.assert_allclose(
        spans, result.loc[names, ["ndcg@10_low", "ndcg@10_high"]]
    )


def test_search(train):
    grid = {"model__n_neighbours": [10, 2], "sequence__max_len": [1, 2]}
    search = GridSearchCV(small("ucf"), grid, cv=poiest.LeaveLastOut()).fit(train)
    ax = poiest.plot_search(search, "model__n_neighbours")
    assert [label.get_text() for label in ax.get_xticklabels()] == ["2", "10"]
    assert (
        ax.lines[1].get_ydata().tolist()
        == search.cv_results_["mean_test_score"][[2, 0]].tolist()
    )
    with pytest.raises(ValueError, match="param must be one of"):
        poiest.plot_search(search, "dim")


def test_attention_is_causal_and_sums_to_one(model, train):
    history = train.head(5).copy()
    history.loc[history.index[-1], ["poi", "name"]] = [10**6, "$\\frac$"]
    ax = poiest.plot_attention(model, history)
    ax.figure.canvas.draw()
    weights = ax.images[0].get_array()
    np.testing.assert_allclose(weights.sum(axis=1), 1, rtol=1e-5)
    assert (weights.mask == ~np.tri(5, dtype=bool)).all()
    assert ax.get_yticklabels()[-1].get_text() == "$\\frac$"


def test_regression(model):
    ax, clip = poiest.plot_regression(model), model["clip"]
    lines = [np.polyfit(*line.get_data(), 1) for line in ax.lines]
    np.testing.assert_allclose(lines, np.column_stack([clip.slopes_, clip.intercepts_]))
    assert all(len(points.get_offsets()) for points in ax.collections)
