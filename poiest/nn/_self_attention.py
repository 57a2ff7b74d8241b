"""The networks of STUIC-SAN and SANST."""

import torch
from torch import Tensor, nn

from poiest.nn._encoder import CausalEncoder
from poiest.nn._intervals import Intervals, Relation, day_relation
from poiest.nn._module import NextPOIModule, new_table
from poiest.nn._windows import Windows


class SelfAttentionModule(NextPOIModule):
    """A POI table under the causal encoder, tied on input and output."""

    encoder: CausalEncoder

    def relations(self, windows: Windows) -> list[Relation]:
        """Return one relation for each of the encoder's tables."""
        raise NotImplementedError

    def encode(
        self, inputs: Tensor, windows: Windows, last: bool
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the states and each block's (B, H, m, n) attention weights."""
        scaled = inputs * inputs.shape[-1] ** 0.5
        return self.encoder(scaled, windows, self.relations(windows), last)

    def forward(self, inputs: Tensor, windows: Windows, last: bool = False) -> Tensor:
        return self.encode(inputs, windows, last)[0]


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
    ) -> None:
        super().__init__()
        self.intervals = intervals
        self.poi_table = new_table(n_pois, dim)
        sizes = intervals.table_sizes if intervals else []
        self.encoder = CausalEncoder(
            dim, max_len, n_blocks, n_heads, dropout, sizes, positions="attention"
        )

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

    def embed(self, poi: Tensor) -> Tensor:
        vectors = super().embed(poi)
        if self.geohash is None:
            return vectors
        return torch.cat([vectors, self.spatial(self.geohash[poi])], 1)  # eq. 5

    def embed_unknown(self, blank: Tensor, geohash: Tensor | None) -> Tensor:
        if self.geohash is None:
            return blank
        return torch.cat(
            [blank[:, : self.poi_table.shape[1]], self.spatial(geohash)], 1
        )

    def relations(self, windows: Windows) -> list[Relation]:
        return [day_relation(windows, self.time_window)] if self.time_window else []
