"""Model files. `test_common.py` round-trips every recommender."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.numpy
from pandas.testing import assert_frame_equal
from sklearn import pipeline
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import FunctionTransformer
from skorch.callbacks import EpochTimer

from poiest import (
    InputError,
    LeaveLastOut,
    Pipeline,
    POITable,
    load,
    make_checkins,
    predict_topk,
    save,
)
from poiest.persistence._file import _digest
from poiest.persistence._schema import FORMAT_VERSION
from tests.models import NAMES, small
from tests.write_released import MODELS, answer

RELEASED = sorted(Path(__file__).parents[1].glob("released/format*/*.poiest"))


@pytest.fixture
def path(train, tmp_path):
    save(small("markov").fit(train), tmp_path / "model")
    return tmp_path / "model"


def private_in_format_2(pois):
    unstated = pois.home | (~pois.listed & (pois.visitors < 2))
    return np.where(pois.listed_private < 0, unstated, pois.listed_private > 0)


PRIVACY_WHEN_WRITTEN = {
    "format1": lambda pois: np.zeros(len(pois), dtype=bool),
    "format2": private_in_format_2,
}


@pytest.mark.parametrize(
    "file", RELEASED, ids=lambda file: f"{file.parent.name}-{file.stem}"
)
def test_released_files_open_and_answer_as_they_did(file, monkeypatch):
    expected = json.loads((file.parent / "answers.json").read_text())[file.stem]
    if rule := PRIVACY_WHEN_WRITTEN.get(file.parent.name):
        monkeypatch.setattr(POITable, "private", property(rule))
    # Format 1's answers came from counting a move from a history's first POI to itself.
    is_rough = file.parent.name == "format1" and "mobility" in file.stem
    model, tolerance = load(file), 1e-2 if is_rough else 1e-3
    ranked = answer(file.stem, model)
    if file.parent.name == "format3" and file.stem == "trip_planner":
        # Its day had no mealtimes. The stops that are still in it last as long.
        now, then = (
            dict(zip(*plan.values(), strict=True)) for plan in (ranked, expected)
        )
        assert {poi: now[poi] for poi in (0, 4, 15)}.items() <= then.items()
        return
    if file.parent.name in ("format2", "format3") and file.stem == "forecaster":
        # Its level now corrects itself, which may swap POIs that were close.
        assert len(set(ranked["poi"]) ^ set(expected["poi"])) <= 2
        assert np.corrcoef(ranked["score"], expected["score"])[0, 1] > 0.98
        return
    assert ranked["poi"] == expected["poi"]
    assert np.allclose(ranked["score"], expected["score"], rtol=tolerance, atol=1e-4)


@pytest.mark.filterwarnings("ignore:Some answers have fewer")
@pytest.mark.parametrize("name", [name for name in NAMES if name != "discovery"])
def test_format_1_is_whole_and_keeps_private_places_private(name, tmp_path):
    checkins = make_checkins(6, 24, 360 if "mobility" in name else 90)
    model = load(RELEASED[0].parents[1] / "format1" / f"{name}.poiest")
    ranked = model.predict_topk(k=99)
    visitors = checkins.groupby("poi")["user"].unique()
    public = (visitors.map(len) >= 3) & (
        checkins.groupby("poi")["category"].first() != "Home"
    )
    for user, shown in ranked.groupby("user")["poi"]:
        allowed = public | np.array([user in users for users in visitors])
        assert set(shown) == set(visitors.index[allowed])
    assert_frame_equal(
        model.predict_topk(checkins, k=99).sort_values(
            ["user", "rank"], ignore_index=True
        ),
        ranked.sort_values(["user", "rank"], ignore_index=True),
        atol=1e-5,
    )
    save(model, tmp_path / "model")
    assert_frame_equal(load(tmp_path / "model").predict_topk(k=99), ranked)
    later = checkins.tail(3).assign(time=pd.Timestamp("2025-01-01"))
    assert len(model.partial_fit(later).forget([0]).predict_topk(k=2)) == 10


def test_every_kind_of_model_has_a_released_file():
    current = f"format{FORMAT_VERSION}"
    assert {f.stem for f in RELEASED if f.parent.name == current} == set(MODELS)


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
def test_a_failure_midway_leaves_the_old_file(path, train, monkeypatch):
    def disk_full(descriptor):
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        save(small("popular").fit(train), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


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
        "version": str(FORMAT_VERSION),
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
        (lambda path: rewrite(path, version="99"), "version 99, newer.*Upgrade"),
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


def test_steps_of_two_loaded_models_are_refused(train, tmp_path):
    for name, rows in [("small", train.head(200)), ("large", train)]:
        save(small("markov").fit(rows), tmp_path / name)
    sequencer, model = load(tmp_path / "small")[0], load(tmp_path / "large")[-1]
    with pytest.raises(InputError, match="not fitted on the same check-ins"):
        Pipeline([("sequence", sequencer), ("model", model)]).predict_topk()


def test_a_catalogue_with_a_multiindex_is_saved(train, tmp_path):
    venues = train.drop_duplicates("poi")[["poi", "category", "name"]].assign(
        private=False
    )
    venues = venues.set_index(["category", "poi"])
    save(
        small("popular").set_params(sequence__pois=venues).fit(train),
        tmp_path / "model",
    )
    assert_frame_equal(load(tmp_path / "model")[0].pois, venues)
