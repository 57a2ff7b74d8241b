"""The padded windows that a sequence model reads, to be trained and to score."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any
from weakref import WeakKeyDictionary, proxy

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from poiest._data.pois import POITable
from poiest._data.sequences import Queries, Sequences
from poiest._engine.ranking import dense_chunks, ndcg, rank_among
from poiest._primitives.arrays import expand_ranges, rank_in_run
from poiest._primitives.frozen import per_object
from poiest._primitives.geo import geohash_digits
from poiest._primitives.selection import merge_best
from poiest._primitives.time import MINUTE, NO_TIME
from poiest._training.net import Net
from poiest.nn import Mixture, NextPOIModule, NextVisitTime, Windows

PAIRS_IN_A_BATCH = 2**22
_SCORES_IN_A_TILE = 2**17

_WANTED_VALIDATION, _MOST_VALIDATION = 1_000, 3_000


def tile(queries: Queries, n: int, last_size: np.ndarray | None = None) -> Queries:
    """Cut histories into windows of n check-ins, counting from their ends.

    ``last_size`` gives each history's latest window another size.
    """
    slack = np.zeros(len(queries), dtype=int) if last_size is None else n - last_size
    pieces = np.where(queries.length > 0, -(-(queries.length + slack) // n), 0)
    source = np.repeat(np.arange(len(queries)), pieces)
    stop = (queries.stop + slack)[source] - n * rank_in_run(source)
    return Queries(
        queries.user[source],
        np.maximum(stop - n, queries.start[source]),
        np.minimum(stop, queries.stop[source]),
    )


def padded_index(queries: Queries) -> np.ndarray:
    """Return (n_queries, n) indices of non-empty histories, the last one repeated."""
    steps = np.arange(queries.length.max())
    return np.minimum(queries.start[:, None] + steps, queries.stop[:, None] - 1)


def to_windows(X: Sequences, queries: Queries, device: Any = "cpu") -> Windows:
    """Return the last ``max_len`` check-ins of non-empty histories as tensors.

    The queries' times may have a column for each position, as they do in training.
    """

    def tensors(*arrays: np.ndarray) -> list[Any]:
        return [torch.from_numpy(array).to(device) for array in arrays]

    queries = queries.latest(X.max_len)
    index, asked = padded_index(queries), None
    poi, minute, clock = X.poi[index], X.time[index] // MINUTE, X.clock[index] // MINUTE
    if queries.time is not None and queries.clock is not None:
        time, at = (a.reshape(len(index), -1) for a in (queries.time, queries.clock))
        gap = time // MINUTE - minute[:, -time.shape[1] :]
        gap = np.where(time == NO_TIME, np.nan, gap.clip(min=0)).astype(np.float32)
        asked = NextVisitTime(*tensors(gap, at // MINUTE, clock))
    xyz, user = X.pois.xyz[poi], X.user_codes[queries.user]
    windows = Windows(*tensors(poi, minute, clock // 60, xyz, queries.length, user))
    return replace(windows, asked=asked)


def batches(queries: Queries, max_len: int, batch_size: int) -> Iterator[np.ndarray]:
    """Yield positions of queries, in batches of similar length and bounded memory."""
    length = np.minimum(queries.length, max_len)
    order = np.argsort(-length, kind="stable")
    while len(order):
        fits = max(1, PAIRS_IN_A_BATCH // max(1, int(length[order[0]])) ** 2)
        batch, order = np.split(order, [min(batch_size, fits)])
        yield batch


# Derived from the weights, so kept out of pickles and model files.
_SCORERS: WeakKeyDictionary[NextPOIModule, "ModuleScorer"] = WeakKeyDictionary()


def scorer_of(module: NextPOIModule, n_pois: int) -> "ModuleScorer":
    """Return a trained module's scorer, which follows loaded or moved weights."""
    scorer, device = _SCORERS.get(module), next(module.parameters()).device
    if not scorer or (scorer.n_loads, scorer.device) != (module.n_loads, device):
        weak: Any = proxy(module.eval())  # or the entry would keep its own key alive
        scorer = _SCORERS[module] = ModuleScorer(weak, n_pois)
    return scorer


def _part(vectors: Tensor, public: bool, pois: POITable) -> tuple[np.ndarray, Tensor]:
    """Return the codes and vectors of the public POIs, or of the others."""
    codes = np.flatnonzero(pois.public[: len(vectors)] == public)
    return codes, vectors.T[:, codes].T


class ModuleScorer:
    """A module, and the vectors that its present weights give all fitted POIs."""

    @torch.no_grad()
    def __init__(self, module: NextPOIModule, n_pois: int) -> None:
        self.module, self.n_loads = module, module.n_loads
        self.device = next(module.parameters()).device
        codes = torch.arange(n_pois, device=self.device).split(8192)
        # Stored by column, they are multiplied faster and their coordinates read faster.
        self.vectors = torch.cat([module.embed(part).T for part in codes], 1).T
        self._public = per_object(partial(_part, self.vectors, True))
        self._others = per_object(partial(_part, self.vectors, False))

    @torch.no_grad()
    def __call__(self, X: Sequences, queries: Queries) -> np.ndarray:
        """Return each query's score for every POI, as ``score_pois`` does."""
        scores = np.full((len(queries), len(X.pois)), -np.inf, dtype=np.float32)
        n_fitted = len(self.vectors)
        for batch, state, mixture in self._encoded(X, queries):
            for codes, logits in self._tiles(state, np.arange(n_fitted), self.vectors):
                scores[batch, codes[0] : codes[-1] + 1] = logits.cpu().numpy()
                if mixture:
                    mixture.count(logits, codes)
            if mixture:
                poi = mixture.poi.cpu().numpy()
                scores[batch] += mixture.shift.cpu().numpy()
                scores[batch[:, None], poi] = self._score(state, mixture, poi)
        return scores if mixture else scores[:, :n_fitted]

    @torch.inference_mode()
    def shortlists(
        self, X: Sequences, queries: Queries, own: np.ndarray, n: int
    ) -> dict:
        """Return `Candidates` fields: each query's n best public POIs and its ``own``."""
        poi = np.hstack([np.zeros((len(queries), n), dtype=own.dtype), own])
        score, ceiling = np.empty(poi.shape), np.empty((len(queries), 1))
        for batch, state, mixture in self._encoded(X, queries):
            listed, best = poi[batch], np.full((len(batch), n), -np.inf, np.float32)
            for codes, logits in self._tiles(state, *self._public(X.pois.known)):
                merge_best(logits.cpu().numpy(), codes, best, listed)
                if mixture:
                    mixture.count(logits, codes)
            ceiling[batch] = best[:, -1:]
            if mixture:
                for codes, logits in self._tiles(state, *self._others(X.pois.known)):
                    mixture.count(logits, codes)
                ceiling[batch] += mixture.shift.cpu().numpy()
            poi[batch] = np.sort(listed)
            score[batch] = self._score(state, mixture, poi[batch])
        score[:, 1:][poi[:, 1:] == poi[:, :-1]] = -np.inf  # repeats become padding
        return {"poi": poi, "score": score, "ceiling": ceiling[:, 0]}

    def _encoded(self, X: Sequences, queries: Queries) -> Iterator[tuple]:
        """Yield positions of queries, their (B, 1, S) states, and any `Mixture`."""
        for batch in batches(queries, X.max_len, 64):
            windows = to_windows(X, queries[batch], self.device)
            inputs = self.inputs(X, windows)
            state = self.module(inputs, windows, last=True)
            pointing = self.module.point(state, inputs, windows, last=True)
            yield batch, state, pointing and Mixture(pointing, windows.poi)

    def _tiles(
        self, state: Tensor, codes: np.ndarray, vectors: Tensor
    ) -> Iterator[tuple]:
        """Yield codes and their logits, few enough at a time to stay in the cache."""
        width = _SCORES_IN_A_TILE // len(state)
        for tile in (slice(i, i + width) for i in range(0, len(codes), width)):
            yield codes[tile], self.module.score(state[:, 0], vectors[tile])

    def _score(self, state: Tensor, mixture: Mixture | None, poi: np.ndarray) -> Any:
        """Return the scores of (B, C) POIs, once a mixture has counted all tiles."""
        codes = torch.from_numpy(poi).to(self.device)
        unknown = codes >= len(self.vectors)
        logits = self.module.score(state, self.vectors[codes * ~unknown])[:, 0]
        logits = logits.masked_fill(unknown, -torch.inf)
        return (mixture.mix(logits, codes) if mixture else logits).cpu().numpy()

    def inputs(self, X: Sequences, windows: Windows) -> Tensor:
        """Return the (B, n, D) vectors of the POIs in windows."""
        unknown = windows.poi >= len(self.vectors)
        inputs = self.vectors[windows.poi * ~unknown]
        if unknown.any():
            poi, geohash = windows.poi[unknown].cpu().numpy(), None
            if X.encoding.geohash_precision is not None:
                digits = geohash_digits(
                    X.pois.lat[poi], X.pois.lon[poi], X.encoding.geohash_precision
                )
                geohash = torch.from_numpy(digits).to(inputs.device)
            blank = inputs.new_zeros(len(poi), inputs.shape[2])
            inputs[unknown] = self.module.embed_unknown(blank, geohash)
        return inputs


class WindowSet:
    """Windows of check-ins, each position's target being the check-in after it.

    With ``validate``, the last check-in of up to 3,000 users is held out. Where
    that gives under 1,000 targets, users give more, up to a tenth of their histories.
    """

    def __init__(
        self,
        X: Sequences,
        rng: np.random.Generator,
        *,
        batch_size: int,
        whole_history: bool,
        validate: bool,
    ) -> None:
        self.X, self.rng = X, rng
        self.batch_size, self.whole_history = batch_size, whole_history
        everyone = X.queries_after()
        users = np.flatnonzero((everyone.length >= 3) & validate)
        users = rng.permutation(users)[:_MOST_VALIDATION]
        each = -(-_WANTED_VALIDATION // max(len(users), 1))
        held_out = np.zeros(len(everyone), dtype=int)
        held_out[users] = np.clip(everyone.length[users] // 10, 1, each)
        _, targets = expand_ranges(everyone.stop - held_out, everyone.stop)
        self.validation, self.n_validation = X.queries_for(targets), len(targets)
        stop = everyone.stop - held_out - 1
        self.inputs = replace(everyone, stop=stop)[stop > everyone.start]
        self.targets_in_a_batch = 1.0

    def __len__(self) -> int:
        return len(self.inputs)

    def batches(self, device: Any) -> Iterator[tuple[float, tuple[Windows, Tensor]]]:
        """Yield one epoch of windows of similar length, in random order."""
        X, n = self.X, self.X.max_len
        if self.whole_history:  # long histories are cut in other places each epoch
            cut = self.rng.integers(1, n + 1, len(self.inputs))
            tiles = tile(self.inputs, n, np.where(self.inputs.length > n, cut, n))
        else:
            tiles = self.inputs.latest(n)
        tiles = tiles[self.rng.permutation(len(tiles))]
        parts = list(batches(tiles, n, self.batch_size))
        self.targets_in_a_batch = tiles.length.sum() / len(parts)
        for done, i in enumerate(self.rng.permutation(len(parts)), start=1):
            index = padded_index(queries := tiles[parts[i]])
            # Use the time zone of the check-in before: the target's hints at its place.
            time, offset = X.time[index + 1], X.clock[index] - X.time[index]
            queries = replace(queries, time=time, clock=time + offset)
            targets = torch.from_numpy(X.poi[index + 1]).to(device)
            yield done / len(parts), (to_windows(X, queries, device), targets)

    def loss(self, net: Net, batch: tuple[Windows, Tensor]) -> Tensor:
        """Return a batch's loss, scaled so that every target of the epoch weighs alike."""
        return net.criterion_(net.module_, *batch) / self.targets_in_a_batch

    def validate(self, net: Net) -> dict[str, float]:
        """Return the held-out check-ins' NDCG@10 and cross-entropy among all POIs."""
        X, queries = self.X, self.validation
        ways = [queries]
        if net.module_.reads_time:  # they count once without their times and once with
            ways.append(X.timed(queries, X.time[queries.stop]))
        scorer = ModuleScorer(net.module_, X.n_known)
        ranks: list[float] = []
        loss = 0.0
        chunks = dense_chunks(X, np.argsort(-queries.length, kind="stable"))
        for queries, rows in product(ways, chunks):
            scores = scorer(X, queries[rows])
            targets = X.poi[queries.stop[rows]]
            ranks += map(rank_among, scores, targets)
            pair = torch.from_numpy(scores), torch.from_numpy(targets)
            loss += cross_entropy(*pair, reduction="sum").item()
        return {
            "valid_ndcg": float(ndcg(np.array(ranks), 10).mean()),
            "valid_loss": loss / len(ranks),
        }
