"""A trained `RateModule` on plain arrays, as torch's calls would cost most of one answer."""

import math

import numpy as np

from poiest._primitives.compiled import kernel
from poiest._primitives.frozen import per_object
from poiest.nn import RateModule

_CLAMP, _MOST_LEVEL, _SHAPE_GAIN = (
    RateModule.CLAMP,
    RateModule.MOST_LEVEL,
    RateModule.SHAPE_GAIN,
)


@per_object
def _weights(module: RateModule) -> dict[str, np.ndarray]:
    arrays = {name: a.numpy().T.copy() for name, a in module.state_dict().items()}
    return arrays | {"mixing": np.exp(_SHAPE_GAIN * arrays["mixing"], dtype=float)}


def run(
    module: RateModule,
    inputs: tuple[np.ndarray, np.ndarray, np.ndarray],
    expected: np.ndarray,
    hazard: np.ndarray,
) -> None:
    """Fill in what `RateModule.forward` returns for features, context and components."""
    (features, context, components), weights = inputs, _weights(module)
    hidden = np.empty((len(features), len(weights["mean"])), dtype=np.float32)
    _standardize(features, context, weights["mean"], weights["scale"], hidden)
    for layer in ("body.0", "body.2"):
        hidden = hidden @ weights[f"{layer}.weight"]
        hidden += weights[f"{layer}.bias"]
        hidden *= 0.5
        hidden += hidden * np.tanh(hidden)  # SiLU
    outputs = hidden @ weights["out.weight"] + weights["out.bias"]
    scratch = np.empty((len(weights["mixing"]) + 1, components.shape[2]))
    _mix(outputs, weights["mixing"], components, scratch, expected, hazard)


@kernel
def _standardize(
    features: np.ndarray,
    context: np.ndarray,
    mean: np.ndarray,
    scale: np.ndarray,
    inputs: np.ndarray,
) -> None:
    n, clamp = features.shape[1], np.float32(_CLAMP)
    for i in range(len(inputs)):
        row = inputs[i]
        for j in range(n):
            row[j] = features[i, j]
        for j in range(context.shape[1]):
            row[n + j] = context[i, j]
        for j in range(len(row)):
            value = (row[j] - mean[j]) * scale[j]
            row[j] = (
                np.float32(0) if np.isnan(value) else min(max(value, -clamp), clamp)
            )


@kernel
def _mix(
    outputs: np.ndarray,
    mixing: np.ndarray,
    components: np.ndarray,
    scratch: np.ndarray,
    expected: np.ndarray,
    hazard: np.ndarray,
) -> None:
    """Weigh each process's components, and turn its expected visits into a hazard."""
    n_leads, n_shapes = mixing.shape
    odds = scratch[n_leads]
    for i in range(len(outputs)):
        out, largest = outputs[i], outputs[i, 1]
        for s in range(n_shapes):
            largest = max(largest, out[1 + s])
        for s in range(n_shapes):
            odds[s] = math.exp(np.float32(_SHAPE_GAIN) * (out[1 + s] - largest))
        for d in range(n_leads):
            total = 0.0
            for s in range(n_shapes):
                total += odds[s] * mixing[d, s]
            level = math.exp(min(out[0] + out[1 + n_shapes + d], _MOST_LEVEL)) / total
            for s in range(n_shapes):
                scratch[d, s] = level * odds[s] * mixing[d, s]
        single = 1 / (1 + math.exp(-out[-3] - 3))
        even = math.log1p(math.exp(out[-2] - 1.0))
        dispersion = math.log1p(math.exp(out[-1] + 0.0)) + 1e-3
        for w in range(components.shape[1]):
            visits = 0.0
            for s in range(n_shapes):
                for d in range(n_leads):
                    visits += components[i, w, s, d] * scratch[d, s]
            expected[i, w] = visits
            steady = visits * (single + even * visits)
            hazard[i, w] = math.log1p(dispersion * steady) / dispersion
