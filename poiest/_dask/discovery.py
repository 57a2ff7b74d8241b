"""Training the discovery model on a sample, with everyone's counts at each origin."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from poiest._dask.histories import Encoder, fetch_sample
from poiest._dask.mobility import OthersCounter
from poiest._dask.sums import Items, sum_over_users
from poiest._data.pois import POITable
from poiest._data.sequences import Sequences, recounted
from poiest._engine.feature_set import FeatureSet
from poiest._engine.new_places import as_of
from poiest.features import FirstVisits, count_first_visits
from poiest.recommenders import NOW, DiscoveryRecommender, Moment

_POI_COUNTS = ("count", "visitors", "regulars")


def fit_discovery(
    model: DiscoveryRecommender, table: Any, encoder: Encoder, pois: POITable
) -> None:
    """Set what the model learns. One pass over the table counts for all origins."""
    X = fetch_sample(table, encoder, pois)
    counter = OthersCounter.of(X, model.features or (), encoder.sample)
    times = [NOW, *model._windows(X).origins.tolist()]
    sums = sum_over_users(table, encoder, partial(_count, counter, times), pois)

    def go_back(X: Sequences, time: int) -> Moment:
        then = {name: sums.pop((t, name)) for t, name in list(sums) if t == time}
        past = _with_others(as_of(X, time), then["pois"])
        pooled = counter.pooled(then, len(pois))

        def add_others(features: FeatureSet) -> None:
            pooled.add_others(features)
            for group in features.groups:
                if isinstance(group, FirstVisits):
                    group.add(then["days"], then["traits"], len(pois))

        return Moment(past, pooled.crowd, add_others)

    model._fit(X, go_back)


def _count(counter: OthersCounter, times: list[int], X: Sequences) -> dict[Any, Items]:
    """Count, as of each time, the users who are outside the sample."""
    sums: dict[Any, Items] = {}
    others = counter.others(X)
    for time in times:
        past = others.keeping(others.time < time)
        then = counter(past)
        then["days"], then["traits"] = count_first_visits(past)
        counts = _poi_counts(past)
        poi, column = np.nonzero(counts)
        then["pois"] = poi, column, counts[poi, column]
        sums |= {(time, name): items for name, items in then.items()}
    return sums


def _poi_counts(X: Sequences) -> np.ndarray:
    """Return (n_pois, 3) what the check-ins of ``X`` alone add to the table of POIs."""
    zeros: dict[str, Any] = dict.fromkeys(_POI_COUNTS, np.zeros(len(X.pois), np.int64))
    pois = recounted(replace(X.pois, **zeros), None, X)
    return np.column_stack([getattr(pois, name) for name in _POI_COUNTS])


def _with_others(X: Sequences, others: Items) -> Sequences:
    """Return the sample with POIs that count its check-ins and some of the others'."""
    counts, (poi, column, more) = _poi_counts(X), others
    counts[poi, column] += more.astype(np.int64)
    columns: dict[str, Any] = dict(zip(_POI_COUNTS, counts.T.copy(), strict=True))
    return replace(X, pois=replace(X.pois, **columns))
