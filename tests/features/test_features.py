"""Every feature equals its formula in `oracle`, on awkward random histories."""

from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from math import isnan, log, log1p, nan
from unittest.mock import patch
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax

from poiest import CheckinSequencer, POIColumn, UserColumn
from poiest._data.sequences import Queries
from poiest._engine.crowd import Crowd
from poiest._engine.features import FeatureSet
from poiest._engine.histories import Histories
from poiest._engine.snapshot import Retriever, Snapshot
from poiest.features import MOBILITY_GROUPS, SequenceScore
from tests.features.oracle import (
    DAY,
    HOUR,
    MINUTE,
    OF_CANDIDATE,
    OF_QUESTION,
    Everyone,
    Moment,
    Place,
    Question,
    Visit,
    places_of,
)

pytestmark = pytest.mark.filterwarnings("ignore:No POI is known")

BUILT_IN_GROUPS = (*MOBILITY_GROUPS, SequenceScore)
NAMES = [name for group in BUILT_IN_GROUPS for name in group.names]
CONTEXT_NAMES = [name for group in BUILT_IN_GROUPS for name in group.context_names]
# The seed, whether times are aware, and max_history.
WORLDS = [(0, False, 500), (1, True, 500), (2, False, 7), (3, True, 25), (4, False, 1)]
N_KNOWN, N_UNKNOWN, N_USERS = 70, 4, 24
NEW_YORK, CHICAGO = ZoneInfo("America/New_York"), ZoneInfo("America/Chicago")
GAPS = [0 * MINUTE, MINUTE / 3, 40 * MINUTE, 3 * HOUR, 9 * HOUR, DAY, 9 * DAY]


class World:
    """Places, fitted histories and questions, both as plain lists and as a batch."""

    def __init__(self, seed, aware, max_history):
        self.rng, self.aware = np.random.default_rng(seed), aware
        self.places = [self.random_place(i) for i in range(N_KNOWN + N_UNKNOWN)]
        self.places[4] = Place(4, self.places[0].lat, self.places[0].lon, "bar")
        self.known = self.places[:N_KNOWN]
        sizes = [1, 150, *self.rng.integers(2, 50, N_USERS - 2)]
        self.fitted = [self.random_history(n, self.known[:-2]) for n in sizes]
        self.about = self.random_users()
        self.catalogue = self.random_catalogue()
        self.sequencer = CheckinSequencer(
            pois=self.catalogue.reset_index(), user_columns=list(self.about)
        )
        with patch("poiest._data.strays._FEWEST_CHECKINS", 10**6):  # no row is a stray
            self.X = self.sequencer.fit_transform(self.table(self.fitted))
        # Rounding decides between places that tie for a 50th neighbour; either will do.
        by_code = np.array(self.places)[self.X.pois.ids]
        pairs = by_code[np.transpose(Crowd.of(self.X).neighbours.nonzero())]
        self.everyone = Everyone(self.fitted, set(map(tuple, pairs)))
        histories = [self.random_history(n, self.places) for n in (1, 2, 9, 40, 170)]
        # One user is asked about long after the fit, and ends at an unknown POI.
        histories.append(self.random_history(12, self.places[-3:], year=2025))
        self.ask(histories, max_history)

    def random_place(self, i):
        centre = (41.88, -87.7) if i % 9 == 8 else (40.72, -73.99)
        lat, lon = centre + self.rng.normal(0, 0.005, 2)
        category = [None, "bar", "gym", "shop"][self.rng.integers(4)]
        return Place(i, *((nan, nan) if i % 10 == 3 else (lat, lon)), category)

    def moment(self, time, place):
        """A place without coordinates has the clock of the busiest one."""
        zone = CHICAGO if place.lon < -80 else NEW_YORK
        local = time.replace(tzinfo=UTC).astimezone(zone).replace(tzinfo=None)
        return Moment(time, local if self.aware else time)

    def random_gap(self):
        return GAPS[self.rng.integers(len(GAPS))] * int(self.rng.integers(2, 5)) / 2

    def random_history(self, n, places, year=2024):
        """Half of the visits go to a few favourites; times tie, and ends are missing."""
        time, visits = datetime(year, 2, 20, 0, 0, 1) + self.random_gap(), []
        for _ in range(n):
            among = places[:5] if self.rng.random() < 0.5 else places
            place = among[self.rng.integers(len(among))]
            time += self.random_gap()
            arrival = self.moment(time, place)
            left = self.moment(time + self.random_gap(), place)
            clocks_change = left.clock - left.time != arrival.clock - time
            left = None if self.rng.random() < 0.3 or clocks_change else left
            visits.append(Visit(time, arrival.clock, place, left))
        return visits

    def random_users(self):
        plans = ["free"] * 11 + ["paid"] * 8 + ["staff"] * 3 + [None] * 2
        age = np.append(self.rng.integers(18, 70, N_USERS - 2), [nan, nan])
        columns = {"plan": np.array(plans, dtype=object), "age": age}
        return pd.DataFrame({k: self.rng.permutation(v) for k, v in columns.items()})

    def random_catalogue(self):
        catalogue = pd.DataFrame(map(vars, self.known)).set_index("id")
        cuisines = np.array([None, *"abcdefghijklmnop"], dtype=object)
        return catalogue.rename_axis("poi").assign(
            price=self.rng.choice([nan, *range(30)], N_KNOWN),
            cuisine=self.rng.choice(cuisines, N_KNOWN),
        )

    def table(self, histories):
        table = pd.DataFrame(
            {"user": user, "time": v.time, "end": v.left and v.left.time}
            | vars(v.place)
            for user, visits in enumerate(histories)
            for v in visits
        ).rename(columns={"id": "poi"})
        for name in ("time", "end"):
            table[name] = pd.to_datetime(table[name], utc=self.aware)
        return table.join(self.about, on="user")

    def asked_moment(self, now):
        """The clock is that at the last check-in, or else keeps its offset."""
        gap = self.random_gap()
        if isnan(now.place.lat):
            return Moment(now.time + gap, now.clock + gap)
        return self.moment(now.time + gap, now.place)

    def ask(self, histories, max_history):
        """Ask at the end of each history, and within it, where its future follows."""
        X = self.sequencer.transform_history(self.table(histories))
        cuts = [
            (user, n)
            for user, visits in enumerate(histories)
            for n in {len(visits), *self.rng.integers(1, len(visits) + 1, 2).tolist()}
        ]
        self.users, lengths = np.array(cuts).T
        scores = self.rng.normal(0, 4, (len(cuts), N_KNOWN)).astype(np.float32)
        by_code = [self.places[i] for i in X.pois.ids]
        self.questions = [
            Question(
                histories[user][:n][-max_history:],
                self.asked_moment(histories[user][n - 1]),
                self.everyone,
                dict(zip(by_code, log_softmax(row), strict=False)),
            )
            for (user, n), row in zip(cuts, scores, strict=True)
        ]
        start = X.offsets[self.users]
        at = np.array([q.at.time for q in self.questions], "datetime64[us]").view(int)
        queries = X.timed(Queries(self.users, start, start + lengths), at)
        self.batch = every_candidate(X, queries.latest(max_history), self.X, scores)
        self.pairs = [
            (self.questions[query], by_code[poi])
            for query, poi in zip(self.batch.query, self.batch.poi, strict=True)
        ]

    def computed(self, groups):
        features = FeatureSet.fit(groups, self.X)
        matrices = features.transform(self.batch)[:2]
        names = features.names, features.context_names
        tables = [
            pd.DataFrame(m, columns=n) for m, n in zip(matrices, names, strict=True)
        ]
        return *tables, features.groups


def every_candidate(X, queries, fitted, scores):
    """Pair each query with all known POIs, and with its user's unknown ones."""
    pairs = [
        (query, poi)
        for query, user in enumerate(queries.user)
        for poi in sorted({*range(X.n_known), *X.poi[X.owner == user]})
    ]
    query, poi = np.array(pairs).T.copy()
    retriever = Retriever(Snapshot(X, Crowd.of(fitted)), queries)
    return retriever.batch(query, poi, sequence_scores=scores, reads_ends=True)


@cache
def built(settings):
    world = World(*settings)
    return world, *world.computed([group() for group in BUILT_IN_GROUPS])[:2]


@pytest.fixture(params=WORLDS, ids=str)
def world(request):
    return built(request.param)[0]


def assert_close(actual, expected, note=""):
    expected = np.array(expected, dtype=float)
    np.testing.assert_allclose(actual, expected, rtol=2e-4, atol=2e-4, err_msg=note)


BY_ARRIVAL = {
    name
    for group in BUILT_IN_GROUPS
    if {"time", "end"} & set(group.needs) or group.__name__ == "Trending"
    for name in (*group.names, *group.context_names)
}


def dated(question, name):
    return question if name in BY_ARRIVAL else by_departure(question)


@cache
def by_departure(question):
    """Date each visit by its end, or by the next arrival if that is earlier."""
    visits = question.visits
    if visits[-1].left is None:
        return question
    moved = []
    for visit, following in zip(visits, [*visits[1:], None], strict=True):
        left = visit.left.time if visit.left else visit.time
        stay = (min(left, following.time) if following else left) - visit.time
        moved.append(replace(visit, time=visit.time + stay, clock=visit.clock + stay))
    return replace(question, visits=moved)


def test_every_name_has_one_formula():
    assert sorted(NAMES) == sorted(OF_CANDIDATE)
    assert sorted(CONTEXT_NAMES) == sorted(OF_QUESTION)


@pytest.mark.parametrize("name", NAMES)
def test_feature_of_a_candidate(name):
    values = []
    for settings in WORLDS:
        world, features, _ = built(settings)
        expected = [
            OF_CANDIDATE[name](dated(q, name), place) for q, place in world.pairs
        ]
        assert_close(features[name], expected, f"in the world {settings}")
        values += expected
    assert np.nanstd(np.array(values, dtype=float)) > 0.01, "the worlds do not try it"


@pytest.mark.parametrize("name", CONTEXT_NAMES)
def test_feature_of_a_query(name):
    values = []
    for settings in WORLDS:
        world, _, context = built(settings)
        expected = [OF_QUESTION[name](dated(q, name)) for q in world.questions]
        assert_close(context[name], expected, f"in the world {settings}")
        values += expected
    assert np.nanmax(np.abs(values)) > 0.1, "the worlds do not try it"


def test_the_worlds_pass_the_limits_on_anchors_and_neighbours():
    world = built(WORLDS[0])[0]
    assert max(len(places_of(q.visits)) for q in world.questions) > 48
    assert max(len(places_of(visits)) for visits in world.fitted) > 40
    assert max(map(len, world.everyone.neighbours.values())) == 50


def test_an_end_is_read_on_the_clock_of_the_arrival():
    # From 01:00, ten hours pass, over which New York's clocks go forward to 12:00.
    arrival = pd.Timestamp("2024-03-10 06:00", tz="UTC")
    visit = {"poi": ["a"], "lat": 40.7, "lon": -74.0, "time": arrival}
    X = CheckinSequencer().fit_transform(
        pd.DataFrame(visit).assign(end=arrival + pd.Timedelta("10h"))
    )
    assert Histories(X, X.queries_after()).now["end_hour"].tolist() == [11]


def level_of(value, levels):
    """The number of a label, or of the bounds below a number; None for a gap."""
    if levels.dtype == object:
        return list(levels).index(value) if value in list(levels) else None
    return None if pd.isna(value) else sum(bound < value for bound in levels)


def encoded(level, levels):
    if levels.dtype == object:
        return [level == i for i in range(len(levels))]
    return [nan if level is None else level / len(levels)]


def check_levels(levels, values, fewest):
    values = values.dropna()
    if levels.dtype == object:
        counts = Counter(values)
        commonest = [n for _, n in counts.most_common(12) if n >= fewest]
        assert [counts[label] for label in levels] == commonest
        return
    sizes = Counter(level_of(value, levels) for value in values)
    assert 1 < len(sizes) == len(levels) + 1 <= 12
    assert not set(levels) & set(values)


@pytest.mark.parametrize("column", ["price", "cuisine"])
def test_poi_column(world, column):
    features, _, (group,) = world.computed([POIColumn(column)])
    values = world.catalogue[column]
    check_levels(group.levels_, values, 1)
    level = {p: level_of(values.get(p.id), group.levels_) for p in world.places}

    def formula(question, place):
        alike = sum(level[visit.place] == level[place] for visit in question.visits)
        alike = nan if level[place] is None else alike
        share = alike / len(question.visits)
        return [*encoded(level[place], group.levels_), log1p(alike), share]

    # A group that is not built in is read through arcsinh.
    assert_close(np.sinh(features), [formula(*pair) for pair in world.pairs])


@pytest.mark.parametrize("column", ["age", "plan"])
def test_user_column(world, column):
    features, context, (group,) = world.computed([UserColumn(column)])
    check_levels(group.levels_, world.about[column], 5)
    levels = [level_of(value, group.levels_) for value in world.about[column]]
    visitors = Counter(
        (level, place)
        for level, visits in zip(levels, world.fitted, strict=True)
        for place in places_of(visits)
    )
    share = Counter(level for level, _ in visitors.elements())
    asking = dict(zip(world.questions, (levels[u] for u in world.users), strict=True))

    def formula(question, place):
        if (level := asking[question]) is None:
            return [nan, nan]
        expected = world.everyone.visitors[place] * share[level] / share.total()
        found = visitors[level, place]
        return [log1p(found), log((found + 1) / (expected + 1))]

    assert_close(np.sinh(features), [formula(*pair) for pair in world.pairs])
    assert_close(np.sinh(context), [encoded(n, group.levels_) for n in asking.values()])


@pytest.mark.parametrize(
    "ages",
    [
        range(22),
        [20] * 9 + [30] + [40] * 5,
    ],
)
def test_five_people_share_each_level_of_a_number(ages):
    table = pd.DataFrame({"user": range(len(ages)), "poi": 1, "time": 0, "age": ages})
    X = CheckinSequencer(user_columns=["age"]).fit_transform(table)
    levels = UserColumn("age").fit(X).levels_
    assert min(Counter(level_of(age, levels) for age in ages).values()) >= 5


def test_a_user_with_no_rows_has_no_level():
    ages = {"user": range(12), "poi": 1, "time": 0, "age": range(12)}
    X = CheckinSequencer(user_columns=["age"]).fit_transform(pd.DataFrame(ages))
    rest = X.without(np.array([0, 11]))
    assert UserColumn("age").fit(rest).levels_.tolist() == [
        np.median(rest.user_columns["age"])
    ]
