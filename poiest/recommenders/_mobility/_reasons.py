"""Which signals lifted a candidate."""

import numpy as np
import torch

from poiest._primitives.arrays import pair_key
from poiest._training.net import Net
from poiest.recommenders._mobility._lists import Lists

_MOST_REASONS = 3
_OF_VISITED_PLACES = [
    "your visits",
    "recent visits",
    "your moves from here",
    "your routine",
]
_LEAST_LIFT = 0.1  # in log odds


@torch.no_grad()
def strongest_signals(
    net: Net, lists: Lists, query: np.ndarray, poi: np.ndarray
) -> np.ndarray:
    """Return, for each pair, the signals whose removal would cost it most.

    A signal is removed by giving its features their median over the query's list.
    The prior counts towards "your visits", or "popularity" at a new place.
    """
    reasons = np.full(len(query), "popularity", dtype=object)
    keys, wanted = pair_key(lists.query, lists.poi), pair_key(query, poi)
    pair = np.searchsorted(keys[:-1], wanted)
    listed = keys[pair] == wanted
    pair, query = pair[listed], query[listed]

    features, context, prior = lists.padded(np.arange(len(lists)))
    padding = prior.isinf()
    usual = features.masked_fill(padding[..., None], torch.nan).nanmedian(1).values
    usual_prior = prior.masked_fill(padding, torch.nan).nanmedian(1).values.numpy()
    of_feature = np.array([name.partition("/")[0] for name in lists.names])
    signals = np.array(list(dict.fromkeys(of_feature.tolist())))
    # Row 0 of each pair's variants is the pair itself; row s + 1 lacks signal s.
    removed = torch.from_numpy(np.append("", signals)[:, None] == of_feature)
    own = torch.from_numpy(lists.features[pair])
    variants = torch.where(removed, usual[query, None], own[:, None])
    scores = net.module_(variants, context[query], torch.zeros(())).numpy()
    lift = scores[:, :1] - scores[:, 1:]
    visited = lists.features[pair, lists.names.index("your visits/any")] > 0
    source = np.where(visited, "your visits", "popularity")[:, None] == signals
    lift += source * (lists.prior[pair] - usual_prior[query])[:, None]

    # What a user has never done can lift a place too, but it is no reason to show.
    lift[~visited[:, None] & np.isin(signals, _OF_VISITED_PLACES)] = -np.inf

    order = np.argsort(-lift, axis=1, kind="stable")[:, :_MOST_REASONS]
    strong = np.take_along_axis(lift, order, axis=1) >= _LEAST_LIFT
    strong[:, 0] = True
    reasons[listed] = [
        ", ".join(signals[o[s]]) for o, s in zip(order, strong, strict=True)
    ]
    return reasons
