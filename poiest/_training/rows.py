"""Moving the rows of per-POI and per-user weights from one net to another."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from skorch.callbacks import LRScheduler

from poiest._primitives.ids import Ids
from poiest._training.net import Net, unnamed
from poiest.exceptions import InputError


def resume(net: Net, old: Net, ids: Mapping[str, tuple[pd.Index, pd.Index]]) -> None:
    """Copy an old net's weights and history into a new one; rows follow their ids.

    ``ids`` maps "poi" and "user" to the new net's ids and the old one's.
    """
    before, after = old.module_.state_dict(), net.module_.state_dict()
    for name in sorted(before.keys() | after.keys()):
        kind = name.partition("_")[0]
        skip = int(kind in ids)
        if name not in before.keys() & after.keys() or (
            before[name].shape[skip:] != after[name].shape[skip:]
        ):
            raise InputError(
                f"warm_start=True cannot go on: the size of {name!r} changed.",
                "Restore the fitted sizes, or set warm_start=False.",
                parameter="warm_start",
            )
        if kind in ids:
            now, then = ids[kind]
            source = Ids.of(then).find(now, f"The {kind} column")
            kept = np.flatnonzero(source >= 0)
            after[name][kept] = before[name][source[kept]].to(net.device)
        else:
            after[name].copy_(before[name])
    net.history.extend(dict(row) for row in old.history)
    scheduled = any(isinstance(c, LRScheduler) for c in unnamed(net.callbacks_))
    if scheduled and hasattr(old, "optimizer_") and old.lr == net.lr:
        for group in net.optimizer_.param_groups:
            group["lr"] = old.optimizer_.param_groups[0]["lr"]


def with_rows(
    net: Net,
    arguments: Mapping[str, Any],
    pois: np.ndarray,
    users: np.ndarray,
    blank: np.ndarray,
) -> Net:
    """Return a net for some of the POIs and users; ``blank`` POIs get zeros.

    With no user, one row holds the mean user, whom every newcomer gets.
    """
    weights = dict(net.module_.state_dict())
    for name, table in weights.items():
        if name.startswith("poi_"):
            weights[name] = table[pois]
            weights[name][torch.from_numpy(blank)] = 0
        elif name.startswith("user_"):
            weights[name] = table[users] if len(users) else table.mean(0, keepdim=True)
    return Net.restore(type(net.module_), arguments, weights, net.history, net.device)
