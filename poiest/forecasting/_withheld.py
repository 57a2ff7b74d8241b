"""Estimates of the counts that a model to hand on withholds.

Such a model has no count that rests on few people: none of a home, and hardly any of
one day. Read as zeros, they would describe places that the networks never saw. So each
is estimated from the user's own visits, and from the totals that remain.
"""

import numpy as np

from poiest._engine.activity import Summary
from poiest._engine.feature_group import log_count
from poiest._primitives.time import DAY
from poiest.forecasting._visit_rates import OriginBatch, RecentCheckins


def estimate_withheld(
    features: np.ndarray,
    names: tuple[str, ...],
    batch: OriginBatch,
    summary: Summary,
) -> None:
    """Put the estimates into a batch's features."""
    pois, places, visits = batch.X.pois, batch.histories.places, batch.histories.visits

    def own(counted: np.ndarray) -> np.ndarray:
        return np.append(places.total(counted), 0)[batch.place]

    ago = batch.activity.end // DAY - visits["time"] // DAY
    fitted, count = own(ago >= 0), pois.count[batch.poi]
    others = np.maximum(count - fitted, 0)
    shares = summary.recent_shares
    for name, days, share in zip(
        RecentCheckins.names, batch.activity.recent_days, shares, strict=True
    ):
        estimate = own((ago >= 0) & (ago < days)) + share * others
        column = features[:, names.index(name)]
        np.maximum(column, RecentCheckins.scaled(estimate), out=column)
    alone = (count == 0) & (fitted > 0)
    repeats = own(visits["follows"] & (visits["before"] == visits["previous"]))[alone]
    checkins = log_count(fitted[alone])
    for name, values in {
        "popularity/check-ins": checkins,
        "popularity/visitors": np.log(2),
        "popularity/loyalty": checkins - np.log(2),
        "popularity/returning": ((fitted[alone] > 1) + 0.5) / 3,
        "popularity/repeats": np.log(repeats + 0.2) - checkins,
    }.items():
        features[alone, names.index(name)] = values
