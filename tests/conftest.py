from pathlib import Path

import pytest

from poiest import make_checkins, split_last

REAL_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def city():
    return make_checkins(40, 120, 1_400)


@pytest.fixture(scope="session")
def train(city):
    return split_last(city)[0]


@pytest.fixture(scope="session")
def held_out(city):
    return split_last(city)[1]


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA.is_dir():
        pytest.skip("the real check-ins are not in ../shared/data")
    return REAL_DATA
