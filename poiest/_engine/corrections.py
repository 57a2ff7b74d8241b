"""What a trained `RankerModule` says, computed by a kernel.

torch spends longer on calling its operations than one list takes to score. The kernel
also skips the features that a new place does not have, which are two thirds of all.
"""

from typing import NamedTuple

import numpy as np

from poiest._engine.feature_set import Features
from poiest._primitives.compiled import helper, kernel, plain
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
    second: np.ndarray  # (H / 2, H)
    second_bias: np.ndarray  # (1, H / 2)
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
    summary = layer("context.0")
    summary[:, :-1] *= scale[n:]
    summary[:, -1] -= summary[:, :-1] @ mean[n:]
    first = state["first.weight"] * scale[:n]
    shift, slopes = np.split(layer("context.2"), [len(first)])
    shift[:, -1] -= first @ mean[:n]
    slopes *= module.SLOPE * scale[:n, None]
    heads = np.vstack([in_blocks(shift), slopes, -mean[:n] @ slopes, layer("rest")])
    second = in_blocks(in_blocks(state["second.weight"]).T).T
    bias, out = in_blocks(state["second.bias"]), in_blocks(state["out.weight"][0])
    arrays = mean, summary, heads, in_blocks(first), second, bias[None], out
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
        weights.second_bias,
        weights.out,
        np.arange(n_hidden),
        np.empty(n_pairs, dtype=np.int64),
        np.empty((n_features + _BLOCK + n_hidden + n_second + 2) * _WIDTH, np.float32),
        scores,
    )
    return scores, heads[:, -1].astype(float)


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
    second_bias: np.ndarray,
    out: np.ndarray,
    units: np.ndarray,
    order: np.ndarray,
    tiles: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Score each list a tile at a time, the user's own places first."""
    n_hidden, n_pair_features = len(first), len(of_pairs)
    total = tiles[-np.int64(tiles.ctypes.data) % 64 // 4 :]  # starts a cache line
    inner = total[_WIDTH:]
    hidden = inner[len(second) * _WIDTH :]
    x = hidden[n_hidden * _WIDTH :]
    for query in range(len(heads)):
        low, high = offsets[query], offsets[query + 1]
        for pair in range(offsets[query], offsets[query + 1]):
            order[low] = order[high - 1] = pair
            low, high = low + (place[pair] >= 0), high - (place[pair] < 0)
        for start in range(offsets[query], offsets[query + 1], _WIDTH):
            size = min(_WIDTH, offsets[query + 1] - start)
            n_inputs = len(columns) if start < low else n_pair_features
            for i in range((n_inputs + _BLOCK) * _WIDTH):
                x[i] = _ZERO
            for c in range(size):
                pair = order[start + c]
                for k in range(n_pair_features):
                    x[_at(k, c)] = of_pairs[k, np.uint64(pair)]
                for k in range(len(of_places) if place[pair] >= 0 else 0):
                    x[_at(n_pair_features + k, c)] = of_places[
                        k, np.uint64(place[pair])
                    ]
            for c in range(_WIDTH):
                total[c] = heads[query, -2]
            for k in range(n_inputs):
                usual, slope = mean[columns[k]], heads[query, n_hidden + columns[k]]
                for c in range(_WIDTH):
                    value = usual if np.isnan(x[_at(k, c)]) else x[_at(k, c)]
                    x[_at(k, c)] = value
                    total[c] += slope * value
            _apply_to_tile(first, columns, n_inputs, heads, query, x, hidden)
            _apply_to_tile(second, units, n_hidden, second_bias, 0, hidden, inner)
            for unit in range(len(second)):
                weight = out[unit]
                for c in range(_WIDTH):
                    total[c] += weight * inner[_at(unit, c)]
            for c in range(size):
                scores[order[start + c]] = total[c]


@helper
def _at(row: int, column: int) -> np.uint64:
    """Return a position in a tile, unsigned so that it needs no check."""
    return np.uint64(row * _WIDTH + column)


@helper
def _apply_to_tile(
    w: np.ndarray,
    columns: np.ndarray,
    n: int,
    biases: np.ndarray,
    row: int,
    x: np.ndarray,
    y: np.ndarray,
) -> None:
    """Set ``y`` to ``relu(w[:, columns[:n]] @ x + biases[row])``, by blocks of 4 x 4.

    Zeros follow the n rows of ``x``, up to a whole block.
    """
    for j in range(len(w)):
        bias = biases[row, j]
        for i in range(_WIDTH):
            y[_at(j, i)] = bias
    for k in range(0, n, _BLOCK):
        k0, k1 = columns[k], columns[min(k + 1, n - 1)]
        k2, k3 = columns[min(k + 2, n - 1)], columns[min(k + 3, n - 1)]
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
    for i in range(len(w) * _WIDTH):
        y[i] = max(y[i], _ZERO)
