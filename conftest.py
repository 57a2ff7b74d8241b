"""Settings for the tests and the doctests alike."""

import matplotlib.pyplot as plt
import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("seeded")
plt.switch_backend("agg")
torch.set_num_threads(1)  # the models are tiny, and the tests run in parallel


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
