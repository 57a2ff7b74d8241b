"""Sessions, three-way splits and the published protocols."""

from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_frame_equal
from sklearn.model_selection import cross_val_score

from poiest import (
    InputError,
    InputWarning,
    LeakError,
    Pipeline,
    TemporalSplit,
    compare,
    evaluate,
    make_baseline,
    rank_targets,
    ranking_scorer,
    read_checkins,
    split_by_time,
)
from poiest.metrics import _protocol
from poiest.metrics._ranks import held_out
from poiest.model_selection import EvaluationProtocol, add_sessions
from tests.models import small, table
from tests.test_examples import run  # noqa: F401

TARGETS = ["all", "last_of_session", "last_of_user"]
SESSIONS = EvaluationProtocol(targets="last_of_session", known_only=True)


@pytest.fixture(scope="module")
def parts(city):
    """Shuffled parts; the test rows have a new user and a new POI."""
    checkins = add_sessions(city).sample(frac=1, random_state=0)
    train, validation, test = split_by_time(checkins, 0.1, validation_size=0.1)
    return train[(train["user"] != 3) & (train["poi"] != 7)], validation, test


@pytest.fixture(scope="module")
def model(parts):
    return make_baseline("frequency").fit(parts[0])


def test_sessions_are_cut_at_longer_gaps_and_between_users():
    ann = table("abcde", [0, 60, 121, 121, 400])
    checkins = pd.concat([ann, table("ab", [400, 410], "bob")], ignore_index=True)
    assert add_sessions(checkins, "1h")["session"].tolist() == [0, 0, 1, 1, 2, 3, 3]
    backwards = add_sessions(checkins[::-1], "1h").sort_index()
    assert pd.factorize(backwards["session"])[0].tolist() == [0, 0, 1, 1, 2, 3, 3]
    with pytest.warns(InputWarning, match="1 check-ins in 1 short sessions"):
        kept = add_sessions(checkins, "1h", min_length=2)
    assert kept.index.tolist() == [0, 1, 2, 3, 5, 6]
    assert "session" not in checkins
    theirs = pl.from_pandas(checkins.rename(columns={"user": "who"}))
    kept, report = add_sessions(
        theirs, "1h", min_length=2, columns={"user": "who"}, return_report=True
    )
    assert kept["session"].to_list() == [0, 0, 1, 1, 3, 3]
    assert report == {"checkins": 1, "sessions": 1}


@pytest.mark.parametrize(
    ("call", "parameter"),
    [
        (lambda rows: add_sessions(rows, 24), "gap"),
        (lambda rows: add_sessions(rows, min_length=9), "min_length"),
        (lambda rows: split_by_time(rows, 1, validation_size=4), "validation_size"),
        (lambda rows: split_by_time(rows, 1, validation_size=0), "validation_size"),
        (lambda rows: EvaluationProtocol(targets="last"), "targets"),
        (lambda rows: EvaluationProtocol(max_history=0), "max_history"),
    ],
)
def test_bad_settings_are_named(call, parameter):
    with pytest.raises(InputError) as error:
        call(table("abcde"))
    assert error.value.parameter == parameter


def test_ties_stay_on_the_earlier_side_of_both_cuts():
    checkins = table("abcdefgh", [0, 1, 1, 2, 3, 3, 4, 5])
    parts = split_by_time(checkins, 3, validation_size=4)
    assert ["".join(part["poi"]) for part in parts] == ["abc", "def", "gh"]


def plainly(protocol, train, validation, test):
    """Return each target's label and the labels of its history."""
    everything = pd.concat([train, validation, test]).sort_values("time")
    targets = test.sort_values("time")
    if protocol.targets != "all":
        targets = targets.groupby(protocol.targets.removeprefix("last_of_")).tail(1)
    if protocol.known_only:
        targets = targets.query("user in @train.user and poi in @train.poi")
    histories = {}
    for label, target in test[test.index.isin(targets.index)].iterrows():
        keep = (everything["user"] == target["user"]) & (
            everything["time"] < target["time"]
        )
        if protocol.history == "session":
            own = everything["session"] == target["session"]
            keep &= everything.index.isin(train.index) | own
        histories[label] = everything[keep].tail(protocol.max_history or len(keep))
    return histories


@pytest.mark.parametrize(
    ("targets", "history", "max_history"),
    list(product(TARGETS, ["all", "session"], [None, 1, 6])),
)
def test_targets_and_histories_are_the_protocols(
    model, parts, targets, history, max_history
):
    protocol = EvaluationProtocol(
        targets=targets,
        history=history,
        max_history=max_history,
        known_only=max_history == 1,
    )
    _, X, queries, labels = held_out(
        model, parts[2], query_time=False, protocol=protocol, validation=parts[1]
    )
    expected = plainly(protocol, *parts)
    assert labels.tolist() == list(expected)
    for label, start, stop in zip(labels, queries.start, queries.stop, strict=True):
        pois = [*expected[label]["poi"], parts[2].loc[label, "poi"]]
        assert X.pois.ids[X.poi[start : stop + 1]].tolist() == pois


@pytest.mark.filterwarnings("ignore::poiest.InputWarning")
def test_ranks_are_those_of_predict_topk_on_the_limited_history(parts):
    train, validation, test = parts
    model = small("sanst", pointer=True).fit(train)
    protocol = EvaluationProtocol(
        targets="last_of_user", history="session", max_history=4
    )
    ranks = rank_targets(model, test, protocol=protocol, validation=validation)
    histories = plainly(protocol, *parts)
    ranked = model.predict_topk(pd.concat(histories.values()), k=999)
    targets = test.loc[list(histories)].query("user in @ranked.user")
    shown = targets.merge(ranked, on=["user", "poi"], how="left")["rank"]
    assert ranks["rank"][targets.index].tolist() == shown.fillna(np.inf).tolist()
    revisits = [test["poi"][i] in set(rows["poi"]) for i, rows in histories.items()]
    assert ranks["revisit"].tolist() == revisits


def test_every_way_of_measuring_agrees(model, parts):
    train, validation, test = parts
    options = {"protocol": SESSIONS, "validation": validation}
    ranks = rank_targets(model, test, **options)
    whole = rank_targets(model, pd.concat([validation, test]))
    assert_frame_equal(ranks, whole.loc[ranks.index])
    mrr = pytest.approx((1 / ranks["rank"]).mean())
    assert evaluate(model, test, **options)["mrr"] == mrr
    assert ranking_scorer("mrr", **options)(model, test) == mrr
    assert (
        compare({}, train, test, metrics=["mrr"], **options)["mrr"]["frequency"] == mrr
    )
    theirs = {"protocol": SESSIONS, "validation": pl.from_pandas(validation)}
    assert evaluate(model, pl.from_pandas(test), **theirs)["mrr"] == mrr
    folds = cross_val_score(
        make_baseline("frequency"),
        pd.concat([train, test]),
        cv=TemporalSplit(1, test_size=len(test)),
        scoring=ranking_scorer("mrr", **options),
    )
    assert folds[0] == mrr


def test_a_files_own_session_ids_may_repeat_between_users(model, parts):
    test = parts[2]
    ids = test.groupby("user")["session"].rank("dense").astype(str)
    theirs = test.drop(columns="session").assign(trajectory_id=ids)
    protocol = EvaluationProtocol(
        targets="last_of_session", known_only=True, session="trajectory_id"
    )
    assert_frame_equal(
        rank_targets(model, theirs, protocol=protocol),
        rank_targets(model, test, protocol=SESSIONS),
    )
    with pytest.raises(InputError, match="add_sessions"):
        evaluate(model, theirs, protocol=SESSIONS)


def test_requests_follow_their_test_rows(model, parts):
    _, validation, test = parts
    requests = test[["user"]].assign(candidates=[[poi] for poi in test["poi"]])
    protocol = EvaluationProtocol(targets="last_of_session", max_history=30)
    options = {"protocol": protocol, "validation": validation}
    free = rank_targets(model, test, **options)["rank"]
    told = rank_targets(model, test, requests=requests[::-1], **options)["rank"]
    assert told.tolist() == np.where(np.isinf(free), np.inf, 1).tolist()


def test_leaks_are_refused(model, parts):
    train, validation, test = parts
    for fitted in ([train, validation], [train, test], parts):
        leaky = make_baseline("frequency").fit(pd.concat(fitted))
        with pytest.raises(LeakError):
            evaluate(leaky, test, protocol=SESSIONS, validation=validation)
    with pytest.raises(LeakError, match="comes before"):
        evaluate(model, validation, validation=test)
    for copied in (test, pd.concat([validation, test.nsmallest(1, "time")])):
        with pytest.raises(LeakError, match="is also one"):
            ranking_scorer(validation=copied)(model, test)
    assert 0 < ranking_scorer(validation=validation)(model, train) < 1


def test_unusable_rows_are_refused(model, parts, monkeypatch):
    _, validation, test = parts
    with pytest.raises(InputError, match="'session'"):
        evaluate(model, test, validation=validation.drop(columns="session"))
    with pytest.raises(InputError, match="leaves none"):
        evaluate(model, test[test["user"] == 3], protocol=SESSIONS)
    monkeypatch.setattr(_protocol, "MAX_COPIED_CHECKINS", 100)
    with pytest.raises(InputError, match="past the limit"):
        evaluate(model, test, protocol=EvaluationProtocol(history="session"))


def test_the_published_cuts_of_foursquare_nyc(real_data):
    checkins = read_checkins(real_data / "nyc.parquet")
    checkins, _ = add_sessions(checkins, min_length=3, return_report=True)
    train, validation, test = split_by_time(checkins, 0.1, validation_size=0.1)
    model = make_baseline("frequency", min_visitors=1).fit(train)
    figures = evaluate(model, test, protocol=SESSIONS, validation=validation)
    assert (len(checkins), figures["n_targets"]) == (105_558, 1_392)


def test_the_example_writes_its_tables_and_resumes(run, city, monkeypatch):  # noqa: F811
    rows = add_sessions(city.groupby("user").head(12), "72h")
    rows.rename(columns={"session": "trajectory_id"}).to_parquet("city.parquet")
    first = run("protocols.py", "city.parquet", "--max-epochs", "1")
    assert "the file's trajectory_id" in first
    for stem in ("sessions", "sessions_short_history", "gnpr_sid"):
        rows = pd.read_csv(f"results/city_{stem}.csv", index_col=0).index
        assert {"mobility, told the time", "sanst, pointer"} < set(rows)
    monkeypatch.setattr(Pipeline, "fit", None)  # a second run must fit nothing
    assert run("protocols.py", "city.parquet", "--max-epochs", "1") == first
