"""A STUIC-SAN epoch with the paper preset: against the dense formula, and its floor.

    python benchmarks/attention.py CHECKINS

All three ways get the same length-sorted batches, loss and optimizer.
"""

import sys

import pandas as pd
import torch
from measure import in_new_process, seconds_and_peak_gb
from torch.nn.functional import embedding

from poiest import make_stuic_san, read_checkins, split_last
from poiest.nn import _encoder


def dense_view(encoder, windows, relations, last):
    """Look up (B, n, n, d) keys and values, once for all blocks."""
    looked_up = [
        (embedding(buckets, tables.key_table), embedding(buckets, tables.value_table))
        for (buckets, _), tables in zip(relations, encoder.relations, strict=True)
    ]
    causal = windows.steps[:, None] >= windows.steps
    return torch.where(causal, 0.0, -torch.inf), looked_up


def dense_attend(q, k, v, view, tables):
    """Eq. 13-15 as written, for one head."""
    bias, looked_up = view
    q, k, v = q[:, 0], k[:, 0], v[:, 0]
    logits = q @ k.mT + sum((keys @ q[..., None])[..., 0] for keys, _ in looked_up)
    weights = (logits / q.shape[-1] ** 0.5 + bias).softmax(-1)
    out = weights @ v + sum(
        (weights[:, :, None] @ values)[:, :, 0] for _, values in looked_up
    )
    return out[:, None], weights


def run(path, way):
    pipe = make_stuic_san(preset="paper", patience=None, max_epochs=5, random_state=0)
    if way == "dense formula":
        _encoder.CausalEncoder._view, _encoder.attend = dense_view, dense_attend
        pipe.set_params(model__max_epochs=2)
    if way == "no relations":
        pipe.set_params(intervals="passthrough", clip="passthrough")
    X = pipe[:-1].fit_transform(split_last(read_checkins(path))[0])
    _, peak = seconds_and_peak_gb(lambda: pipe[-1].fit(X))
    history = pipe[-1].net_.history
    epoch = pd.Series(history[1:, "dur"]).median()
    return {"epoch_s": epoch, "peak_gb": peak, "loss_2": history[1, "train_loss"]}


if __name__ == "__main__":
    ways = ["poiest", "dense formula", "no relations"]
    table = pd.DataFrame([in_new_process(run, sys.argv[1], way) for way in ways], ways)
    ratios = table[["epoch_s", "peak_gb"]] / table.loc["poiest", ["epoch_s", "peak_gb"]]
    print(table.join(ratios.add_suffix("_ratio")).round(4).to_string())
