"""Rows are never merged into one person, from a file or from a DataFrame."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from poiest import describe_checkins
from poiest.exceptions import InputError, InputWarning
from poiest.io import read_checkins, read_positions

pytestmark = pytest.mark.filterwarnings("error::poiest.exceptions.InputWarning")

CASES = Path(__file__).parents[1] / "cases"
LOYALTY = pd.read_csv(CASES / "loyalty.csv").set_axis(
    ["time", "poi", "price", "x"], axis=1
)
TRACKS = pd.read_csv(CASES / "tracks_at_once.csv")


@pytest.fixture
def saved(tmp_path):
    def saved(frame):
        frame.to_csv(tmp_path / "rows.csv", index=False)
        return tmp_path / "rows.csv"

    return saved


@pytest.fixture(params=["file", "frame"])
def use(request, saved):
    """A function that takes check-ins in one of the two ways."""
    if request.param == "frame":
        return describe_checkins
    return lambda frame: read_checkins(saved(frame))


@pytest.mark.parametrize(
    "name",
    "loyaltynum loyalty_id tag_id tracker_id telephone traveler poster cardNo".split(),  # noqa: SIM905
)
def test_a_word_inside_a_name_hides_no_one(use, name):
    with pytest.raises(InputError, match=f"'{name}' may tell several people apart"):
        use(LOYALTY.rename(columns={"x": name}))


@pytest.mark.parametrize("name", ["rating", "userRating", "n_guests", "starttime_hour"])
def test_facts_raise_no_question(use, name):
    use(LOYALTY.drop(columns="x").assign(**{name: [1, 2, 3] * 4}))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("tag", LOYALTY["x"]),
        ("card_no", np.arange(12) * 77 + 1000),
        ("trip_id", np.arange(12) // 3),
        ("fahrer", LOYALTY["poi"].str[0]),
    ],
)
def test_a_possible_id_that_goes_unused_is_named(use, name, values):
    with pytest.warns(InputWarning, match=f"'{name}' could be an id"):
        use(LOYALTY.drop(columns="x").assign(**{name: values}))


@pytest.mark.parametrize("name", ["track_id", "source", "x"])
@pytest.mark.parametrize("lag", [0, 2])
def test_one_person_is_not_in_two_places_at_once(saved, name, lag):
    times = pd.to_datetime(TRACKS["time"]) + pd.to_timedelta(
        lag * TRACKS["track_id"], "s"
    )
    path = saved(TRACKS.assign(time=times).rename(columns={"track_id": name}))
    with pytest.raises(InputError, match=f"'{name}' may tell several people apart"):
        read_positions(path)
    assert read_positions(path, columns={"user": name})["user"].nunique() == 3


def test_overlapping_tracks_of_one_gpx_file(tmp_path):
    def track(lat, hour):
        point = (
            f'<trkpt lat="{lat}" lon="2"><time>2024-01-01T{hour}:%s:00Z</time></trkpt>'
        )
        return f"<trk>{point % 10}{point % 20}{point % 30}</trk>"

    (path := tmp_path / "t.gpx").write_text(f"<gpx>{track(1, 10)}{track(2, 11)}</gpx>")
    assert set(read_positions(path)["user"]) == {"me"}
    path.write_text(f"<gpx>{track(1, 10)}{track(2, 10)}</gpx>")
    with pytest.raises(InputError, match="'track' may tell several people apart"):
        read_positions(path)


def test_a_loggers_readings_are_not_people(saved):
    assert read_positions(CASES / "logger_height.csv")["user"].tolist() == ["me"] * 4
    german = pd.read_csv(CASES / "logger_height.csv").rename(columns={"HEIGHT": "Höhe"})
    with pytest.warns(InputWarning, match="'Höhe' could be an id"):
        assert len(read_positions(saved(german))) == 4


def test_devices(saved):
    fixes = read_positions(CASES / "two_devices", keep=["deviceTag"])
    assert set(fixes["user"]) == {"me"}
    assert fixes["device"].tolist() == fixes["deviceTag"].astype(str).tolist()
    assert set(fixes.query("device == '1111'")["lat"]) == {44.241}

    tracks = TRACKS.rename(columns={"track_id": "device_id"})
    with pytest.raises(InputError, match="'device_id' may tell"):
        read_positions(saved(tracks))
    assert read_positions(saved(tracks.assign(user=1)))["device"].nunique() == 3
    assert "device" not in read_positions(
        saved(tracks.assign(user=tracks["device_id"]))
    )


def test_sessions_are_read(saved):
    rows = LOYALTY.rename(columns={"x": "user"}).assign(session=np.arange(12) // 6)
    assert read_checkins(saved(rows))["session"].tolist() == ["0"] * 6 + ["1"] * 6
    assert read_checkins(saved(rows), keep=["session"])["session"].sum() == 6
    named = read_checkins(saved(rows), columns={"session": "price"})
    assert named["session"][1] == "3.25"


def test_an_unnamed_index_of_labels_may_be_the_users():
    frame = pd.DataFrame({"poi": list("abab"), "time": range(4)}, index=list("uuvv"))
    with pytest.raises(InputError, match="'the index' may tell several people apart"):
        describe_checkins(frame)
