"""Every pipeline through updates, removals and files in any order, beside `Reference`."""

import tempfile
from collections import Counter
from contextlib import suppress
from copy import deepcopy
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sklearn.base import clone

import poiest
from poiest import InputError, Pipeline, VisitFinder, load, save
from tests.models import small, small_bundle
from tests.pipeline.reference import (
    N_PLACES,
    START,
    USERS,
    Reference,
    Visit,
    as_checkins,
    as_fixes,
    facts,
    first_month,
    place_at,
    place_id,
)

pytestmark = pytest.mark.filterwarnings("ignore::poiest.InputWarning")

COUNTING = ["popular", "frequency", "markov"]
# A network knows only the POIs that it was fitted on, and not every place is a stop.
SHOWS_SOME = ["sanst", "planner"]
QUICK = {"hidden": 4, "max_epochs": 1, "random_state": 0}
PARTS = {
    "mobility": "next_place",
    "discovery": "new_places",
    "planner": "trips",
    "forecaster": "forecasts",
}
BUILDERS = {
    "bundle": small_bundle,
    "planner": lambda: poiest.make_trip_planner(random_state=0),
    "forecaster": lambda: poiest.make_forecaster(n_origins=2, n_examples=500, **QUICK),
}
places, users = st.integers(0, N_PLACES - 1), st.sampled_from(USERS)


@cache
def fitted(name, from_fixes):
    model = BUILDERS[name]() if name in BUILDERS else small(name)
    if from_fixes:
        model = Pipeline([("visits", VisitFinder(max_gap="15min")), *model.steps])
    return model.fit((as_fixes if from_fixes else as_checkins)(first_month()))


def places_in(answer):
    return {place_at(lat) for lat in answer["lat"]}


def all_stops(planner, users=(None,), history=None):
    """Return each user's longest plan, from a point that is no POI."""
    plans = []
    for user in users:
        whom = {"user": user} if history is None else {"history": history}
        for n_stops in range(N_PLACES, 0, -1):
            with suppress(InputError):
                plan = planner.plan_trip((48.05, 11.001), n_stops=n_stops, **whom)
                plans.append(plan[1:].assign(user=user))
                break
    return pd.concat(plans)


class LifeCycle(RuleBasedStateMachine):
    def __init__(self, name, from_fixes):
        super().__init__()
        self.name, self.from_fixes = name, from_fixes
        self.table = as_fixes if from_fixes else as_checkins
        self.model = deepcopy(fitted(name, from_fixes))
        self.reference = Reference(from_fixes)
        self.reference.add(first_month())
        self.batches = [first_month()]
        self.folder = tempfile.TemporaryDirectory()
        self.earlier = self.privacy()

    def teardown(self):
        self.folder.cleanup()

    def send(self, visits):
        self.model.partial_fit(self.table(visits))
        self.reference.add(visits)

    def file(self, **options):
        save(self.model, path := Path(self.folder.name, "model"), **options)
        return path

    def window(self):
        start = START + pd.Timedelta(hours=self.reference.last_hour + 2)
        return start, start + pd.Timedelta("3D")

    def parts(self, model):
        """Return a model, or each part of a bundle, under the name of its kind."""
        if self.name != "bundle":
            return [(self.name, model)]
        return [(kind, model.part(name)) for kind, name in PARTS.items()]

    def shown(self, kind, model, **whom):
        """Return a table of all that a model would show to someone."""
        if kind == "forecaster":
            return model.predict_visits(*self.window(), k=99, **whom)
        if kind == "planner":
            return all_stops(model, **whom)
        return model.predict_topk(k=99, **whom)

    @rule(
        who=st.lists(users, min_size=1, max_size=5, unique=True),
        place=places,
        n=st.sampled_from([1, 5]),
        marks=st.booleans(),
    )
    def check_in(self, who, place, n, marks):
        hour, marks = (
            self.reference.last_hour + 1,
            marks and n == 1 and not self.from_fixes,
        )
        visits = [
            Visit(u, place, hour + i, marks and u == who[0])
            for u in who
            for i in range(n)
        ]
        self.batches.append(visits)
        self.send(visits)

    @rule(user=users, place=places, hours_ago=st.integers(1, 12))
    def check_in_late(self, user, place, hours_ago):
        visit = Visit(user, place, self.reference.last_hour - hours_ago)
        if (user, visit.hour) not in self.reference.visits:
            self.send([visit])

    @rule(data=st.data())
    def send_again(self, data):
        self.send(data.draw(st.sampled_from(self.batches)))

    @rule(
        place=places,
        stated=st.fixed_dictionaries(
            {}, optional={"private": st.booleans(), "closed": st.booleans()}
        ),
    )
    def change_the_catalogue(self, place, stated):
        # A finder keeps the places that it found, and finds its own at a closed venue.
        if self.from_fixes and place in self.reference.counts():
            return
        if self.from_fixes:
            stated = {"private": True} if stated.get("private") else {}
        self.model.partial_fit(pois=pd.DataFrame([facts(place) | stated]))
        self.reference.change(place, stated)

    @precondition(lambda self: len(self.reference.users) > 5)
    @rule(data=st.data())
    def forget(self, data):
        user = data.draw(st.sampled_from(self.reference.users))
        self.model.forget([user])
        self.reference.forget(user)

    @rule()
    def save_and_load(self):
        content = (path := self.file()).read_bytes()
        self.model = load(path)
        assert [u for u in USERS if u.encode() in content] == self.reference.users
        for place in set(range(N_PLACES)) - self.reference.places():
            assert place_id(place).encode() not in content
            assert facts(place)["name"].encode() not in content

    @precondition(lambda self: self.name in COUNTING)
    @rule()
    def fit_again(self):
        self.model = clone(self.model).fit(self.table(self.reference.visits.values()))
        self.reference.forgotten.clear()
        self.reference.own_last_rows.clear()
        self.reference.unlisted.clear()
        self.batches = [list(self.reference.visits.values())]

    @rule()
    def hand_on(self):
        reference = self.reference
        public = {p for p in reference.places() if not reference.is_private(p)}
        kept = {
            p
            for p in public
            if p in reference.catalogue or len(reference.visitors(p)) >= 5
        }
        if not kept:
            return
        content = (path := self.file(histories=False)).read_bytes()
        assert not any(user.encode() in content for user in USERS)
        for place in set(range(N_PLACES)) - kept:
            assert place_id(place).encode() not in content
            assert facts(place)["name"].encode() not in content
        assert {
            place_at(lat) for lat in load(path)["sequence"].sequences_.pois.lat
        } == kept

    @precondition(lambda self: not self.from_fixes)
    @rule(place=places)
    def a_stranger_names_a_place(self, place):
        time = START + pd.Timedelta(hours=self.reference.last_hour)
        history = pd.DataFrame(
            {"user": ["stranger"], "poi": place_id(place), "time": time}
        )
        for part in self.parts(self.model) if place in self.reference.places() else ():
            shown = self.shown(*part, history=history)
            told = shown[shown["lat"].notna() | shown["name"].notna()]
            assert places_in(told) <= self.reference.shown_to("stranger")

    @rule(data=st.data(), lat=st.sampled_from([48.001, 48.07, 48.3]))
    def move_a_private_place(self, data, lat):
        """With the weights fixed, where it is and what it is called change nothing else."""
        reference, pois = self.reference, self.model["sequence"].sequences_.pois
        if not len(private := np.flatnonzero(pois.private)):
            return
        code = data.draw(st.sampled_from(private))
        visitors = reference.visitors(place_at(pois.lat[code]))
        strangers = [user for user in reference.users if user not in visitors]
        here = {"poi": pois.ids[code], "private": True, "name": "name0! flat"}
        answers = []
        for stated in (here, here | {"lat": lat, "lon": 11.01, "name": "elsewhere"}):
            model = deepcopy(self.model).partial_fit(pois=pd.DataFrame([stated]))
            if len(strangers) > 1:  # which counts again, and learns the patterns anew
                model.forget(strangers[:1])
            whom = [*strangers[1:], "stranger"]
            answers.append(
                [
                    t
                    for part in self.parts(model)
                    for t in self.told_to_others(*part, whom)
                ]
            )
        for before, after in zip(*answers, strict=True):
            pd.testing.assert_frame_equal(before, after, rtol=1e-4)

    def told_to_others(self, kind, model, users):
        pois = model["sequence"].sequences_.pois
        public, tables = (
            pois.ids[pois.public].sort_values(),
            [self.shown(kind, model, users=users)],
        )
        if kind == "discovery":
            tables += [model.predict_audience(public), model.predict_similar(public)]
        if kind == "forecaster" and len(public):
            tables.append(model.predict_footfall(*self.window()))
        return [table.drop(columns="name", errors="ignore") for table in tables]

    def privacy(self):
        """Return each place's privacy, its visitors and the catalogue's word on it."""
        pois, reference = self.model["sequence"].sequences_.pois, self.reference
        public = {place_at(lat) for lat in pois.lat[~pois.private]}
        return {
            place: (
                place in public,
                set(reference.visitors(place)),
                deepcopy(reference.catalogue.get(place)),
            )
            for place in map(place_at, pois.lat)
        }

    @invariant()
    def only_visitors_or_the_catalogue_make_a_place_public(self):
        now = self.privacy()
        for place in now.keys() & self.earlier.keys():
            (was_public, *causes), (is_public, visitors, stated) = (
                self.earlier[place],
                now[place],
            )
            if is_public and not was_public:
                assert visitors > causes[0] or (
                    stated != causes[1] and not stated.get("private")
                )
        self.earlier = now

    @invariant()
    def counts_are_right(self):
        pois, counts = self.model["sequence"].sequences_.pois, Counter()
        for lat, count in zip(pois.lat, pois.count, strict=True):
            counts[place_at(lat)] += count
        assert +counts == self.reference.counts()

    @invariant()
    def everyone_sees_what_they_may(self):
        for part in self.parts(self.model):
            self.check_what_is_shown(*part)

    def check_what_is_shown(self, kind, model):
        shown = self.shown(kind, model, users=[*self.reference.users, "stranger"])
        for user in [*self.reference.users, "stranger"]:
            seen, allowed = (
                places_in(shown[shown["user"] == user]),
                self.reference.shown_to(user),
            )
            if kind == "discovery":
                allowed -= self.reference.places_of(user)
            assert seen == (seen & allowed if kind in SHOWS_SOME else allowed), user
        if kind == "forecaster" and allowed:
            assert places_in(self.model.predict_footfall(*self.window())) == allowed

    @precondition(lambda self: self.from_fixes)
    @invariant()
    def the_finder_agrees(self):
        found = self.model["visits"].places_
        assert places_in(found[~found["private"]]) == self.reference.shown_to(
            "stranger"
        )


@pytest.mark.parametrize("from_fixes", [False, True], ids=["check-ins", "fixes"])
@pytest.mark.parametrize(
    "name", [*COUNTING, "mobility", "discovery", "sanst", *BUILDERS]
)
def test_life_cycle(name, from_fixes):
    n_examples = {"frequency": 8, "bundle": 2}.get(name, 3)
    chosen = settings(
        max_examples=n_examples, stateful_step_count=16, phases=[Phase.generate]
    )
    run_state_machine_as_test(lambda: LifeCycle(name, from_fixes), settings=chosen)
