"""Features from everyone's check-ins."""

import numpy as np
import torch

from poiest._engine.crowd import DAY_ZERO
from poiest._engine.features import ScaledGroup, columns, log_count, log_mass
from poiest._engine.histories import CandidateBatch
from poiest._primitives.arrays import pair_key
from poiest._primitives.distinct import DistinctInRuns
from poiest._primitives.time import DAY, HOUR

_DAYS_BACK = np.array([[0], [4], [21], [90]])
_HOURS_AHEAD = np.array([[1], [3]])


class Popularity(ScaledGroup):
    """How many go to the POI, and how many come back or check in twice in a row."""

    names = (
        "popularity/check-ins",
        "popularity/visitors",
        "popularity/loyalty",
        "popularity/returning",
        "popularity/repeats",
    )
    context_names = ("context/check-ins here", "context/visitors here")

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        poi, counts = batch.poi, batch.crowd.counts
        checkins = log_count(batch.X.pois.count[poi])
        visitors = batch.X.pois.visitors[poi]
        return columns(
            checkins,
            log_count(visitors),
            checkins - log_count(visitors),
            (counts.returning.get(poi, 0) + 0.5) / (visitors + 2),
            np.log(counts.transitions.get(poi, poi) + 0.2, dtype=np.float32) - checkins,
        )

    def transform_context(self, batch: CandidateBatch) -> np.ndarray:
        pois, here = batch.X.pois, batch.last_poi
        return log_count(columns(pois.count[here], pois.visitors[here]))


class Trending(ScaledGroup):
    """The POI's check-ins in the days before the user's last one."""

    names = ("trending/4 days", "trending/21 days", "trending/90 days")

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        # Only days that were over at the last check-in count, so no trend is hindsight.
        today = batch.histories.now["time"] // DAY + DAY_ZERO
        days = np.maximum(np.minimum(today, batch.crowd.last_day + 1) - _DAYS_BACK, 0)
        daily = batch.crowd.counts.daily
        totals = daily.below(batch.poi, days.take(batch.query, axis=1))
        return log_count(totals[0] - totals[1:]).T


class OthersMoves(ScaledGroup):
    """Everyone's moves between the POI and the user's last two."""

    names = (
        "others' moves from here/count",
        "others' moves from here/users",
        "others' moves from here/reverse",
        "others' moves from here/previous",
    )

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        counts, poi, here = batch.crowd.counts, batch.poi, batch.last_poi[batch.query]
        onward, back = pair_key(here, poi), pair_key(poi, here)
        skipping = pair_key(batch.histories.previous_poi[batch.query], poi)
        people = counts.travellers.of_keys(np.concatenate([onward, back, skipping]))
        moves = np.concatenate([counts.transitions.of_keys(onward), people])
        return log_count(moves).reshape(len(self.names), len(poi)).T


class BusyHours(ScaledGroup):
    """How much busier than usual the POI is in the hours after the last check-in."""

    names = ("busy hours/next hour", "busy hours/in three hours")

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        crowd, hour = batch.crowd, batch.moves.now["clock"] // HOUR
        slots = ((hour + _HOURS_AHEAD) % 24).take(batch.query, axis=1)
        lift = crowd.hours.lift(crowd.counts.hourly, batch.X.pois, batch.poi, slots)
        return (lift * ~np.isnan(batch.moves.now["hour"])[batch.query]).T


class SimilarPlaces(ScaledGroup):
    """How much the POI shares visitors with the user's own places."""

    names = ("similar places/shared visitors",)

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        return columns(log_mass(batch.similarity.get(batch.query, batch.poi)))


class Category(ScaledGroup):
    """How the POI's category suits the user, and follows that of their last POI."""

    names = ("category/your visits", "category/after this one", "category/same")
    needs = ("category",)

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        category, histories = batch.X.pois.category, batch.histories
        kind, here = category[batch.poi] + 1, histories.now["category"][batch.query] + 1
        own = DistinctInRuns(histories.offsets, histories.visits["category"] + 1)
        of_each = np.bincount(own.entry, minlength=len(own) + 1)
        visits = of_each[own.find(batch.query, kind)]
        has_one = kind > 0
        return columns(
            log_count(visits * has_one),
            batch.crowd.category_moves.get(here, kind),
            (kind == here) & has_one,
        )


class SequenceScore(ScaledGroup):
    """The probability that the ``sequence_model`` gives the POI."""

    names = ("sequence model/log", "sequence model/root")

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        scores = batch.sequence_scores
        assert scores is not None
        total = torch.from_numpy(scores).logsumexp(1).numpy()
        scored = batch.poi < scores.shape[1]
        log_p = scores[batch.query, batch.poi * scored] - total[batch.query]
        log_p = np.where(scored, log_p, -12).clip(min=-15)
        return columns(log_p, np.exp(log_p / 2))
