"""A few wrong clocks change no one else's forecast, whatever their offset."""

import copy

import pandas as pd
import pytest

from poiest import InputWarning, make_checkins, make_discovery, make_forecaster
from tests.forecasting.test_forecaster import QUICK

pytestmark = pytest.mark.filterwarnings("ignore::poiest.InputWarning")

CUT, DAY = pd.Timestamp("2024-05-01"), pd.Timedelta("1D")
OFFSETS = [
    *("1h", "5h", "13h", "23h", "36h", "47h", "4D", "30D", "3650D", "36500D"),
    *("-5h", "-47h", "-3650D"),
]


@pytest.fixture(scope="module")
def rows():
    rows = make_checkins(80, 160, 8_000)
    return rows.assign(end=rows["time"] + pd.Timedelta("20min")).sort_values("time")


@pytest.fixture(scope="module")
def past(rows):
    return rows[rows["time"] < CUT]


def fit(checkins):
    """Training is all but off, since any change of the rows reshuffles its examples."""
    return make_forecaster(**QUICK, learning_rate=1e-9).fit(checkins)


@pytest.fixture(scope="module")
def model(past):
    return fit(past)


def with_wrong_clocks(past, n, offset, columns):
    """Return the last rows of the n latest users, moved by an offset."""
    rows = past.drop_duplicates("user", keep="last").tail(n)
    return rows.assign(**{name: rows[name] + pd.Timedelta(offset) for name in columns})


def assert_others_agree(model, right, past, wrong):
    others = sorted(set(past["user"]) - set(wrong["user"]))

    def totals(model):
        footfall = model.predict_footfall(CUT, CUT + DAY)
        visits = model.predict_visits(CUT, CUT + DAY, users=others)
        places = model.predict_whereabouts(CUT + DAY / 2, users=others)
        chances = (table["probability"].sum() for table in (visits, places))
        return footfall["expected"].sum(), *chances

    assert totals(model) == pytest.approx(totals(right), rel=0.05)


@pytest.mark.parametrize("offset", OFFSETS)
@pytest.mark.parametrize("n", [1, 3, 5])
def test_wrong_times_in_an_update(model, past, n, offset):
    wrong = with_wrong_clocks(past, n, offset, ["time", "end"])
    assert_others_agree(copy.deepcopy(model).partial_fit(wrong), model, past, wrong)


@pytest.mark.parametrize("offset", OFFSETS[::2])
@pytest.mark.parametrize("n", [1, 3])
def test_wrong_times_in_a_fit(model, past, n, offset):
    wrong = with_wrong_clocks(past, n, offset, ["time", "end"])
    assert_others_agree(fit(pd.concat([past, wrong])), model, past, wrong)


@pytest.mark.parametrize("offset", ["1h", "47h", "20D", "36500D"])
def test_wrong_ends(model, past, offset):
    wrong = with_wrong_clocks(past, 3, offset, ["end"])
    rest = past.drop(index=wrong.index)
    assert_others_agree(fit(pd.concat([rest, wrong])), model, past, wrong)
    assert_others_agree(fit(rest).partial_fit(wrong), model, past, wrong)


def test_a_normal_batch_still_counts_after_rows_ten_years_ahead(model, rows, past):
    batch = rows[rows["time"].between(CUT, CUT + DAY)]
    right, misled = copy.deepcopy(model), copy.deepcopy(model)
    with pytest.warns(InputWarning, match="3 check-in.s. lie far"):
        misled.partial_fit(with_wrong_clocks(past, 3, "3650D", ["time", "end"]))
    said = (
        pipe.partial_fit(batch).predict_footfall(CUT + DAY, CUT + 2 * DAY)
        for pipe in (right, misled)
    )
    pd.testing.assert_frame_equal(*said)


def test_a_stay_that_ends_in_2099_is_still_open(model, past):
    own, at = past[past["user"] == 3], CUT + 3 * DAY
    far, empty = (
        own.assign(end=own["end"].mask(own.index == own.index[-1], end))
        for end in (pd.Timestamp("2099-12-31"), pd.NaT)
    )
    with pytest.warns(InputWarning, match="count as still open"):
        said = model.predict_whereabouts(at, history=far, k=3)
    assert said["probability"].max() < 0.9
    pd.testing.assert_frame_equal(
        said, model.predict_whereabouts(at, history=empty, k=3)
    )


def test_wrong_times_leave_the_chances_of_new_places(past):
    model = make_discovery(random_state=0).fit(past)
    for offset in OFFSETS:
        wrong = with_wrong_clocks(past, 3, offset, ["time", "end"])
        others = sorted(set(past["user"]) - set(wrong["user"]))
        right, misled = (
            pipe.predict_topk(users=others)["score"].sum()
            for pipe in (model, copy.deepcopy(model).partial_fit(wrong))
        )
        assert misled == pytest.approx(right, rel=0.05), offset
