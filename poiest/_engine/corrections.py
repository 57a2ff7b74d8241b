"""What a trained `RankerModule` says, computed by a kernel.

torch spends longer on calling its operations than one list takes to score. The kernel
also skips the features that a new place does not have, which are two thirds of all.
"""

from typing import NamedTuple

import numpy as np

from poiest._engine.feature_set import Features
from poiest._primitives.compiled import kernel, plain
from poiest._primitives.frozen import per_object
from poiest.nn import RankerModule

# A tile is a flat matrix with this many candidates in each row. Its fixed width lets
# the compiler keep a block of a product in vector registers.
_WIDTH = 64
_BLOCK = 4
_ZERO = np.float32(0)


class _Weights(NamedTuple):
    """A module's weights for inputs that are not standardised; biases come last."""

    mean: np.ndarray  # (F + G,)
    summary: np.ndarray  # (H, G + 1)
    heads: (
        np.ndarray
    )  # (H + F + 2, H + 1) the shift, the slopes, their offset, the rest
    first: np.ndarray  # (H, F)
    second: np.ndarray  # (H / 2, H + 1)
    out: np.ndarray  # (H / 2,)


@per_object
def _weights_of(module: RankerModule) -> _Weights:
    """Fold the standardisation into the weights, and fill layers up to whole blocks."""
    state = {name: t.double().numpy() for name, t in module.state_dict().items()}

    def layer(name: str) -> np.ndarray:
        return np.column_stack([state[f"{name}.weight"], state[f"{name}.bias"]])

    def in_blocks(rows: np.ndarray) -> np.ndarray:
        return np.concatenate([rows, np.zeros((-len(rows) % _BLOCK, *rows.shape[1:]))])

    n, mean, scale = module.n_features, state["mean"], state["scale"]
    summary, second = layer("context.0"), layer("second")
    summary[:, :-1] *= scale[n:]
    summary[:, -1] -= summary[:, :-1] @ mean[n:]
    first = state["first.weight"] * scale[:n]
    shift, slopes = np.split(layer("context.2"), [len(first)])
    shift[:, -1] -= first @ mean[:n]
    slopes *= module.SLOPE * scale[:n, None]
    heads = np.vstack([in_blocks(shift), slopes, -mean[:n] @ slopes, layer("rest")])
    second = np.column_stack([in_blocks(second[:, :-1].T).T, second[:, -1]])
    layers = map(in_blocks, (first, second, state["out.weight"][0]))
    arrays = mean, summary, heads, *layers
    return _Weights(*(np.ascontiguousarray(a, dtype=np.float32) for a in arrays))


def corrections(
    module: RankerModule, features: Features, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return what the ranker adds to each pair's prior, and to each list's rest.

    ``offsets`` says where each query's pairs start. NaN counts as the feature's mean.
    """
    weights, offsets = _weights_of(module), plain(offsets, np.int64)
    n_queries, n_pairs = len(offsets) - 1, len(features.place)
    (n_hidden, n_features), n_second = weights.first.shape, len(weights.second)
    context = features.context(weights.mean[n_features:])
    summary = np.empty((n_queries, len(weights.summary)), dtype=np.float32)
    heads = np.empty((n_queries, len(weights.heads)), dtype=np.float32)
    _apply_layer(weights.summary, context, summary)
    _apply_layer(weights.heads, np.maximum(summary, _ZERO), heads)
    scores = np.empty(n_pairs)
    _score_lists(
        offsets,
        features.place,
        features.of_pairs,
        features.of_places,
        features.layout.columns,
        weights.mean,
        heads,
        weights.first,
        weights.second,
        weights.out,
        np.arange(n_hidden),
        np.empty(n_pairs, dtype=np.int64),
        np.empty((n_features + _BLOCK + n_hidden + n_second + 2) * _WIDTH, np.float32),
        scores,
    )
    return scores, heads[:, -1]


@kernel
def _apply_layer(weights: np.ndarray, inputs: np.ndarray, outputs: np.ndarray) -> None:
    n = inputs.shape[1]
    for row in range(len(inputs)):
        for unit in range(len(weights)):
            total = weights[unit, n]
            for i in range(n):
                total += weights[unit, i] * inputs[row, i]
            outputs[row, unit] = total


@kernel
def _score_lists(
    offsets: np.ndarray,
    place: np.ndarray,
    of_pairs: np.ndarray,
    of_places: np.ndarray,
    columns: np.ndarray,
    mean: np.ndarray,
    heads: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    out: np.ndarray,
    units: np.ndarray,
    order: np.ndarray,
    tiles: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Score each list a tile at a time, the user's own places first."""
    n_hidden, n_pair_features = len(first), len(of_pairs)
    total, inner = tiles, tiles[_WIDTH:]
    hidden = inner[len(second) * _WIDTH :]
    x = hidden[n_hidden * _WIDTH :]
    for query in range(len(heads)):
        head, low, high = heads[query], offsets[query], offsets[query + 1]
        for pair in range(offsets[query], offsets[query + 1]):
            order[low] = order[high - 1] = pair
            low, high = low + (place[pair] >= 0), high - (place[pair] < 0)
        for start in range(offsets[query], offsets[query + 1], _WIDTH):
            pairs = order[start : min(start + _WIDTH, offsets[query + 1])]
            n_inputs = len(columns) if start < low else n_pair_features
            _fill_rows(x, n_inputs + _BLOCK)
            for c in range(len(pairs)):
                pair, own = np.uint64(pairs[c]), place[pairs[c]]
                for k in range(n_pair_features):
                    x[np.uint64(k * _WIDTH + c)] = of_pairs[k, pair]
                for k in range(len(of_places) if own >= 0 else 0):
                    x[np.uint64((n_pair_features + k) * _WIDTH + c)] = of_places[k, own]
            for c in range(_WIDTH):
                total[c] = head[-2]
            for k in range(n_inputs):
                row, usual = x[k * _WIDTH :], mean[columns[k]]
                slope = head[n_hidden + columns[k]]
                for c in range(_WIDTH):
                    row[c] = usual if np.isnan(row[c]) else row[c]
                    total[c] += slope * row[c]
            for unit in range(n_hidden):
                row, shift = hidden[unit * _WIDTH :], head[unit]
                for c in range(_WIDTH):
                    row[c] = shift
            _add_product(first, columns[:n_inputs], x, hidden)
            for i in range(n_hidden * _WIDTH):
                hidden[i] = max(hidden[i], _ZERO)
            _fill_rows(inner, len(second))
            _add_product(second, units, hidden, inner)
            for unit in range(len(second)):
                row, bias, weight = inner[unit * _WIDTH :], second[unit, -1], out[unit]
                for c in range(_WIDTH):
                    total[c] += weight * max(row[c] + bias, _ZERO)
            for c in range(len(pairs)):
                scores[pairs[c]] = total[c]


@kernel
def _fill_rows(tile: np.ndarray, n_rows: int) -> None:
    for i in range(n_rows * _WIDTH):
        tile[i] = _ZERO


@kernel
def _add_product(
    w: np.ndarray, columns: np.ndarray, x: np.ndarray, y: np.ndarray
) -> None:
    """Add ``w[:, columns] @ x`` to ``y``, four rows of each tile at a time.

    Zeros follow the last row of ``x``, up to a whole block.
    """
    last = len(columns) - 1
    for k in range(0, len(columns), _BLOCK):
        k0, k1 = columns[k], columns[min(k + 1, last)]
        k2, k3 = columns[min(k + 2, last)], columns[min(k + 3, last)]
        source = x[k * _WIDTH :]
        for j in range(0, len(w), _BLOCK):
            a = w[j, k0], w[j, k1], w[j, k2], w[j, k3]
            b = w[j + 1, k0], w[j + 1, k1], w[j + 1, k2], w[j + 1, k3]
            c = w[j + 2, k0], w[j + 2, k1], w[j + 2, k2], w[j + 2, k3]
            d = w[j + 3, k0], w[j + 3, k1], w[j + 3, k2], w[j + 3, k3]
            target = y[j * _WIDTH :]
            for i in range(_WIDTH):
                p, q = source[i], source[_WIDTH + i]
                r, s = source[2 * _WIDTH + i], source[3 * _WIDTH + i]
                target[i] += a[0] * p + a[1] * q + a[2] * r + a[3] * s
                target[_WIDTH + i] += b[0] * p + b[1] * q + b[2] * r + b[3] * s
                target[2 * _WIDTH + i] += c[0] * p + c[1] * q + c[2] * r + c[3] * s
                target[3 * _WIDTH + i] += d[0] * p + d[1] * q + d[2] * r + d[3] * s
