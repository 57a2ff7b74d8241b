"""The small networks, their guard against strange inputs, and the loss of a choice."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from poiest import make_checkins
from poiest._engine.features import Features
from poiest._training.tasks import Choice, score_lists
from poiest.nn import RankerModule, RateModule
from tests.models import small


def randomized(module):
    torch.manual_seed(0)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    module.standardize(torch.rand(500, 5), torch.rand(500, 2))
    return module


def test_the_ranker_is_its_formula():
    module = randomized(RankerModule(5, 2, hidden=7))
    w = {name: tensor.double().numpy() for name, tensor in module.state_dict().items()}
    features, context = 0.1 + 0.8 * torch.rand(6, 5), 0.1 + 0.8 * torch.rand(3, 2)
    query = torch.tensor([0, 0, 0, 2, 2, 2])
    logits, of_lists = (
        out.detach().numpy() for out in module(features, context, query)
    )
    for i, q in enumerate(query):
        x, c = np.split(
            (np.append(features[i], context[q]) - w["mean"]) * w["scale"], [5]
        )
        summary = np.maximum(w["context.0.weight"] @ c + w["context.0.bias"], 0)
        shift, slopes = np.split(
            w["context.2.weight"] @ summary + w["context.2.bias"], [7]
        )
        hidden = np.maximum(w["first.weight"] @ x + shift, 0)
        hidden = np.maximum(w["second.weight"] @ hidden + w["second.bias"], 0)
        assert logits[i] == pytest.approx(
            w["out.weight"][0] @ hidden + 0.1 * slopes @ x, 1e-4
        )
        assert of_lists[q] == pytest.approx(
            w["rest.weight"][0] @ summary + w["rest.bias"][0], 1e-4
        )


@pytest.mark.parametrize(
    ("module", "last"),
    [
        (RankerModule(5, 2, hidden=8), torch.arange(3)),
        (RateModule(5, 2, 3, 4, hidden=8), torch.ones(3, 1, 3, 4)),
    ],
)
def test_an_input_beyond_training_reads_as_its_bound_and_a_gap_as_its_mean(
    module, last
):
    module = randomized(module)
    wild = torch.tensor([[-50.0], [1e6], [torch.nan]]).expand(3, 7)
    tame = torch.stack([module.low, module.high, module.mean])
    assert module.low.min() >= -1e-6
    assert module.high.max() <= 1 + 1e-6
    torch.testing.assert_close(
        *(module(x[:, :5], x[:, 5:], last) for x in (wild, tame))
    )


def test_a_choice_has_the_cross_entropy_of_a_softmax():
    module = randomized(RankerModule(5, 2, hidden=8))
    batch = {
        "features": torch.rand(5, 5),
        "context": torch.rand(3, 2),
        "query": torch.tensor([0, 0, 0, 2, 2]),
        "prior": torch.randn(5),
        "rest": torch.randn(3),
        "chosen": torch.tensor([0.0, 1, 0, 0, 0]),
    }
    logits, rest = module(batch["features"], batch["context"], batch["query"])
    logits, rest = logits + batch["prior"], rest + batch["rest"]
    expected = [
        cross_entropy(
            torch.cat([logits[batch["query"] == q], rest[[q]]]), torch.tensor(label)
        )
        for q, label in enumerate([1, 0, 2])
    ]
    torch.testing.assert_close(Choice().losses(module, batch), torch.stack(expected))


@pytest.mark.parametrize("name", ["mobility", "discovery", "sanst"])
def test_weights_that_are_loaded_after_an_answer_count(name, tmp_path):
    checkins = make_checkins(40, 120, 1_400)
    model, other = (small(name, random_state=seed).fit(checkins) for seed in (0, 1))
    before = model.predict_topk(users=[0])["score"]
    other[-1].net_.save_params(f_params=tmp_path / "weights")
    model[-1].net_.load_params(f_params=tmp_path / "weights")
    after = model.predict_topk(users=[0])["score"]
    assert not np.allclose(before, after)
    np.testing.assert_allclose(after, other.predict_topk(users=[0])["score"], rtol=1e-5)


@pytest.mark.parametrize("n_candidates", [0, 40, 5_000])
def test_lists_score_as_in_training_however_many_they_are(n_candidates):
    module, rng = RankerModule(5, 2, hidden=8), np.random.default_rng(0)
    features = rng.normal(size=(n_candidates, 5)).astype(np.float32)
    features[::7, 2] = np.nan
    query = np.sort(rng.integers(3, 60, n_candidates))
    lists = Features(features, rng.normal(size=(70, 2)).astype(np.float32), query)
    net = SimpleNamespace(module_=module)
    score_lists(net, lists)  # which must not keep the weights from before training
    expected = randomized(module)(*map(torch.from_numpy, lists))
    for given, wanted in zip(score_lists(net, lists), expected, strict=True):
        np.testing.assert_allclose(given, wanted.detach(), atol=1e-4)
