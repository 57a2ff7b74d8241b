"""Scoring queries with a trained network."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._data.windows import batches, to_windows
from poiest._primitives.geo import geohash_digits
from poiest.nn import NextPOIModule, Windows, mix_all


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
