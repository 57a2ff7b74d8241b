"""The signals that the ranker sees for each (query, candidate) pair.

A feature is named ``signal/detail``. The signal is what `predict_topk` reports as a
reason; ``context`` features describe the query alone, and details that start with
``at`` need the time of the question.
"""

import numpy as np
import torch

from poiest._primitives.arrays import rank_in_run, split_key
from poiest._primitives.geo import EARTH_RADIUS_KM, distance_km
from poiest._primitives.time import DAY, HOUR, MINUTE, is_weekend
from poiest.recommenders._mobility._history import History
from poiest.recommenders._mobility._statistics import PairTable, Statistics

Features = dict[str, np.ndarray]


def _hour(clock: np.ndarray) -> np.ndarray:
    return (clock % DAY / HOUR).astype(np.float32)


def _near_hour(difference: np.ndarray, width: float) -> np.ndarray:
    """A bump around 0 on the 24-hour circle, ``width`` hours wide."""
    radians = np.float32(np.pi / 12)
    return np.exp(
        (np.cos(difference * radians) - 1) / np.float32((width * radians) ** 2)
    )


def _log_minutes(microseconds: np.ndarray) -> np.ndarray:
    return np.log1p((microseconds / MINUTE).astype(np.float32))


def _log_km(km: np.ndarray) -> np.ndarray:
    return np.log(km + 0.02)


def _mass(total: np.ndarray) -> np.ndarray:
    """A logarithm that is 0 at 0 and still tells small sums apart."""
    return np.log1p(10 * total)


def own_features(history: History) -> tuple[Features, Features]:
    """Return features of each place in the history, and of each query."""
    h, X, q = history, history.X, history.query
    time, clock, xyz = X.time[h.index], X.clock[h.index], X.pois.xyz
    now, now_clock = X.time[h.last], X.clock[h.last]
    hour, now_hour = _hour(clock), _hour(now_clock)
    day, today = clock // DAY, now_clock // DAY
    days_ago = ((now[q] - time) / DAY).astype(np.float32)
    recent = np.exp2(-h.steps_ago / 40)
    source, source_clock = X.poi[h.previous], X.clock[h.previous]
    from_here = (source == h.here[q]) & h.follows
    place_km = distance_km(xyz[h.place_poi], xyz[h.here[h.place_query]]).astype(
        np.float32
    )
    visit_km = place_km[h.place]
    from_near = np.exp(-np.roll(visit_km, 1) / 0.5) * h.follows
    from_this_hour = _near_hour(np.roll(hour, 1) - now_hour[q], 1.5) * h.follows
    from_this_kind_of_day = is_weekend(source_clock) == is_weekend(now_clock)[q]
    opens_day = (day != source_clock // DAY) | ~h.follows
    to_here = np.roll((h.poi == h.here[q]) & h.follows, -1)
    same_two = from_here & np.roll((source == X.poi[h.before_last][q]) & h.follows, 1)
    gap = _log_minutes(time - X.time[h.previous])
    weekday_from = (source_clock // DAY - today[q]) % 7 == 0
    novel = h.visit_before == np.arange(len(q))
    outing = np.cumsum(opens_day)
    here_today = np.maximum.accumulate(outing * (from_here & ~opens_day)) == outing
    category = X.pois.category
    from_category = (category[source] == category[h.here][q]) & (category[source] >= 0)

    sums = {
        "your visits/count": np.ones(len(q)),
        "your visits/fresh": opens_day | (source != h.poi),
        "recent visits/3 steps": np.exp2(-h.steps_ago / 3),
        "recent visits/12 steps": np.exp2(-h.steps_ago / 12),
        "recent visits/40 steps": recent,
        "recent visits/2 days": np.exp2(-days_ago / 2),
        "recent visits/10 days": np.exp2(-days_ago / 10),
        "recent visits/45 days": np.exp2(-days_ago / 45),
        "recent visits/today": day == today[q],
        "your moves from here/count": from_here,
        "your moves from here/recent": from_here * np.exp2(-h.steps_ago / 15),
        "your moves from here/same day": from_here & ~opens_day,
        "your moves from here/this hour": from_here * from_this_hour,
        "your moves from here/same two": same_two,
        "your moves from here/reverse": to_here * recent,
        "your moves from here/nearby": from_near * recent,
        "your routine/after this hour": from_this_hour * recent,
        "your routine/after this hour and day": from_this_hour * from_this_kind_of_day,
        "your routine/after this weekday": weekday_from * h.follows * recent,
        "your routine/hours to come": _near_hour(hour - now_hour[q] - 2, 2) * recent,
        "your routine/twice a day": (day[h.visit_before] == day) & ~novel,
        "your routine/after this category": from_category * recent,
        "your moves from here/two steps on": np.roll(from_here, 1) * h.follows * recent,
        "your moves from here/later that day": here_today * recent,
        "your moves from here/from the previous": (source == X.poi[h.before_last][q])
        * recent,
        "your routine/opens the day": opens_day * recent,
    }
    latest = h.last_visit
    places = {
        "your visits/any": np.ones(len(latest)),
        "your visits/steps since first": np.log1p(h.steps_ago[h.first_visit]),
        "recent visits/steps since": np.log1p(h.steps_ago[latest]),
        "recent visits/time since": np.log1p(days_ago[latest] * 24),
        "recent visits/time since first": np.log1p(days_ago[h.first_visit]),
        "recent visits/time since the one before": np.log1p(
            days_ago[h.visit_before[latest]] * 24
        ),
        "recent visits/is current": h.steps_ago[latest] == 0,
        "recent visits/is previous": h.steps_ago[latest] == 1,
    }
    stayed = source == h.poi
    moved = _log_km(distance_km(xyz[source], xyz[h.poi]))
    context = {
        "context/length": np.log(h.queries.length),
        "context/novelty": h.mean(novel, h.follows),
        "context/recent novelty": h.mean(novel, np.exp2(-h.steps_ago / 8)),
        "context/stays": h.mean(stayed, h.follows * recent),
        "context/returns": h.mean(h.visit_before == np.arange(len(q)) - 2, recent),
        "context/routine": h.mean(source[h.visit_before] == source, recent * ~novel),
        "context/same day": h.mean(~opens_day, recent),
        "context/same day from here": h.mean(~opens_day, from_here * recent),
        "context/novelty from here": h.mean(novel, from_near * recent),
        "context/busy lately": np.log(np.bincount(q, np.exp2(-days_ago / 10), h.size)),
        "context/usual move": h.mean(moved, h.follows * recent),
        "context/usual gap": h.mean(gap, h.follows * recent),
        "context/usual gap from here": h.mean(gap - 6, from_here * recent),
        "context/usual gap at this hour": h.mean(gap - 6, from_this_hour * recent),
        "context/times here": np.log(np.bincount(q, visit_km == 0, h.size)),
        "context/today": np.log(np.bincount(q, day == today[q], h.size)),
        "context/last gap": _log_minutes(now - X.time[h.before_last]),
        "context/last move": _log_km(
            distance_km(xyz[h.here], xyz[X.poi[h.before_last]])
        ),
        "context/hour sine": np.sin(now_hour * np.pi / 12),
        "context/hour cosine": np.cos(now_hour * np.pi / 12),
        "context/weekend": is_weekend(now_clock),
        "context/weekend tomorrow": is_weekend(now_clock + DAY),
    }
    if h.queries.time is not None and h.queries.clock is not None:
        at, at_clock = h.queries.time, h.queries.clock
        at_hour, at_gap = _hour(at_clock), _log_minutes(at - now)
        close, wide = (_near_hour(hour - at_hour[q], width) for width in (0.6, 2))
        weekday = (day - (at_clock // DAY)[q]) % 7 == 0
        like_gap = np.exp(-np.square(gap - at_gap[q])) * h.follows
        sums |= {
            "the time asked/at hour": close,
            "the time asked/at hour, recent": close * np.exp2(-h.steps_ago / 20),
            "the time asked/at hours": wide * recent,
            "the time asked/at weekday": weekday * recent,
            "the time asked/at weekday and hours": weekday * wide,
            "the time asked/at kind of day": wide
            * (is_weekend(clock) == is_weekend(at_clock)[q]),
            "the time asked/at same day": day == (at_clock // DAY)[q],
            "the time asked/at gap": like_gap * recent,
            "the time asked/at gap from here": like_gap * from_here,
        }
        since = at[h.place_query] - time[latest]
        places["the time asked/at time since"] = np.log1p(since / HOUR)
        context |= {
            "context/at all": np.ones(h.size),
            "context/at gap": at_gap,
            "context/at once": at - now < MINUTE,
            "context/at same day": at_clock // DAY == today,
            "context/at hour sine": np.sin(at_hour * np.pi / 12),
            "context/at hour cosine": np.cos(at_hour * np.pi / 12),
            "context/at weekend": is_weekend(at_clock),
        }
    return {name: _mass(h.per_place(v)) for name, v in sums.items()} | places, context


def crowd_features(
    history: History, statistics: Statistics, keys: np.ndarray
) -> tuple[Features, Features]:
    """Return what everyone's check-ins say about each pair, and about each query."""
    h, X, s = history, history.X, statistics
    query, poi = split_key(keys)
    poi, here = s.known(poi), s.known(h.here)[query]
    previous = s.known(X.poi[h.before_last])
    count, visitors = np.log1p(s.count[poi]), np.log1p(s.visitors[poi])
    hour = (X.clock[h.last] // HOUR)[query]
    # Only days that were over at the last check-in count, so no trend is hindsight.
    day = np.minimum(X.time[h.last] // DAY, s.last_day + 1)[query]
    until_now = s.checkins_before(poi, day)
    features = {
        "popularity/check-ins": count,
        "popularity/visitors": visitors,
        "popularity/loyalty": count - visitors,
        "popularity/returning": (s.returning[poi] + 0.5) / (s.visitors[poi] + 2),
        "popularity/lingering": np.log(s.lingering[poi] + 0.2) - count,
        **{
            f"trending/{days} days": np.log1p(
                until_now - s.checkins_before(poi, day - days)
            )
            for days in (4, 21, 90)
        },
        "others' moves from here/count": np.log1p(s.transitions.get(here, poi)),
        "others' moves from here/users": np.log1p(s.travellers.get(here, poi)),
        "others' moves from here/reverse": np.log1p(s.travellers.get(poi, here)),
        "others' moves from here/previous": np.log1p(
            s.travellers.get(previous[query], poi)
        ),
        "opening hours/next hour": s.hourly[poi, (hour + 1) % 24],
        "opening hours/in three hours": s.hourly[poi, (hour + 3) % 24],
    }
    if h.queries.clock is not None:
        at = h.queries.clock
        at_hour = (at // HOUR % 24)[query]
        features["the time asked/at busy hour"] = s.hourly[poi, at_hour]
        features["the time asked/at busy day"] = s.weekend[poi, is_weekend(at)[query]]
    return features, {
        "context/check-ins here": np.log1p(s.count[s.known(h.here)]),
        "context/visitors here": np.log1p(s.visitors[s.known(h.here)]),
    }


def category_features(
    history: History, statistics: Statistics, keys: np.ndarray
) -> Features:
    """Return how each candidate's category suits the user and the current POI."""
    h, category = history, history.X.pois.category
    query, poi = split_key(keys)
    kind, kind_here = category[poi] + 1, category[h.here][query] + 1
    own = PairTable.count(h.query, category[h.poi] + 1).get(query, kind)
    return {
        "category/your visits": np.log1p(own) * (kind > 0),
        "category/after this one": statistics.category_moves.get(kind_here, kind),
        "category/same": (kind == kind_here) & (kind > 0),
    }


def distance_features(history: History, keys: np.ndarray) -> Features:
    """Return how close each candidate is to the last POIs and to the user's haunts."""
    h, xyz = history, history.X.pois.xyz
    query, poi = split_key(keys)
    there = xyz[poi]
    km = distance_km(there, xyz[h.here][query])
    # Pad to (query, candidate, haunt); a missing haunt is far away and weighs nothing.
    column, row = rank_in_run(query), h.place_query[h.haunts]
    candidates = np.zeros((h.size, column.max() + 1, 3))
    haunts = np.zeros((h.size, h.haunt_rank.max() + 1, 3))
    weight = np.zeros((*haunts.shape[:2], 1), dtype=np.float32)
    candidates[query, column] = there
    haunts[row, h.haunt_rank] = xyz[h.place_poi[h.haunts]]
    weight[row, h.haunt_rank, 0] = np.sqrt(h.weight[h.haunts])
    weight /= weight.sum(axis=1, keepdims=True)
    cosine = torch.from_numpy(candidates) @ torch.from_numpy(haunts).mT
    square = cosine.neg_().add_(1).float().clamp_(min=0).mul_(2 * EARTH_RADIUS_KM**2)
    features = {
        "near you now/km": _log_km(km),
        "near you now/next door": np.exp(-km / 0.15),
        "near you now/previous": _log_km(
            distance_km(there, xyz[h.X.poi[h.before_last]][query])
        ),
        "near your places/first": _log_km(distance_km(there, haunts[query, 0])),
    }
    for width in (0.15, 0.7, 3):
        kernel = (square + width**2).reciprocal_().mul_(width**2).square_()
        density = (kernel @ torch.from_numpy(weight)).numpy()[query, column, 0]
        features[f"near your places/{width} km"] = np.log(density + 1e-4)
    return features
