"""Settings for the tests and the doctests alike."""

import os

import matplotlib.pyplot as plt
import pytest
import torch
from hypothesis import settings
from threadpoolctl import threadpool_limits

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("seeded")
plt.switch_backend("agg")
# Tests run in parallel, and threads that share a busy core spend their time waiting.
torch.set_num_threads(1)
threadpool_limits(1)
os.environ["OMP_NUM_THREADS"] = "1"  # for the programs that tests start


@pytest.fixture(autouse=True)
def _write_elsewhere(request):
    """Let the examples in docs and docstrings write their files into an empty folder."""
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(
            request.getfixturevalue("tmp_path")
        )


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
