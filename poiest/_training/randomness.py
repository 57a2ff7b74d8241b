"""Seeds and devices, with no effect on the caller's random state."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_random_state
from torch.overrides import TorchFunctionMode

from poiest.exceptions import Argument, InputError

_TORCH_STATE = threading.RLock()


def pick_device(device: Any) -> str:
    """Turn ``"auto"`` into a device, and refuse one that is not there."""
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    kind, colon, index = str(device).partition(":")
    n_gpus = torch.cuda.device_count()
    if colon and not index.isdecimal():
        problem = " does not name a device."
    elif kind == "cpu":
        return "cpu"
    elif kind == "cuda" and int(index or 0) < n_gpus:
        return str(device)
    elif kind == "cuda":
        problem = f" is not available: torch finds {n_gpus} CUDA device(s)."
    elif kind == "mps":
        problem = " is not supported: times and places need float64, which MPS lacks."
    else:
        problem = " is not supported: poiest runs on the CPU and on CUDA."
    raise InputError(
        [Argument("device", device), problem],
        "Use 'auto' or 'cpu'.",
        parameter="device",
    )


def draw_seed(random_state: Any) -> int:
    """Return a seed without touching NumPy's global state."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    return int(check_random_state(random_state).randint(2**31 - 1))


@contextmanager
def seeded_torch(seed: int, device: str) -> Iterator[None]:
    """Seed torch for a block, then put the caller's random state back.

    That state is global, so fits on several threads of one process take turns.
    """
    gpus = [] if device == "cpu" else [torch.device(device)]
    with _TORCH_STATE, torch.random.fork_rng(gpus), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


class NoRandomDraws(TorchFunctionMode):
    """Within it, this thread builds modules without drawing their first weights.

    Restoring a network then need not wait for the random state that a fit holds.
    """

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(function, "__name__", "").endswith(("normal_", "uniform_")):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs)
