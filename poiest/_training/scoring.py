"""Scoring queries with a trained network."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from poiest._data.sequences import Queries, Sequences
from poiest._primitives.geo import geohash_digits
from poiest.nn import NextPOIModule, Windows


@torch.no_grad()
def embed_all(module: NextPOIModule, n_pois: int) -> Tensor:
    """Return the vectors of all fitted POIs."""
    codes = torch.arange(n_pois, device=next(module.parameters()).device)
    return torch.cat([module.embed(part) for part in codes.split(8192)])


@dataclass(frozen=True)
class ModuleScorer:
    """A module with the result of `embed_all`."""

    module: NextPOIModule
    vectors: Tensor

    @torch.no_grad()
    def __call__(self, X: Sequences, queries: Queries) -> np.ndarray:
        batches = list(X.batches(queries, 64))
        states = []
        for batch in batches:
            windows = X.windows(queries[batch], self.vectors.device)
            states.append(
                self.module(self.inputs(X, windows), windows, last=True)[:, 0]
            )
        in_order = torch.cat(states)[np.argsort(np.concatenate(batches))]
        return self.module.score(in_order, self.vectors).cpu().numpy()

    def inputs(self, X: Sequences, windows: Windows) -> Tensor:
        """Return the (B, n, D) vectors of the POIs in windows."""
        unknown = windows.poi >= len(self.vectors)
        codes = windows.poi.masked_fill(unknown, 0)
        inputs = torch.nn.functional.embedding(codes, self.vectors)
        if unknown.any():
            poi, geohash = windows.poi[unknown].cpu().numpy(), None
            if X.geohash_precision is not None:
                digits = geohash_digits(
                    X.pois.lat[poi], X.pois.lon[poi], X.geohash_precision
                )
                geohash = torch.from_numpy(digits).to(inputs.device)
            blank = inputs.new_zeros(len(poi), inputs.shape[2])
            inputs[unknown] = self.module.embed_unknown(blank, geohash)
        return inputs
