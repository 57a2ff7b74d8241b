"""Every feature of the mobility model, written plainly over lists of visits.

`OF_CANDIDATE` maps a name to a function of a `Question` and a `Place`, and
`OF_QUESTION` to a function of the question alone. Nothing here imports poiest.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache, cached_property
from itertools import combinations, pairwise
from math import asin, cos, exp, isnan, log, log1p, nan, pi, radians, sin, sqrt

EARTH_KM = 6371.0088
MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)


@dataclass(frozen=True, eq=False)
class Place:
    id: int
    lat: float
    lon: float
    category: str | None


@dataclass(frozen=True, eq=False)
class Moment:
    """An instant, and what the local clock showed."""

    time: datetime
    clock: datetime

    @property
    def day(self):
        return self.clock.date()

    @property
    def hour(self):
        return (self.clock - datetime.combine(self.day, datetime.min.time())) / HOUR

    @property
    def weekday(self):
        return self.clock.weekday()

    @property
    def weekend(self):
        return self.weekday >= 5


@dataclass(frozen=True, eq=False)
class Visit(Moment):
    place: Place
    left: Moment | None = None

    @property
    def log_stay(self):
        return log_minutes(self, self.left)


def km(a, b):
    """The haversine formula; NaN without coordinates."""
    north, east = radians(b.lat - a.lat), radians(b.lon - a.lon)
    shrink = cos(radians(a.lat)) * cos(radians(b.lat))
    return 2 * EARTH_KM * asin(sqrt(sin(north / 2) ** 2 + shrink * sin(east / 2) ** 2))


def log_km(a, b):
    return log(km(a, b) + 0.02)


def log_minutes(earlier, later):
    return log1p((later.time - earlier.time) / MINUTE)


def bump(hours, width):
    """A von Mises curve on the 24-hour circle, with its top at 1."""
    return exp((cos(hours * pi / 12) - 1) / (width * pi / 12) ** 2)


def mass(total):
    return log1p(10 * total)


def places_of(visits):
    """The distinct places, in the order of their first visits."""
    return list(dict.fromkeys(visit.place for visit in visits))


def covisits(histories, reach):
    """Weigh the pairs that someone discovered within ``reach`` of each other."""
    weights, people = Counter(), Counter()
    for found in histories:
        for (i, a), (j, b) in combinations(enumerate(found), 2):
            for pair in [(a, b), (b, a)] * (j - i <= reach):
                weights[pair] += 1 / sqrt(len(found) + 5)
                people[pair] += 1
    return weights, people


class Everyone:
    """The fitted histories. Of equally similar pairs, those in ``preferred`` win."""

    def __init__(self, histories, preferred):
        self.histories, self.preferred = histories, preferred
        self.visits = [visit for visits in histories for visit in visits]
        moves = [[(a.place, b.place) for a, b in pairwise(h)] for h in histories]
        own = [Counter(visit.place for visit in visits) for visits in histories]
        self.checkins = Counter(visit.place for visit in self.visits)
        self.visitors = Counter(place for counts in own for place in counts)
        self.returning = Counter(p for counts in own for p in counts if counts[p] > 1)
        self.moves = Counter(move for theirs in moves for move in theirs)
        self.travellers = Counter(move for theirs in moves for move in set(theirs))
        self.last_day = max(visit.time.date() for visit in self.visits)
        self.days = defaultdict(list)
        for visit in self.visits:
            self.days[visit.place].append(visit.time.date())

    @cached_property
    def neighbours(self):
        """Each place's 50 most similar places."""
        similar = defaultdict(dict)
        for (a, b), weight in covisits(map(places_of, self.histories), 64)[0].items():
            crowds = (self.visitors[a] + 3) ** 0.5 * (self.visitors[b] + 3) ** 0.3
            similar[a][b] = weight / crowds
        for a, row in similar.items():
            best = sorted(
                row, key=lambda b: -row[b] - 1e-6 * ((a, b) in self.preferred)
            )
            similar[a] = {b: row[b] for b in best[:50]}
        return similar

    @cache  # noqa: B019
    def category_lift(self, source, target):
        moves = [(a.category, b.category) for a, b in self.moves.elements()]
        leaving = sum(a == source for a, _ in moves)
        arriving = sum(b == target for _, b in moves)
        expected = leaving * arriving / len(moves)
        return log1p(moves.count((source, target)) / (expected + 1))

    @cache  # noqa: B019
    def lift(self, place, slot, weigh, n_slots):
        """log P(slot | place) / P(slot); eight check-ins of the level above smooth."""

        def share(visits, prior):
            total = len(visits) * sum(weigh(self.visits[0], s) for s in range(n_slots))
            return (sum(weigh(v, slot) for v in visits) + 8 * prior) / (total + 8)

        overall = share(self.visits, 1 / n_slots)
        alike = [v for v in self.visits if v.place.category == place.category]
        there = [v for v in alike if v.place is place]
        return log(share(there, share(alike, overall)) / overall)

    def hour_lift(self, place, hour):
        return self.lift(place, hour % 24, _near_the_hour, 24)

    def weekend_lift(self, place, weekend):
        return self.lift(place, weekend, _on_kind_of_day, 2)


def _near_the_hour(visit, hour):
    return {0: 1, 1: 0.5, 23: 0.5}.get((visit.clock.hour - hour) % 24, 0)


def _on_kind_of_day(visit, weekend):
    return visit.weekend == weekend


@dataclass(eq=False)
class Question:
    """A history, oldest first, and the moment that is asked about."""

    visits: list
    at: Moment
    everyone: Everyone
    log_probability: dict = field(default_factory=dict)  # by the sequence model

    def __post_init__(self):
        self.now, self.here = self.visits[-1], self.visits[-1].place
        self.before_now = self.visits[-2:][0]
        self.steps = [Step(self, i) for i in range(len(self.visits))]
        self.moves = self.steps[1:]

    def steps_to(self, place):
        return [step for step in self.steps if step.visit.place is place]

    @cached_property
    def anchors(self):
        """The weights of the 48 places that matter most, best first."""
        weights = {
            place: sum(0.25 + step.halved(15) for step in self.steps_to(place))
            for place in places_of(self.visits)
        }
        return dict(Counter(weights).most_common(48))


class Step:
    """One visit, as it looks from the end of its history."""

    def __init__(self, question, i):
        self.q, self.i, self.visit = question, i, question.visits[i]
        self.earlier, self.later = question.visits[:i], question.visits[i + 1 :]
        self.source = self.earlier[-1] if i else None
        self.ago = len(self.later)
        self.days_ago = (question.now.time - self.visit.time) / DAY
        self.recent = self.halved(40)
        self.opens_day = not i or self.source.day != self.visit.day
        self.from_here = self.came_from(question.here)
        self.last_time = max(
            (j for j, v in enumerate(self.earlier) if v.place is self.visit.place),
            default=None,
        )
        self.is_new = self.last_time is None

    def halved(self, steps):
        return 0.5 ** (self.ago / steps)

    def came_from(self, place, steps=1):
        return self.i >= steps and self.earlier[-steps].place is place

    @property
    def log_gap(self):
        return log_minutes(self.source, self.visit)

    @property
    def from_near(self):
        distance = km(self.source.place, self.q.here) if self.i else nan
        return 0 if isnan(distance) else exp(-distance / 0.5)

    @property
    def from_this_hour(self):
        return bump(self.source.hour - self.q.now.hour, 1.5)

    @property
    def was_here_that_day(self):
        for visit in reversed(self.earlier):
            if visit.day != self.visit.day:
                break
            if visit.place is self.q.here:
                return True
        return False

    @property
    def repeats_its_last_approach(self):
        return self.q.steps[self.last_time].came_from(self.source.place)

    def near(self, hour, width):
        return bump(self.visit.hour - hour, width)

    @property
    def like_the_gap_asked(self):
        return exp(-((self.log_gap - log_minutes(self.q.now, self.q.at)) ** 2))

    @property
    def left_at_that_hour(self):
        return bump(self.source.left.hour - self.q.now.left.hour, 1.5)


def over_visits(term):
    """The mass of a term over the visits to the place."""
    return lambda q, place: mass(sum(term(q, s) for s in q.steps_to(place)))


def over_moves(term):
    """The same without the history's first visit, to which no move led."""
    return over_visits(lambda q, s: s.i and term(q, s))


def of_visited(formula):
    """A formula of the visits to a place, or 0 if it has none."""
    return lambda q, place: formula(q, steps) if (steps := q.steps_to(place)) else 0


def mean(steps, value, weight):
    """A weighted mean, pulled towards 0 by one more unit of weight."""
    weighted = [(value(s), weight(s)) for s in steps if weight(s)]
    return sum(v * w for v, w in weighted) / (sum(w for _, w in weighted) + 1)


VISIT_TERMS = {
    "your visits/count": lambda q, s: 1,
    "your visits/fresh": lambda q, s: s.opens_day or not s.came_from(s.visit.place),
    "recent visits/3 steps": lambda q, s: s.halved(3),
    "recent visits/12 steps": lambda q, s: s.halved(12),
    "recent visits/40 steps": lambda q, s: s.halved(40),
    "recent visits/2 days": lambda q, s: 0.5 ** (s.days_ago / 2),
    "recent visits/10 days": lambda q, s: 0.5 ** (s.days_ago / 10),
    "recent visits/45 days": lambda q, s: 0.5 ** (s.days_ago / 45),
    "recent visits/today": lambda q, s: s.visit.day == q.now.day,
    "your moves from here/reverse": lambda q, s: (
        bool(s.later) and (s.later[0].place is q.here) * s.recent
    ),
    "your routine/hours to come": lambda q, s: s.near(q.now.hour + 2, 2) * s.recent,
    "your routine/twice a day": lambda q, s: (
        not s.is_new and q.visits[s.last_time].day == s.visit.day
    ),
    "your routine/opens the day": lambda q, s: s.opens_day * s.recent,
    "the time asked/at hour": lambda q, s: s.near(q.at.hour, 0.6),
    "the time asked/at hour, recent": lambda q, s: (
        s.near(q.at.hour, 0.6) * s.halved(20)
    ),
    "the time asked/at hours": lambda q, s: s.near(q.at.hour, 2) * s.recent,
    "the time asked/at weekday": lambda q, s: (
        (s.visit.weekday == q.at.weekday) * s.recent
    ),
    "the time asked/at weekday and hours": lambda q, s: (
        (s.visit.weekday == q.at.weekday) * s.near(q.at.hour, 2)
    ),
    "the time asked/at kind of day": lambda q, s: (
        (s.visit.weekend == q.at.weekend) * s.near(q.at.hour, 2)
    ),
    "the time asked/at same day": lambda q, s: s.visit.day == q.at.day,
}

MOVE_TERMS = {
    "your moves from here/count": lambda q, s: s.from_here,
    "your moves from here/recent": lambda q, s: s.from_here * s.halved(15),
    "your moves from here/same day": lambda q, s: s.from_here and not s.opens_day,
    "your moves from here/this hour": lambda q, s: s.from_here * s.from_this_hour,
    "your moves from here/same two": lambda q, s: (
        s.from_here and s.came_from(q.before_now.place, steps=2)
    ),
    "your moves from here/nearby": lambda q, s: s.from_near * s.recent,
    "your moves from here/two steps on": lambda q, s: (
        s.came_from(q.here, steps=2) * s.recent
    ),
    "your moves from here/later that day": lambda q, s: s.was_here_that_day * s.recent,
    "your moves from here/from the previous": lambda q, s: (
        s.came_from(q.before_now.place) * s.recent
    ),
    "your routine/after this hour": lambda q, s: s.from_this_hour * s.recent,
    "your routine/after this hour and day": lambda q, s: (
        s.from_this_hour * (s.source.weekend == q.now.weekend)
    ),
    "your routine/after this weekday": lambda q, s: (
        (s.source.weekday == q.now.weekday) * s.recent
    ),
    "your routine/after this category": lambda q, s: (
        same_category(s.source.place, q.here) * s.recent
    ),
    "the time asked/at gap": lambda q, s: s.like_the_gap_asked * s.recent,
    "the time asked/at gap from here": lambda q, s: s.like_the_gap_asked * s.from_here,
}

# These apply where the last visit has an end. Getting somewhere takes half an hour.
ARRIVAL_TERMS = {
    "when you left/arrivals at that hour": lambda left, s: (
        s.near(left.hour + 0.5, 1.5) * s.recent
    ),
    "when you left/arrivals on that kind of day": lambda left, s: (
        s.near(left.hour + 0.5, 1.5) * (s.visit.weekend == left.weekend)
    ),
    "when you left/arrivals that day": lambda left, s: s.visit.day == left.day,
}

# These apply where the visit before the move has an end too.
DEPARTURE_TERMS = {
    "when you left/after leaving at that hour": lambda q, s: (
        s.left_at_that_hour * s.recent
    ),
    "when you left/after leaving here at that hour": lambda q, s: (
        s.left_at_that_hour * s.from_here
    ),
    "when you left/after as long a stay here": lambda q, s: (
        exp(-2 * (s.source.log_stay - q.now.log_stay) ** 2) * s.from_here
    ),
}


def over_arrivals(term):
    return over_visits(lambda q, s: term(q.now.left, s) if q.now.left else 0)


def over_departures(term):
    return over_moves(lambda q, s: term(q, s) if q.now.left and s.source.left else 0)


def like_the_gap(s, at):
    return exp(-6 * (s.log_gap - log_minutes(s.q.now, at)) ** 2)


def like_the_interval(s, at):
    """Compare the hours since the visit before there with those since the last one."""
    interval = s.visit.time - s.earlier[s.last_time].time
    since = at.time - s.q.steps_to(s.visit.place)[-1].visit.time
    return exp(-2 * (log1p(interval / HOUR) - log1p(since / HOUR)) ** 2)


TIMETABLE_TERMS = {
    "to the minute": lambda s, at: s.near(at.hour, 0.2) * s.recent,
    "that hour lately": lambda s, at: (
        s.near(at.hour, 1.2) * 0.5 ** ((at.time - s.visit.time) / (4 * DAY))
    ),
    "that hour from here": lambda s, at: s.from_here * s.near(at.hour, 1.5) * s.recent,
    "exact gap from here": lambda s, at: s.from_here and like_the_gap(s, at) * s.recent,
    "usual interval": lambda s, at: (
        not s.is_new and like_the_interval(s, at) * s.recent
    ),
}


def at_the_time_asked(term):
    return over_visits(lambda q, s: term(s, q.at))


def after_leaving(term):
    return over_arrivals(
        lambda left, s: term(s, Moment(left.time + HOUR / 2, left.clock + HOUR / 2))
    )


def same_category(a, b):
    return a.category is not None and a.category == b.category


def usual_stay(q, steps):
    stays = [s.visit.log_stay for s in steps if s.visit.left]
    return sum(stays) / len(stays) if stays else 0


def recent_hours(q, steps):
    ended = [s for s in steps if s.visit.left]
    return mass(
        sum((s.visit.left.time - s.visit.time) / HOUR * s.recent for s in ended)
    )


OF_VISITS_THERE = {
    "your visits/any": lambda q, steps: 1,
    "your visits/steps since first": lambda q, steps: log1p(steps[0].ago),
    "recent visits/steps since": lambda q, steps: log1p(steps[-1].ago),
    "recent visits/time since": lambda q, steps: log1p(24 * steps[-1].days_ago),
    "recent visits/time since first": lambda q, steps: log1p(steps[0].days_ago),
    "recent visits/time since the one before": lambda q, steps: log1p(
        24 * steps[-2:][0].days_ago
    ),
    "recent visits/is current": lambda q, steps: steps[-1].ago == 0,
    "recent visits/is previous": lambda q, steps: steps[-1].ago == 1,
    "the time asked/at time since": lambda q, steps: log1p(
        (q.at.time - steps[-1].visit.time) / HOUR
    ),
    "your stays/usual length": usual_stay,
    "your stays/recent hours": recent_hours,
    "your stays/overnight": lambda q, steps: mean(
        steps, lambda s: s.visit.left.day > s.visit.day, lambda s: bool(s.visit.left)
    ),
}


def trending(days):
    """Check-ins in the last whole days that both the user and the fit have seen."""

    def formula(q, place):
        today = min(q.now.time.date(), q.everyone.last_day + DAY)
        return log1p(
            sum(today - days * DAY <= d < today for d in q.everyone.days[place])
        )

    return formula


def density(width):
    def formula(q, place):
        weights = {a: sqrt(w) for a, w in q.anchors.items() if not isnan(a.lat)}
        total = sum(
            w / (1 + (km(a, place) / width) ** 2) ** 2 for a, w in weights.items()
        )
        return log(total / sum(weights.values()) + 1e-4) if weights else nan

    return formula


def shared_visitors(q, place):
    similar = q.everyone.neighbours
    return mass(sum(sqrt(w) * similar[a].get(place, 0) for a, w in q.anchors.items()))


def sequence_log(q, place):
    return max(q.log_probability.get(place, -12), -15)


FROM_EVERYONE = {
    "popularity/check-ins": lambda e, q, p: log1p(e.checkins[p]),
    "popularity/visitors": lambda e, q, p: log1p(e.visitors[p]),
    "popularity/loyalty": lambda e, q, p: log(
        (e.checkins[p] + 1) / (e.visitors[p] + 1)
    ),
    "popularity/returning": lambda e, q, p: (
        (e.returning[p] + 0.5) / (e.visitors[p] + 2)
    ),
    "popularity/repeats": lambda e, q, p: log(
        (e.moves[p, p] + 0.2) / (e.checkins[p] + 1)
    ),
    "others' moves from here/count": lambda e, q, p: log1p(e.moves[q.here, p]),
    "others' moves from here/users": lambda e, q, p: log1p(e.travellers[q.here, p]),
    "others' moves from here/reverse": lambda e, q, p: log1p(e.travellers[p, q.here]),
    "others' moves from here/previous": lambda e, q, p: log1p(
        e.travellers[q.before_now.place, p]
    ),
    "busy hours/next hour": lambda e, q, p: e.hour_lift(p, q.now.clock.hour + 1),
    "busy hours/in three hours": lambda e, q, p: e.hour_lift(p, q.now.clock.hour + 3),
    "the time asked/at busy hour": lambda e, q, p: e.hour_lift(p, q.at.clock.hour),
    "the time asked/at busy day": lambda e, q, p: e.weekend_lift(p, q.at.weekend),
    "category/after this one": lambda e, q, p: e.category_lift(
        q.here.category, p.category
    ),
}


def of_everyone(formula):
    return lambda q, place: formula(q.everyone, q, place)


OF_CANDIDATE = {
    name: wrap(formula)
    for wrap, formulas in [
        (over_visits, VISIT_TERMS),
        (over_moves, MOVE_TERMS),
        (over_arrivals, ARRIVAL_TERMS),
        (over_departures, DEPARTURE_TERMS),
        (of_visited, OF_VISITS_THERE),
        (of_everyone, FROM_EVERYONE),
    ]
    for name, formula in formulas.items()
} | {
    **{f"the time asked/{n}": at_the_time_asked(t) for n, t in TIMETABLE_TERMS.items()},
    **{f"when you left/{n}": after_leaving(t) for n, t in TIMETABLE_TERMS.items()},
    **{f"trending/{days} days": trending(days) for days in (4, 21, 90)},
    **{f"near your places/{width} km": density(width) for width in (0.15, 0.7, 3)},
    "near your places/first": lambda q, p: log_km(next(iter(q.anchors)), p),
    "near you now/km": lambda q, p: log_km(q.here, p),
    "near you now/next door": lambda q, p: exp(-km(q.here, p) / 0.15),
    "near you now/previous": lambda q, p: log_km(q.before_now.place, p),
    "similar places/shared visitors": shared_visitors,
    "category/your visits": lambda q, p: log1p(
        sum(same_category(visit.place, p) for visit in q.visits)
    ),
    "category/same": lambda q, p: same_category(q.here, p),
    "sequence model/log": sequence_log,
    "sequence model/root": lambda q, p: sqrt(exp(sequence_log(q, p))),
}


def recent(step):
    return step.recent


def log_moved(step):
    return log_km(step.source.place, step.visit.place)


def once_left(formula):
    return lambda q: formula(q.now, q.now.left) if q.now.left else 0


HABITS = {
    "novelty": lambda q: mean(q.moves, lambda s: s.is_new, lambda s: 1),
    "recent novelty": lambda q: mean(
        q.steps, lambda s: s.is_new, lambda s: s.halved(8)
    ),
    "novelty from here": lambda q: mean(
        q.moves, lambda s: s.is_new, lambda s: s.from_near * s.recent
    ),
    "stays": lambda q: mean(q.moves, lambda s: s.came_from(s.visit.place), recent),
    "returns": lambda q: mean(q.steps, lambda s: s.last_time == s.i - 2, recent),
    "routine": lambda q: mean(
        q.steps,
        lambda s: s.repeats_its_last_approach,
        lambda s: s.recent * (not s.is_new),
    ),
    "same day": lambda q: mean(q.steps, lambda s: not s.opens_day, recent),
    "same day from here": lambda q: mean(
        q.moves, lambda s: not s.opens_day, lambda s: s.from_here * s.recent
    ),
    "usual move": lambda q: mean(
        q.moves, log_moved, lambda s: s.recent * (not isnan(log_moved(s)))
    ),
    "usual gap": lambda q: mean(q.moves, lambda s: s.log_gap, recent),
    "usual gap from here": lambda q: mean(
        q.moves, lambda s: s.log_gap - 6, lambda s: s.from_here * s.recent
    ),
    "usual gap at this hour": lambda q: mean(
        q.moves, lambda s: s.log_gap - 6, lambda s: s.from_this_hour * s.recent
    ),
}

MOMENTS = {
    "length": lambda q: log(len(q.visits)),
    "busy lately": lambda q: log(sum(0.5 ** (s.days_ago / 10) for s in q.steps)),
    "times here": lambda q: log(
        sum(v.place is q.here or km(v.place, q.here) == 0 for v in q.visits)
    ),
    "today": lambda q: log(sum(visit.day == q.now.day for visit in q.visits)),
    "last gap": lambda q: log_minutes(q.before_now, q.now),
    "last move": lambda q: log_moved(q.moves[-1]) if q.moves else log(0.02),
    "hour sine": lambda q: sin(2 * pi * q.now.hour / 24),
    "hour cosine": lambda q: cos(2 * pi * q.now.hour / 24),
    "weekend": lambda q: q.now.weekend,
    "weekend tomorrow": lambda q: (q.now.day + DAY).weekday() >= 5,
    "check-ins here": lambda q: log1p(q.everyone.checkins[q.here]),
    "visitors here": lambda q: log1p(q.everyone.visitors[q.here]),
    "at all": lambda q: 1,
    "at gap": lambda q: log_minutes(q.now, q.at),
    "at once": lambda q: q.at.time - q.now.time < MINUTE,
    "at same day": lambda q: q.at.day == q.now.day,
    "at hour sine": lambda q: sin(2 * pi * q.at.hour / 24),
    "at hour cosine": lambda q: cos(2 * pi * q.at.hour / 24),
    "at weekend": lambda q: q.at.weekend,
    "has left": once_left(lambda now, left: 1),
    "last stay": once_left(log_minutes),
    "left the same day": once_left(lambda now, left: left.day == now.day),
    "left hour sine": once_left(lambda now, left: sin(2 * pi * left.hour / 24)),
    "left hour cosine": once_left(lambda now, left: cos(2 * pi * left.hour / 24)),
    "left on a weekend": once_left(lambda now, left: left.weekend),
}

OF_QUESTION = {f"context/{name}": f for name, f in (HABITS | MOMENTS).items()}
