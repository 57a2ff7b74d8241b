"""Where people of whom nothing is known will go.

Their next visit is a first visit, so a POI's odds are its visitors. Told the time, they
are raised or lowered by how it suits that time, and by the days just before. The crowd
counts check-ins, which are scaled here so that a POI's add up to its visitors: a regular
cannot give it more weight than its people have.
"""

from functools import partial

import numpy as np

from poiest._data.pois import POITable
from poiest._data.sequences import Queries, Sequences
from poiest._engine.candidates import Candidates, Reasons
from poiest._engine.crowd import DAY_ZERO, Crowd, Profile
from poiest._engine.eligibility import log_likelihood
from poiest._engine.reasons import strongest
from poiest._engine.retrieval import log_weight, shortlist, softmax
from poiest._primitives.arrays import pair_key
from poiest._primitives.tally import Tally
from poiest._primitives.time import DAY, HOUR, is_weekend

# These powers were fitted by a conditional logit, on held-out users of two real data sets.
_HOUR_POWER, _WEEKEND_POWER = 0.8, 0.7
_TREND_DAYS, _TREND_POWERS = np.array([1, 4, 21]), np.array([0.45, 0.3, 0.3])
# A POI's counts are smoothed by so many imagined visitors, typical of its category.
_PRIOR_VISITORS, _PRIOR_TREND = 16, 2
# A POI is called "trending" only if so many people came, and not mostly as regulars.
_FEWEST_TRENDING, _LEAST_PEOPLE_IN_A_CHECKIN = 3, 0.2


def score_newcomers(X: Sequences, queries: Queries, crowd: Crowd) -> Candidates:
    """Return log probabilities for queries with no history."""
    popular = X.pois.known.most_visitors
    proposals = pair_key(np.arange(len(queries))[:, None], popular).ravel()
    lists = shortlist(X, queries, [proposals], None, n_popular=len(popular))
    log_odds = log_weight(X, queries, lists.query, lists.poi)
    if queries.time is not None:
        log_odds += suits_the_time(X.pois, queries, crowd, lists.query, lists.poi)
        log_odds += _trend(X.pois, queries, crowd, lists.query, lists.poi)[0]
    reasons = partial(newcomers_reasons, X, queries, crowd)
    return softmax(X, queries, lists, log_odds, reasons=reasons)


def newcomers_reasons(
    X: Sequences, queries: Queries, crowd: Crowd, query: np.ndarray, poi: np.ndarray
) -> Reasons:
    """Explain (query, POI) pairs of queries with no history."""
    lifts = {"popularity": np.log1p(X.pois.visitors[poi] / _PRIOR_VISITORS)}
    if queries.conditions is not None:
        # Nearness lifts by 1 at the point, and not at all from two standard deviations on.
        near = 1 + log_likelihood(X, queries, query, poi) / 2
        has_point = queries.conditions.spread_km[query] < np.inf
        lifts["near the point asked"] = near * has_point
    if queries.time is not None:
        lifts["the time asked"] = suits_the_time(X.pois, queries, crowd, query, poi)
        trend, people = _trend(X.pois, queries, crowd, query, poi)
        is_shared = _people_in_a_checkin(X.pois, poi) >= _LEAST_PEOPLE_IN_A_CHECKIN
        lifts["trending"] = trend * (is_shared & (people >= _FEWEST_TRENDING))
    reasons = strongest(lifts, {})
    is_unvisited = X.pois.visitors[poi] == 0
    reasons.text[(reasons.text == "popularity") & is_unvisited] = "new to you"
    return reasons


def suits_the_time(
    pois: POITable, queries: Queries, crowd: Crowd, query: np.ndarray, poi: np.ndarray
) -> np.ndarray:
    """Return the log of the factor by which a POI is busier than usual at the time asked."""
    assert queries.clock is not None
    scale = _people_in_a_checkin(pois, poi)

    def lift(profile: Profile, counts: Tally, slot: np.ndarray) -> np.ndarray:
        people = counts.get(poi, slot) * scale / profile.weight
        people += _PRIOR_VISITORS * profile.of_category(pois.category[poi], slot)
        visitors = profile.n_told(counts, pois, poi) * scale
        return np.log(people / (visitors + _PRIOR_VISITORS) / profile.overall[slot])

    hour, weekend = queries.clock // HOUR % 24, is_weekend(queries.clock)
    by_hour = lift(crowd.hours, crowd.counts.hourly, hour[query])
    by_day = lift(crowd.weekends, crowd.counts.weekend, weekend[query])
    return _HOUR_POWER * by_hour + _WEEKEND_POWER * by_day


def _trend(
    pois: POITable, queries: Queries, crowd: Crowd, query: np.ndarray, poi: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log lift of the days that end before the one asked, and their people.

    A POI is expected to get as large a share of its people in those days as the most
    popular POIs did. Past the end of the data that is none, and so is the trend.
    """
    assert queries.time is not None

    def lately(poi: np.ndarray, day: np.ndarray) -> np.ndarray:
        since = np.maximum(np.add.outer(-_TREND_DAYS, day), 0)
        daily = crowd.counts.daily
        checkins = daily.below(poi, day) - daily.below(poi, since)
        return checkins * _people_in_a_checkin(pois, poi)

    days, which = np.unique(queries.time // DAY + DAY_ZERO, return_inverse=True)
    popular = pois.known.most_visitors
    n_visitors = max(pois.visitors[popular].sum(), 1)
    share = lately(popular, days[:, None]).sum(-1) / n_visitors
    people = lately(poi, days[which][query])
    expected = share[:, which[query]] * pois.visitors[poi]
    lifts = np.log((people + _PRIOR_TREND) / (expected + _PRIOR_TREND))
    return _TREND_POWERS @ lifts, people[-1]


def _people_in_a_checkin(pois: POITable, poi: np.ndarray) -> np.ndarray:
    return pois.visitors[poi] / np.maximum(pois.count[poi], 1)
