"""Where someone is at a moment: the network's examples, and its answers."""

import numpy as np
import torch
from scipy import special
from torch import Tensor

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.ranking import Ranking
from poiest._primitives.selection import best_in_rows
from poiest._primitives.time import HOUR, MINUTE, NO_TIME, WEEK
from poiest._training.net import Net
from poiest.forecasting._presence import N_PLACES, Evidence, Moments, evidence
from poiest.forecasting._training_set import ExampleSet

_SHORTEST_LEAD, _SHORTEST_STAY = 15 * MINUTE, 20 * MINUTE
# A history that is read during a stay lacks it, has it so far, or has only its start.
_UNDER_WAY = {"absent": 0.5, "so far": 0.35, "open": 0.15}


def draw_moments(
    X: Sequences, n: int, horizon: int, rng: np.random.Generator
) -> tuple[Moments, np.ndarray]:
    """Draw about n moments of presence, each with the history of some time before.

    Also return the POI at which the person was.
    """
    end, owner = X.filled("end"), X.owner
    stay = np.maximum(end, X.time) - X.time
    weight = np.clip(stay, _SHORTEST_STAY, 24 * HOUR).astype(float)
    target = np.sort(rng.choice(len(weight), n, p=weight / weight.sum()))
    at = X.time[target] + (rng.random(n) * stay[target]).astype(np.int64)
    lead = _SHORTEST_LEAD * (horizon / _SHORTEST_LEAD) ** np.sqrt(rng.random(n))
    read, user = at - lead.astype(np.int64), owner[target]
    start, stop = X.offsets[user], target + 1
    # Bisect each history, for the first visit that starts after it is read.
    low = start.copy()
    while (active := low < stop).any():
        middle = (low + stop) // 2
        before = X.time[np.minimum(middle, target)] <= read
        low = np.where(active & before, middle + 1, low)
        stop = np.where(active & ~before, middle, stop)
    form = rng.choice(list(_UNDER_WAY), n, p=list(_UNDER_WAY.values()))
    stop = stop - ((end[stop - 1] > read) & (form == "absent"))
    last_end = np.minimum(end[stop - 1], read)
    last_end[(end[stop - 1] > read) & (form == "open")] = NO_TIME
    kept = stop > start
    queries = X.timed(Queries(user[kept], start[kept], stop[kept]), at[kept])
    return Moments(queries, last_end[kept]), X.poi[target[kept]]


class MomentSet(ExampleSet):
    """Moments of the past, each with the place at which the person was."""

    largest_batch, averaging = 256, 1.0

    def __init__(
        self, X: Sequences, moments: Moments, poi: np.ndarray, rng: np.random.Generator
    ) -> None:
        parts = [
            part._replace(features=torch.from_numpy(part.features).half().numpy())
            for _, part in evidence(X, moments)
        ]
        joined = Evidence(*map(np.concatenate, zip(*parts, strict=True)))
        found = joined.poi == poi[:, None]
        label = np.where(found.any(axis=1), found.argmax(axis=1), N_PLACES)
        queries = moments.queries
        week = queries.user * 2**20 + queries.time // WEEK
        super().__init__([*joined[1:], label], week, rng)

    @property
    def sizes(self) -> dict[str, int]:
        """The arguments of a `RankerModule` that reads these examples."""
        features, context = self.tensors[:2]
        return {"n_features": features.shape[2], "n_context": context.shape[1]}

    def sample(self) -> tuple[Tensor, Tensor]:
        """Return some of the features, without the padding, and of the context."""
        features, context, prior, _ = (t[:: len(t) // 2_000 + 1] for t in self.tensors)
        return features[prior[:, :-1].isfinite()], context

    def loss(self, net: Net, batch: list[Tensor]) -> Tensor:
        """Return the cross-entropy of the true places."""
        return net.criterion_(_scores(net, *batch[:3]), batch[3].long())


def _scores(net: Net, features: Tensor, context: Tensor, prior: Tensor) -> Tensor:
    of_places, of_elsewhere = net.module_(features, context)
    return prior + torch.cat([of_places, of_elsewhere[:, None]], 1)


def likeliest_places(net: Net, X: Sequences, queries: Queries, k: int) -> Ranking:
    """Return the k likeliest places at the times of queries that have a history."""
    last = queries.stop - 1
    moments = Moments(queries, X.filled("end")[last])
    is_staying = np.asarray(queries.time) < moments.last_end
    parts = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    for some, (poi, *inputs) in evidence(X, moments):
        with torch.inference_mode():
            scores = _scores(net, *map(torch.from_numpy, inputs)).double().numpy()
        scores[:, :-1][X.pois.closed[poi]] = -np.inf
        chance = special.softmax(scores, axis=1)[:, :-1]
        there = poi == X.poi[last[some], None]
        chance[is_staying[some]] = there[is_staying[some]]
        query, rank = best_in_rows(np.where(chance > 0, chance, -np.inf), k)
        parts.append((some.start + query, poi[query, rank], chance[query, rank]))
    return Ranking(*map(np.concatenate, zip(*parts, strict=True)))
