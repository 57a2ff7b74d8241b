"""From lists to probabilities."""

from collections.abc import Sequence

import numpy as np
import torch

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.candidates import Candidates
from poiest._engine.lists import Lists, log_scales
from poiest._engine.newcomers import log_total
from poiest._engine.retrieval import log_weight
from poiest._primitives.arrays import offsets_of, pad_runs
from poiest.nn import RankerModule

_PAIRS_AT_ONCE = 2**13  # so that a layer's output stays in the processor's cache


@torch.inference_mode()
def corrections(module: RankerModule, lists: Lists) -> tuple[np.ndarray, np.ndarray]:
    """Return what the ranker adds to each pair's prior, and to each list's rest."""
    if len(lists) == 1:
        inputs = map(torch.from_numpy, (lists.features[None], lists.context))
        scores, rest = module(*inputs)
        return scores.numpy()[0], rest.numpy()
    of_pair = np.zeros(len(lists.poi))
    of_rest, sizes = np.zeros(len(lists)), np.diff(lists.offsets)
    order = np.argsort(-sizes, kind="stable")
    while len(order) and sizes[order[0]]:
        rows, order = np.split(order, [max(_PAIRS_AT_ONCE // sizes[order[0]], 1)])
        features, index, prior = lists.padded(rows)
        scores, rest = module(features, torch.from_numpy(lists.context[rows]))
        real = prior > -np.inf
        of_pair[index[real]], of_rest[rows] = scores.numpy()[real], rest.numpy()
    return of_pair, of_rest


def probabilities(
    module: RankerModule, X: Sequences, queries: Queries, parts: Sequence[Lists]
) -> Candidates:
    """Return the log probabilities of the lists, which are those of ``queries`` in parts."""
    of_pair, of_rest = map(
        np.concatenate, zip(*(corrections(module, p) for p in parts), strict=True)
    )
    poi, prior, rest, upper_bound = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("poi", "prior", "rest", "upper_bound")
    )
    offsets = offsets_of(np.concatenate([np.diff(part.offsets) for part in parts]))
    scores = pad_runs(offsets, prior + of_pair, -np.inf)
    total = log_total(np.column_stack([scores, rest + of_rest]))
    scores -= total[:, None]
    shift = of_rest - total

    def score_all(rows: np.ndarray) -> np.ndarray:
        dense = _log_weights(X, queries[rows]) + log_scales(X.pois.known)[1]
        dense += shift[rows, None]
        for line, i in zip(dense, rows, strict=True):
            listed = poi[offsets[i] : offsets[i + 1]]
            line[listed] = scores[i, : len(listed)]
        return dense

    return Candidates(
        pad_runs(offsets, poi, 0), scores, upper_bound + shift, score_all, in_logs=True
    )


def _log_weights(X: Sequences, queries: Queries) -> np.ndarray:
    """Return `log_weight` for every query and POI."""
    everywhere = np.arange(len(X.pois))
    distinct = 1 if queries.conditions is None else len(queries)
    lines = [
        log_weight(X, queries, np.full(len(X.pois), i), everywhere)
        for i in range(distinct)
    ]
    return np.broadcast_to(lines, (len(queries), len(X.pois)))
