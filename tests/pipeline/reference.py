"""A plain model of what a pipeline knows: who went where, and who may see what."""

import math
from collections import Counter
from typing import NamedTuple

import pandas as pd

USERS = [f"person{i}!" for i in range(9)]
N_PLACES = 9
HOME = 7  # its category says that people live there
START = pd.Timestamp("2024-03-01")


class Visit(NamedTuple):
    user: str
    place: int
    hour: int
    marks_home: bool = False


def place_id(place):
    return f"venue{place}!"


def place_at(lat):
    return round((lat - 48) / 0.02)


def facts(place):
    return {
        "poi": place_id(place),
        "lat": 48 + 0.02 * place,
        "lon": 11.0,
        "name": f"name{place}!",
        "category": "Residential Building" if place == HOME else "Cafe",
    }


def as_checkins(visits):
    rows = [
        facts(v.place)
        | {"user": v.user, "time": START + pd.Timedelta(hours=v.hour)}
        | {"private": v.marks_home}
        for v in visits
    ]
    return pd.DataFrame(rows)


def as_fixes(visits):
    """Four fixes over half an hour for each visit."""
    rows = as_checkins(visits)[["user", "time", "lat", "lon"]]
    later = (
        rows.assign(time=rows.time + pd.Timedelta(minutes=m)) for m in (0, 10, 20, 30)
    )
    return pd.concat(later, ignore_index=True)


def first_month():
    """Seven people's visits. Place 6 is one's own, place 7 a couple's, place 8 unvisited."""
    visits = []
    for day in range(24):
        for u, user in enumerate(USERS[:7]):
            place = (day + u) % 3 if day % 2 else (day // 2 + u) % (3 + u % 4)
            place = {(0, 0): 6, (1, 0): HOME, (2, 0): HOME}.get((u, day % 4), place)
            visits.append(Visit(user, place, 24 * day + 8 + u))
    return visits


class Reference:
    def __init__(self, from_fixes):
        self.min_visitors = 5 if from_fixes else 3
        self.home = None if from_fixes else HOME  # fixes have no category
        self.visits = {}  # by user and hour
        self.catalogue = {}  # by place: what is stated of it
        self.marked = set()  # the places that a check-in has called a home
        self.unlisted = set()  # forgotten users' private places
        self.forgotten = {}  # by user: the hour up to which their rows are old
        self.own_last_rows = set()  # the users and hours of their rows after that

    @property
    def last_hour(self):
        return max(hour for _, hour in self.visits)

    @property
    def users(self):
        return sorted({user for user, _ in self.visits})

    def add(self, visits):
        for visit in visits:
            if visit.hour > self.forgotten.get(visit.user, -math.inf) and (
                (visit.user, visit.hour) not in self.own_last_rows
            ):
                self.visits.setdefault((visit.user, visit.hour), visit)
                if visit.marks_home:
                    self.marked.add(visit.place)

    def change(self, place, stated):
        if place not in self.unlisted or stated.get("private") is False:
            self.catalogue[place] = self.catalogue.get(place, {}) | stated

    def forget(self, user):
        private = set(filter(self.is_private, self.places_of(user)))
        theirs = {key for key in self.visits if key[0] == user}
        self.visits = {key: v for key, v in self.visits.items() if key not in theirs}
        self.forgotten[user] = max(self.last_hour, self.forgotten.get(user, 0))
        self.own_last_rows |= theirs
        for place in private:
            if not self.visitors(place):
                self.marked.discard(place)
                if self.catalogue.pop(place, None) is not None:
                    self.unlisted.add(place)
            elif self.is_home(place) or (
                place in self.catalogue and not self.has_regular(place)
            ):
                self.catalogue.setdefault(place, {})["private"] = True

    def is_home(self, place):
        return place == self.home or place in self.marked

    def has_regular(self, place):
        return max(self.visitors(place).values(), default=0) >= 5

    def places_of(self, user):
        return {v.place for v in self.visits.values() if v.user == user}

    def visitors(self, place):
        return Counter(v.user for v in self.visits.values() if v.place == place)

    def counts(self):
        return Counter(v.place for v in self.visits.values())

    def places(self):
        return {*self.counts(), *self.catalogue}

    def is_private(self, place):
        """The rule, as the manual words it."""
        if "private" in self.catalogue.get(place, {}):
            return self.catalogue[place]["private"]
        if self.is_home(place):
            return True
        if len(self.visitors(place)) >= self.min_visitors:
            return False
        return not (place in self.catalogue and not self.has_regular(place))

    def shown_to(self, user):
        allowed = {p for p in self.places() if not self.is_private(p)} | self.places_of(
            user
        )
        return {p for p in allowed if not self.catalogue.get(p, {}).get("closed")}
