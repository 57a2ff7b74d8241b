"""The networks of STUIC-SAN and SANST."""

import torch
from torch import Tensor, nn

from poiest.nn._encoder import CausalEncoder
from poiest.nn._intervals import Intervals, Relation, day_relation
from poiest.nn._module import NextPOIModule, Pointing, new_table
from poiest.nn._pointer import N_FACTS, Pointer
from poiest.nn._windows import Windows


class SelfAttentionModule(NextPOIModule):
    """A POI table under the causal encoder, tied on input and output.

    A subclass that is given ``poi_facts`` has a `Pointer`.
    """

    encoder: CausalEncoder

    def __init__(self) -> None:
        super().__init__()
        self.pointer: Pointer | None = None

    def embed(self, poi: Tensor) -> Tensor:
        vectors = self.learned_vectors(poi)
        if self.pointer is None:
            return vectors
        return torch.cat([vectors, self.pointer.facts[poi]], 1)

    def learned_vectors(self, poi: Tensor) -> Tensor:
        """Return the part of `embed` that the encoder reads."""
        return super().embed(poi)

    def relations(self, windows: Windows) -> list[Relation]:
        """Return one relation for each of the encoder's tables."""
        raise NotImplementedError

    def encode(
        self, inputs: Tensor, windows: Windows, last: bool
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the states and each block's (B, H, m, n) attention weights."""
        inputs = inputs if self.pointer is None else inputs[..., :-N_FACTS]
        scaled = inputs * inputs.shape[-1] ** 0.5
        return self.encoder(scaled, windows, self.relations(windows), last)

    def forward(self, inputs: Tensor, windows: Windows, last: bool = False) -> Tensor:
        states = self.encode(inputs, windows, last)[0]
        if self.pointer is None:
            return states
        return self.pointer.extend(states, inputs, windows, last)

    def score(self, states: Tensor, vectors: Tensor) -> Tensor:
        if self.pointer is None:
            return super().score(states, vectors)
        return self.pointer.score(states, vectors)

    def point(
        self, states: Tensor, inputs: Tensor, windows: Windows, last: bool = False
    ) -> Pointing | None:
        if self.pointer is None:
            return None
        return self.pointer.point(states, inputs, windows, last)


class STUICSANModule(SelfAttentionModule):
    """Keys and values that know position, time and distance (eq. 9-19)."""

    def __init__(
        self,
        n_pois: int,
        max_len: int,
        dim: int,
        n_blocks: int,
        n_heads: int,
        dropout: float,
        intervals: Intervals | None,
        poi_facts: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.intervals = intervals
        self.poi_table = new_table(n_pois, dim)
        sizes = intervals.table_sizes if intervals else []
        self.encoder = CausalEncoder(
            dim, max_len, n_blocks, n_heads, dropout, sizes, positions="attention"
        )
        if poi_facts is not None:
            self.pointer = Pointer(dim, dropout, poi_facts)

    def relations(self, windows: Windows) -> list[Relation]:
        return self.intervals.relations(windows) if self.intervals else []


class GeohashLSTM(nn.Module):
    """The final states of a character Bi-LSTM over geohashes (SANST section 4.1.2)."""

    def __init__(self, char_dim: int, hidden_dim: int) -> None:
        super().__init__()
        self.characters = nn.Embedding(32, char_dim)
        self.lstm = nn.LSTM(char_dim, hidden_dim, bidirectional=True)

    def forward(self, digits: Tensor) -> Tensor:
        """Map (C, precision) digits to (C, 2 * hidden_dim)."""
        # The CPU kernel keeps megabytes of buffers for every batch size that it has
        # seen, so sizes are rounded up to one of eight for each power of two.
        size = len(digits)
        padding = -size % 2 ** max(size.bit_length() - 4, 4)
        padded = nn.functional.pad(digits.T.long(), (0, padding))
        _, (final, _) = self.lstm(self.characters(padded))
        return torch.cat(final.unbind(), 1)[:size]


class SANSTModule(SelfAttentionModule):
    """Geohash-extended POI vectors and attention that knows the day (eq. 1-10)."""

    geohash: Tensor | None

    def __init__(
        self,
        n_pois: int,
        max_len: int,
        dim: int,
        n_blocks: int,
        n_heads: int,
        dropout: float,
        time_window: int,
        poi_geohash: Tensor | None,
        char_dim: int,
        geohash_dim: int,
        poi_facts: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.time_window = time_window
        self.poi_table = new_table(n_pois, dim)
        self.register_buffer("geohash", poi_geohash, persistent=False)
        if poi_geohash is not None:
            self.spatial = GeohashLSTM(char_dim, geohash_dim)
            dim += 2 * geohash_dim
        # Causal pairs use one half of the paper's 2k + 1 rows.
        sizes = [time_window + 1] if time_window else []
        self.encoder = CausalEncoder(
            dim, max_len, n_blocks, n_heads, dropout, sizes, positions="input"
        )
        if poi_facts is not None:
            self.pointer = Pointer(dim, dropout, poi_facts)

    def learned_vectors(self, poi: Tensor) -> Tensor:
        vectors = super().learned_vectors(poi)
        if self.geohash is None:
            return vectors
        return torch.cat([vectors, self.spatial(self.geohash[poi])], 1)  # eq. 5

    def embed_unknown(self, blank: Tensor, geohash: Tensor | None) -> Tensor:
        if self.geohash is None:
            return blank
        spatial, start = self.spatial(geohash), self.poi_table.shape[1]
        return blank.slice_scatter(spatial, 1, start, start + spatial.shape[1])

    def relations(self, windows: Windows) -> list[Relation]:
        return [day_relation(windows, self.time_window)] if self.time_window else []
