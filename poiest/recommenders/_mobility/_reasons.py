"""Which signals lifted a candidate."""

import numpy as np
import torch

from poiest._engine.feature_set import FeatureSet
from poiest._engine.lists import Lists
from poiest._primitives.arrays import is_among, pair_key
from poiest.nn import RankerModule

_MOST_REASONS = 3
_LEAST_LIFT = 0.1  # in log odds
_PAIRS_AT_ONCE = 1024
_NEAR = "near the point asked"


def strongest_signals(
    module: RankerModule,
    features: FeatureSet,
    lists: Lists,
    evidence: np.ndarray,
    wanted: np.ndarray,
) -> np.ndarray:
    """Return, for (query, POI) keys, the signals whose removal would cost each most.

    A signal is removed by giving its features their median over the query's list. The
    prior counts towards "your visits", or "popularity" at a new place. ``evidence``
    is the part of each listed pair's prior that comes from ``near``.
    """
    reasons = np.full(len(wanted), "popularity", dtype=object)
    keys = pair_key(lists.query, lists.poi)
    listed = np.flatnonzero(is_among(wanted, keys))
    if not len(listed):
        return reasons
    pair = keys.searchsorted(wanted[listed])
    of_feature = np.array([name.partition("/")[0] for name in features.names])
    signals = np.array([*dict.fromkeys(of_feature.tolist()), _NEAR])
    lift = _lifts(module, lists, pair, signals[:, None] == of_feature)
    visited = lists.visited[pair]
    source = np.where(visited, "your visits", "popularity")[:, None] == signals
    lift += source * _above_median(lists, lists.prior - evidence)[pair, None]
    lift[:, -1] = _above_median(lists, evidence)[pair]

    # What a user has never done can lift a place too, but it is no reason to show.
    groups = [group for group in features.groups if not group.per_place]
    of_any_poi = [name.partition("/")[0] for group in groups for name in group.names]
    lift[~visited[:, None] & ~np.isin(signals, [*of_any_poi, _NEAR])] = -np.inf

    order = np.argsort(-lift, axis=1, kind="stable")[:, :_MOST_REASONS]
    strong = np.take_along_axis(lift, order, axis=1) >= _LEAST_LIFT
    strong[:, 0] = True
    reasons[listed] = [
        ", ".join(signals[o[s]]) for o, s in zip(order, strong, strict=True)
    ]
    return reasons


@torch.no_grad()
def _lifts(
    module: RankerModule, lists: Lists, pair: np.ndarray, removed: np.ndarray
) -> np.ndarray:
    """Return (n_pairs, n_signals) what each score loses with each signal removed."""
    features, _, prior = lists.padded(np.arange(len(lists)))
    padding = torch.from_numpy(np.isinf(prior))[..., None]
    usual = features.masked_fill(padding, torch.nan).nanmedian(1).values
    # Variant 0 of a pair is the pair itself.
    variants = torch.from_numpy(np.vstack([np.zeros_like(removed[0]), removed]))
    lifts, query = [], lists.query
    for some in np.array_split(pair, -(-len(pair) // _PAIRS_AT_ONCE)):
        own = torch.from_numpy(lists.features[some])[:, None]
        inputs = torch.where(variants, usual[query[some], None], own)
        scores, _ = module(inputs, torch.from_numpy(lists.context[query[some]]))
        lifts.append(scores[:, :1] - scores[:, 1:])
    return torch.cat(lifts).numpy()


def _above_median(lists: Lists, values: np.ndarray) -> np.ndarray:
    """Return each pair's value less the median of its list."""
    query, start, stop = lists.query, lists.offsets[:-1], lists.offsets[1:]
    ordered = values[np.lexsort((values, query))]
    return values - ordered[((start + stop - 1) // 2)[query]]
