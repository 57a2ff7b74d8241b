"""Model files. `test_common.py` round-trips every recommender."""

import json
import os
import pickle
import stat
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from models import NAMES, small
from pandas.testing import assert_frame_equal
from sklearn import pipeline
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import FunctionTransformer
from skorch.callbacks import EpochTimer

from poiest import LeaveLastOut, load, predict_topk, save
from poiest.persistence._file import _digest

RELEASED = sorted(Path(__file__).parent.glob("released/format*/*.poiest"))


@pytest.fixture
def path(train, tmp_path):
    save(small("markov").fit(train), tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize(
    "file", RELEASED, ids=lambda file: f"{file.parent.name}-{file.stem}"
)
def test_released_files_open_and_answer_as_they_did(file):
    expected = json.loads((file.parent / "answers.json").read_text())[file.stem]
    ranked = load(file).predict_topk(users=[0, 1], k=3, at="2025-01-01 19:00")
    assert ranked["poi"].tolist() == expected["poi"]
    np.testing.assert_allclose(ranked["score"], expected["score"], rtol=1e-3, atol=1e-4)


def test_every_kind_of_model_has_a_released_file():
    assert {file.stem for file in RELEASED} == set(NAMES)


def test_a_search_over_scikit_learns_pipeline(train, tmp_path):
    pipe = pipeline.Pipeline(small("ucf", random_state=np.random.RandomState(0)).steps)
    search = GridSearchCV(
        pipe, {"model__n_neighbours": np.array([1, 3])}, cv=LeaveLastOut()
    )
    save(search.fit(train), tmp_path / "model")
    assert_frame_equal(
        predict_topk(load(tmp_path / "model"), train), predict_topk(search, train)
    )


@pytest.mark.parametrize(
    "dtype", ["int32", "uint64", "Int64", "float64", "str", "string", "category"]
)
def test_ids_keep_their_type(dtype, train, tmp_path):
    train = train.astype({"user": dtype, "poi": dtype})
    model = small("markov").fit(
        train.assign(name=train["name"].where(train["lat"] > 48))
    )
    save(model, tmp_path / "model")
    assert_frame_equal(
        load(tmp_path / "model").predict_topk(train), model.predict_topk(train)
    )


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_only_the_owner_can_read_it(path):
    path.chmod(0o644)
    save(load(path), path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_failure_midway_leaves_the_old_file(path, train, monkeypatch):
    def disk_full(descriptor):
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        save(small("popular").fit(train), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("name", ["frequency", "sanst", "mobility_with_sanst", "fpmc"])
def test_a_model_to_hand_on_has_no_users(name, train, tmp_path):
    train = train.assign(user="secret" + train["user"].astype(str))
    model, path = small(name).fit(train), tmp_path / "model"
    save(model, path, histories=False)
    content, a_time = path.read_bytes(), model[0].sequences_.time[7].tobytes()
    assert b"secret" not in content
    assert a_time not in content
    history = train[train["user"] == "secret3"].assign(user="new")
    assert_frame_equal(
        load(path).predict_topk(history), model.predict_topk(history), atol=1e-5
    )
    assert len(model.predict_topk(users=["secret3"])) == 10
    with pytest.raises(ValueError, match="histories=False"):
        load(path).predict_topk(users=["secret3"])


def test_what_cannot_be_saved(train, tmp_path):
    with pytest.raises(ValueError, match="made of its users' visits"):
        save(small("ucf").fit(train), tmp_path / "model", histories=False)
    with pytest.raises(TypeError, match="FunctionTransformer"):
        save(
            pipeline.make_pipeline(FunctionTransformer(), small("markov")).fit(train),
            tmp_path / "model",
        )
    assert not list(tmp_path.iterdir())
    with pytest.warns(UserWarning, match="callbacks are code"):
        save(small("sanst", callbacks=[EpochTimer()]).fit(train), tmp_path / "model")


def rewrite(path, old=b"", new=b"", **metadata):
    arrays = safetensors.numpy.load_file(path)
    arrays["description"] = np.frombuffer(
        arrays["description"].tobytes().replace(old, new), np.uint8
    )
    metadata = {
        "format": "poiest",
        "version": "1",
        "sha256": _digest(arrays),
    } | metadata
    return safetensors.numpy.save(arrays, metadata)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: b"", "not a poiest model file"),
        (lambda path: pickle.dumps(load(path)), "not a poiest model file"),
        (
            lambda path: safetensors.numpy.save({"x": np.ones(1)}),
            "not a poiest model file",
        ),
        (lambda path: path.read_bytes()[:-50], "cut short"),
        (lambda path: path.read_bytes().replace(b"Cafe", b"Cave"), "damaged"),
        (lambda path: rewrite(path, version="2"), "version 2, newer.*Upgrade"),
        (
            lambda path: rewrite(path, b"CountingRecommender", b"pathlib.Path"),
            "damaged",
        ),
    ],
)
def test_bad_files(path, spoil, message):
    path.write_bytes(spoil(path))
    with pytest.raises(ValueError, match=message):
        load(path)
