"""The checks. Each raises AssertionError if the recommender breaks its promise."""

import pickle
import random
import tempfile
import warnings
from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import cached_property, wraps
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.testing import assert_frame_equal, assert_series_equal
from sklearn.base import clone

from poiest._api.steps import own_steps, steps_of
from poiest._bundle import ModelBundle
from poiest._primitives.geo import distance_km, unit_vectors
from poiest._primitives.step import leaves
from poiest.datasets import make_checkins
from poiest.exceptions import InputWarning
from poiest.metrics import avoids_routine, rank_targets, ranks_new_places
from poiest.model_selection import split_last
from poiest.persistence import load, save
from poiest.pipeline import Pipeline
from poiest.preprocessing import CheckinSequencer
from poiest.recommenders import BaseRecommender


class Case:
    """What each of `CHECKS` takes. The model is fitted once, on first use.

    Parameters
    ----------
    recommender : BaseRecommender, ModelBundle or Pipeline
        Not fitted, and small enough to fit in a moment. It is given the seed 0. All parts
        of a bundle are fitted, changed and saved, and its ``next_place`` is asked.
    trusted : list of classes, default=()
        Classes that `load` needs, beyond the recommender's, its features' and its
        network's.

    See Also
    --------
    check_recommender : Runs all checks.

    Examples
    --------
    With pytest, ``@pytest.mark.parametrize("check", CHECKS)`` makes each a test.

    >>> from poiest import CountingRecommender
    >>> from poiest.testing import CHECKS, Case
    >>> CHECKS[0](Case(CountingRecommender()))
    """

    def __init__(self, recommender: Any, trusted: Iterable[type] = ()) -> None:
        if isinstance(recommender, BaseRecommender | ModelBundle):
            steps = [("sequence", CheckinSequencer()), ("model", recommender)]
        else:
            steps = recommender.steps
        self._template, self._trusted = Pipeline(steps), list(trusted)
        self.train, self.test = split_last(make_checkins(40, 120, 1_400))

    def unfitted(self) -> Pipeline:
        """Return a new, seeded copy of the pipeline."""
        pipe = clone(self._template)
        seeds = [name for name in pipe.get_params() if name.endswith("__random_state")]
        return pipe.set_params(**dict.fromkeys(seeds, 0))

    @cached_property
    def model(self) -> Pipeline:
        """The pipeline, fitted on ``train``. A check must not change it."""
        return self.unfitted().fit(self.train)

    @property
    def trusted(self) -> list[type]:
        """The classes to pass to `load`."""
        last, used = leaves(self.model)[-1], []
        for part in getattr(last, "parts_", {"": last}).values():
            model = leaves(part)[-1]
            network = getattr(getattr(model, "net_", None), "module_", None)
            used += [model, network, *(getattr(model, "features", None) or ())]
        classes = [type(value) for value in used if value is not None]
        own = [cls for cls in classes if not cls.__module__.startswith("poiest.")]
        return self._trusted + own

    def history(self, user: int) -> pd.DataFrame:
        """Return a user's training rows."""
        return self.train[self.train["user"] == user]

    def future(self, user: int, n: int = 6) -> pd.DataFrame:
        """Return rows for a user that come after everything fitted."""
        rows = self.train.sample(n, random_state=0).assign(user=user)
        time = pd.date_range("2025-01-01", periods=n, freq="5h")
        return rows.assign(time=time).reset_index(drop=True)


Check = Callable[[Case], None]

CHECKS: list[Check] = []
_ALL = 10_000
_NEW_POI = 10**6


def check_recommender(recommender: Any, *, trusted: Iterable[type] = ()) -> None:
    """Run every check of the contract on a recommender, a bundle or a pipeline.

    Parameters
    ----------
    recommender, trusted
        As for `Case`.

    Raises
    ------
    AssertionError
        At the first check that fails, with a note of what it checks.

    Examples
    --------
    >>> from poiest import CountingRecommender
    >>> from poiest.testing import check_recommender
    >>> check_recommender(CountingRecommender("recency"))
    """
    case = Case(recommender, trusted)
    for check in CHECKS:
        check(case)


def _check(function: Check) -> Check:
    @wraps(function)
    def check(case: Case) -> None:
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            try:
                function(case)
            except Exception as error:
                error.add_note(f"{function.__name__}: {function.__doc__}")
                raise

    CHECKS.append(check)
    return check


def _assert_same_scores(a: pd.DataFrame, b: pd.DataFrame) -> None:
    a, b = (t.set_index(["user", "poi"])["score"].sort_index() for t in (a, b))
    assert_series_equal(a, b, rtol=1e-4, atol=1e-4)


def _assert_is_ranking(ranked: pd.DataFrame) -> None:
    assert len(ranked), "There is no answer."
    assert ranked["rank"].tolist() == list(range(1, len(ranked) + 1))
    assert ranked["poi"].is_unique
    assert np.isfinite(ranked["score"]).all()
    assert ranked["score"].is_monotonic_decreasing


@_check
def check_no_look_ahead(case: Case) -> None:
    """A row is predicted from its past alone."""
    rows, steps = case.future(3), steps_of(case.model)

    def scores(table: pd.DataFrame, n: int) -> np.ndarray:
        X = steps.transform(table)
        return steps.model.score_pois(X, X.queries)[:n, : X.n_known]

    for row in (0, 3):
        changed = rows.copy()
        changed.loc[row:, ["poi", "lat", "lon"]] = [_NEW_POI, 10.0, 20.0]
        changed.loc[row:, "time"] = rows.loc[row, "time"] + pd.Timedelta(minutes=1)
        expected = scores(changed, row + 1)
        np.testing.assert_allclose(scores(rows, row + 1), expected, atol=1e-4)


@_check
def check_users_are_independent(case: Case) -> None:
    """A user's scores ignore the other users in the call."""
    short = case.history(5).head(3)
    stranger = short.tail(1).assign(poi=_NEW_POI, lat=48.0)
    mine = pd.concat([short, stranger])
    others = [case.train.query("user != 5"), stranger.assign(user=6, lat=40.0)]
    together = case.model.predict_topk(pd.concat([*others, mine]), k=_ALL)
    alone = case.model.predict_topk(mine, k=_ALL)
    _assert_same_scores(alone, together.query("user == 5"))


@_check
def check_requests_are_independent(case: Case) -> None:
    """A request's answer is that of its keywords, whatever else is in the batch."""
    questions: list[dict[str, Any]] = [
        {},
        {"at": "2025-01-03 19:00"},
        {"near": (48.0, 11.0), "radius_km": 2.0, "exclude_visited": True},
        {
            "near": (48.0, 11.0),
            "spread_km": 0.1,
            "where": {"category": ["Cafe", "Bar"]},
        },
        {"candidates": case.history(2)["poi"].tolist()},
    ]
    requests = pd.DataFrame(questions).assign(user=1)
    near = [question.get("near", (np.nan, np.nan)) for question in questions]
    places = pd.DataFrame(near, columns=["lat", "lon"])
    requests = requests.drop(columns="near").join(places)
    together = case.model.predict_topk(requests=requests, k=_ALL)
    for i, question in enumerate(questions):
        alone = case.model.predict_topk(users=[1], k=_ALL, **question)
        _assert_same_scores(alone, together[together["request"] == i])


@_check
def check_conditions(case: Case) -> None:
    """Conditions leave exactly the POIs that meet them."""
    every = case.model.predict_topk(users=[1], k=_ALL)
    km = distance_km(unit_vectors(every["lat"], every["lon"]), unit_vectors(48, 11))
    meets = (km <= 2) & (every["category"] == "Restaurant")
    meets &= ~every["poi"].isin(case.history(1)["poi"])
    ranked = case.model.predict_topk(
        users=[1],
        k=_ALL,
        near=(48, 11),
        radius_km=2,
        where={"category": "Restaurant"},
        exclude_visited=True,
    )
    assert set(ranked["poi"]) == set(every["poi"][meets])


@_check
def check_private_places(case: Case) -> None:
    """A home, or a place with too few visitors, is shown to no one else."""
    visitors = case.train.groupby("poi")["user"].unique()
    homes = set(case.train["poi"][case.train["category"] == "Home"])
    ranked = case.model.predict_topk(k=_ALL)
    for user, poi in zip(ranked["user"], ranked["poi"], strict=True):
        popular = len(visitors[poi]) >= case.model[0].min_visitors
        assert (popular and poi not in homes) or user in visitors[poi]


@_check
def check_ways_of_asking_agree(case: Case) -> None:
    """Histories, remembered users, any k, predict and evaluation give one ranking."""
    model, test = case.model, case.test
    ranked = model.predict_topk(case.train, k=_ALL)
    _assert_same_scores(ranked, model.predict_topk(k=_ALL))
    top = ranked[ranked["rank"] <= 5]
    assert model.predict_topk(case.train, k=5)["poi"].tolist() == top["poi"].tolist()
    assert model.predict(test).tolist() == top["poi"][top["rank"] == 1].tolist()
    shown = test.merge(ranked, on=["user", "poi"], how="left")["rank"].fillna(np.inf)
    assert rank_targets(model, test)["rank"].tolist() == shown.tolist()
    gains = np.where(shown <= 10, 1 / np.log2(shown + 1), 0)
    if ranks_new_places(model):  # only users who went to a new place count
        pois = own_steps(model).sequencer.memory_.pois
        is_routine = test["poi"].isin(pois.ids[pois.routine]) & avoids_routine(model)
        gains = gains[~(rank_targets(model, test)["revisit"].to_numpy() | is_routine)]
    np.testing.assert_allclose(model.score(test), gains.mean())


@_check
def check_same_seed_same_model(case: Case) -> None:
    """Ids' spelling and rows' order do not matter, and fit has no side effect."""

    def random_states() -> bytes:
        numpy_state = np.random.get_state()  # noqa: NPY002
        torch_state = torch.get_rng_state().tolist()
        return pickle.dumps([random.getstate(), numpy_state, torch_state])

    respelled = case.train.assign(
        user=("u" + case.train["user"].astype(str)).astype("category"),
        poi="p" + case.train["poi"].astype(str),
    ).sample(frac=1, random_state=0)
    untouched, before = respelled.copy(), random_states()
    again = case.unfitted().fit(respelled).predict_topk(users=["u1"])
    assert random_states() == before
    assert_frame_equal(respelled, untouched)
    expected = case.model.predict_topk(users=[1])
    assert again["poi"].tolist() == [f"p{poi}" for poi in expected["poi"]]
    assert again["score"].tolist() == expected["score"].tolist()


@_check
def check_odd_histories(case: Case) -> None:
    """New users, unknown POIs, single rows and equal times get an answer."""
    rows = case.history(1)
    for history in [
        rows.assign(user=999),
        rows.assign(user="guest"),
        rows.assign(poi=[*rows["poi"][:-1], _NEW_POI]),
        rows.assign(poi=_NEW_POI),
        rows.head(1),
        rows.head(0),
        rows.assign(time=rows["time"].min()),
        rows.assign(poi=rows["poi"].iloc[0]),
        rows[["poi", "time"]],
    ]:
        _assert_is_ranking(case.model.predict_topk(history, k=7, explain=True))


@_check
def check_tiny_tables(case: Case) -> None:
    """One row, one place and one user are enough to fit."""
    rows = case.history(1)
    for table in (rows.head(1), rows.iloc[[0, 0, 0]], rows.head(9)):
        model = case.unfitted().fit(table)
        ranked = model.predict_topk(table, at="2025-01-01", explain=True)
        if ranks_new_places(model):
            assert ranked.empty, "The one user has been everywhere."
        else:
            _assert_is_ranking(ranked)


@_check
def check_copies(case: Case) -> None:
    """A copy and a model file answer as the model does."""
    with tempfile.TemporaryDirectory() as folder:
        save(case.model, Path(folder, "model"))
        loaded = load(Path(folder, "model"), trusted=case.trusted)
    expected = case.model.predict_topk(case.train, explain=True)
    for copy in (deepcopy(case.model), loaded):
        ranked = copy.predict_topk(case.train, explain=True)
        assert_frame_equal(ranked, expected, check_exact=True)


@_check
def check_partial_fit(case: Case) -> None:
    """Small batches, retried and empty ones among them, equal one large batch."""
    newcomer = case.future(999).assign(poi=[_NEW_POI, *case.train["poi"][:5]])
    rows = pd.concat([case.test, newcomer, newcomer.assign(user=998)])
    at_once, in_parts = deepcopy(case.model).partial_fit(rows), deepcopy(case.model)
    for part in (rows[:7], rows[:0], rows[:30], rows[25:43], rows[43:]):
        in_parts.partial_fit(part)
    _assert_is_ranking(at_once.predict_topk(users=[999]))
    _assert_same_scores(at_once.predict_topk(k=_ALL), in_parts.predict_topk(k=_ALL))


@_check
def check_forget(case: Case) -> None:
    """A forgotten user's id and own places are gone, and the others get answers."""
    visitors = case.train.groupby("poi")["user"].transform("nunique")
    user = case.train["user"][visitors == 1].iloc[0]
    model = deepcopy(case.model).forget([user])
    rest, remembered = case.train[case.train["user"] != user], model[0].sequences_
    assert set(remembered.users) == set(rest["user"])
    assert set(remembered.pois.ids) == set(rest["poi"])
    _assert_is_ranking(model.predict_topk(users=[rest["user"].iloc[0]]))
