"""The padded windows that a sequence model reads, to be trained and to score."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from poiest._data.sequences import Queries, Sequences
from poiest._engine.ranking import dense_chunks, ndcg, rank_among
from poiest._primitives.arrays import expand_ranges, rank_in_run
from poiest._primitives.geo import geohash_digits
from poiest._primitives.time import MINUTE, NO_TIME
from poiest._training.net import Net
from poiest.nn import NextPOIModule, TimeAsked, Windows, mix_all

PAIRS_IN_A_BATCH = 2**22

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
        gap = np.where(time == NO_TIME, np.nan, gap).astype(np.float32)
        asked = TimeAsked(*tensors(gap, at // MINUTE, clock))
    xyz, user = X.pois.xyz[poi], X.user_codes[queries.user]
    return Windows(*tensors(poi, minute, clock // 60, xyz, queries.length, user), asked)


def batches(queries: Queries, max_len: int, batch_size: int) -> Iterator[np.ndarray]:
    """Yield positions of queries, in batches of similar length and bounded memory."""
    length = np.minimum(queries.length, max_len)
    order = np.argsort(-length, kind="stable")
    while len(order):
        fits = max(1, PAIRS_IN_A_BATCH // max(1, int(length[order[0]])) ** 2)
        batch, order = np.split(order, [min(batch_size, fits)])
        yield batch


@torch.no_grad()
def embed_all(module: NextPOIModule, n_pois: int) -> Tensor:
    """Return the vectors of all fitted POIs."""
    codes = torch.arange(n_pois, device=next(module.parameters()).device)
    return torch.cat([module.embed(part) for part in codes.split(8192)])


# Derived from the weights, so kept out of pickles and model files.
_VECTORS: WeakKeyDictionary[NextPOIModule, tuple[int, Tensor]] = WeakKeyDictionary()


def scorer_of(module: NextPOIModule, n_pois: int) -> "ModuleScorer":
    """Return a trained module's scorer, whose POI vectors follow loaded weights."""
    n_loads, vectors = _VECTORS.get(module, (None, None))
    if vectors is None or n_loads != module.n_loads:
        vectors = embed_all(module.eval(), n_pois)
        _VECTORS[module] = module.n_loads, vectors
    return ModuleScorer(module, vectors.to(next(module.parameters()).device))


@dataclass(frozen=True)
class ModuleScorer:
    """A module with the result of `embed_all`."""

    module: NextPOIModule
    vectors: Tensor

    @torch.no_grad()
    def __call__(self, X: Sequences, queries: Queries) -> np.ndarray:
        parts = list(batches(queries, X.max_len, 64))
        states, pointed = [], []
        for batch in parts:
            windows = to_windows(X, queries[batch], self.vectors.device)
            inputs = self.inputs(X, windows)
            state = self.module(inputs, windows, last=True)
            states.append(state[:, 0])
            if pointing := self.module.point(state, inputs, windows, last=True):
                pointed.append((batch, pointing, windows.poi))
        in_order = torch.cat(states)[np.argsort(np.concatenate(parts))]
        scores = self.module.score(in_order, self.vectors)
        if not pointed:
            return scores.cpu().numpy()
        mixed = scores.new_empty(len(queries), len(X.pois))
        for batch, pointing, poi in pointed:
            mixed[batch] = mix_all(scores[batch], pointing, poi, len(X.pois))
        return mixed.cpu().numpy()

    def inputs(self, X: Sequences, windows: Windows) -> Tensor:
        """Return the (B, n, D) vectors of the POIs in windows."""
        unknown = windows.poi >= len(self.vectors)
        codes = windows.poi.masked_fill(unknown, 0)
        inputs = torch.nn.functional.embedding(codes, self.vectors)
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
            # The clock is that of the check-in before: a target's would betray its zone.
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
        scorer = ModuleScorer(net.module_, embed_all(net.module_, X.n_known))
        ranks: list[float] = []
        loss = 0.0
        chunks = dense_chunks(X, np.argsort(-queries.length, kind="stable"))
        for queries, rows in product(ways, chunks):
            scores = scorer(X, queries[rows])
            targets = X.poi[queries.stop[rows]]
            ranks += map(rank_among, scores, targets)
            pair = torch.from_numpy(scores), torch.from_numpy(targets)
            loss += torch.nn.functional.cross_entropy(*pair, reduction="sum").item()
        return {
            "valid_ndcg": float(ndcg(np.array(ranks), 10).mean()),
            "valid_loss": loss / len(ranks),
        }
