"""The networks of STUIC-SAN and SANST."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from poiest.nn._encoder import CausalEncoder
from poiest.nn._intervals import Intervals, Relation, day_relation
from poiest.nn._module import NextPOIModule, Pointing, Windows, new_table
from poiest.nn._pointer import N_FACTS, Pointer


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


class SelfAttentionModule(NextPOIModule):
    """POI vectors under the causal encoder, tied on input and output.

    Each of four parts is there if its argument is given: STUIC-SAN's ``intervals``,
    SANST's days (``time_window``) and geohashes (``poi_geohash``), and a `Pointer`
    (``poi_facts``), which is the part that ``reads_time``. A subclass says where the
    position embeddings go.
    """

    positions: ClassVar[str]
    geohash: Tensor | None

    def __init__(
        self,
        n_pois: int,
        max_len: int,
        dim: int,
        n_blocks: int,
        n_heads: int,
        dropout: float,
        intervals: Intervals | None = None,
        time_window: int = 0,
        poi_geohash: Tensor | None = None,
        char_dim: int = 20,
        geohash_dim: int = 8,
        poi_facts: Tensor | None = None,
        reads_time: bool = False,
    ) -> None:
        super().__init__()
        self.intervals, self.time_window = intervals, time_window
        self.poi_table = new_table(n_pois, dim)
        self.register_buffer("geohash", poi_geohash, persistent=False)
        if poi_geohash is not None:
            self.spatial = GeohashLSTM(char_dim, geohash_dim)
            dim += 2 * geohash_dim
        # Causal pairs use one half of SANST's 2k + 1 rows.
        sizes = [time_window + 1] if time_window else []
        sizes += intervals.table_sizes if intervals else []
        self.encoder = CausalEncoder(
            dim, max_len, n_blocks, n_heads, dropout, sizes, self.positions
        )
        self.pointer, self.reads_time = None, reads_time
        if poi_facts is not None:
            self.pointer = Pointer(dim, poi_facts, timed=reads_time)

    def embed(self, poi: Tensor) -> Tensor:
        parts = [super().embed(poi)]
        if self.geohash is not None:
            parts.append(self.spatial(self.geohash[poi]))  # SANST eq. 5
        if self.pointer is not None:
            parts.append(self.pointer.facts[poi])
        return torch.cat(parts, 1)

    def embed_unknown(self, blank: Tensor, geohash: Tensor | None) -> Tensor:
        if self.geohash is None:
            return blank
        spatial, start = self.spatial(geohash), self.poi_table.shape[1]
        return blank.slice_scatter(spatial, 1, start, start + spatial.shape[1])

    def relations(self, windows: Windows) -> list[Relation]:
        """Return one relation for each of the encoder's tables."""
        days = [day_relation(windows, self.time_window)] if self.time_window else []
        return days + (self.intervals.relations(windows) if self.intervals else [])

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
    """STUIC-SAN's network, in which keys and values know position (eq. 9-19)."""

    positions = "attention"


class SANSTModule(SelfAttentionModule):
    """SANST's network, which adds position to the input, as SASRec does (eq. 1-10)."""

    positions = "input"
