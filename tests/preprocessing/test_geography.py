"""Distances, geohashes, interval matrices and the regression."""

import numpy as np
import pandas as pd
import pygeohash
import pytest
import torch
from geographiclib.geodesic import Geodesic
from hypothesis import example, given
from hypothesis import strategies as st

from poiest import GeohashEncoder, interval_matrices, make_stuic_san
from poiest._primitives.geo import distance_km, unit_vectors
from poiest.nn import pairwise_km
from tests.models import table

SPHERE = Geodesic(6_371_008.8, 0)
points = st.tuples(st.floats(-90, 90), st.floats(-180, 180))


def oracle_km(a, b):
    return SPHERE.Inverse(*a, *b)["s12"] / 1000


@given(points, points)
@example((10, 179.999), (10, -179.999))
@example((1.3, 103.8), (1.30009, 103.8))  # ten metres
def test_distances(a, b):
    xyz = unit_vectors(*zip(a, b, strict=True))
    expected = oracle_km(a, b)
    assert distance_km(*xyz) == pytest.approx(expected, rel=1e-7, abs=1e-6)
    in_torch = pairwise_km(torch.tensor(xyz), torch.tensor(xyz))[0, 1].item()
    assert in_torch == pytest.approx(expected, rel=3e-4, abs=2e-4)


@given(
    st.integers(-90 * 10**7, 90 * 10**7),
    st.integers(-180 * 10**7, 180 * 10**7),
    st.integers(1, 12),
)
@example(90 * 10**7, 180 * 10**7, 12)
@example(-90 * 10**7, -180 * 10**7, 12)
def test_geohashes(lat, lon, precision):
    lat, lon = lat / 10**7, lon / 10**7
    ours = GeohashEncoder(precision).encode([lat], [lon])
    assert ours.tolist() == [pygeohash.encode(lat, lon, precision)]


def plain_intervals(window, k_t):
    minutes = window["time"].to_numpy("datetime64[m]").astype(int)
    gaps = np.abs(minutes[:, None] - minutes)
    smallest = gaps[gaps > 0].min() if gaps.any() else 1
    places = window[["lat", "lon"]].to_numpy()
    km = np.array([[oracle_km(a, b) for b in places] for a in places])
    return np.minimum(gaps // smallest, k_t), km


@given(
    st.lists(
        st.tuples(st.sampled_from("abdkz"), st.integers(0, 500)), min_size=1, max_size=8
    )
)
def test_interval_matrices_of_the_latest_window(visits):
    checkins = table(*zip(*visits, strict=True))
    steps = make_stuic_san()[:2].set_params(
        sequence__max_len=5,
        intervals__max_time_interval=20,
        intervals__max_distance=150,
    )
    time, distance = interval_matrices(steps.fit_transform(checkins), "ann")
    expected, km = plain_intervals(
        checkins.sort_values("time", kind="stable").tail(5), 20
    )
    np.testing.assert_array_equal(time, expected)
    np.testing.assert_array_equal(distance, np.minimum(km // 0.1, 150))


@pytest.mark.parametrize("group_by", ["interval", "length"])
def test_the_regression_is_least_squares_within_each_group(group_by, train):
    train = train[train["user"] < 12]
    steps = make_stuic_san(max_len=30, group_by=group_by)[:3]
    assert train["user"].value_counts().between(1, 29).any()
    assert train["user"].value_counts().max() > 31
    X, clip = steps.fit_transform(train), steps["clip"]
    windows = []
    for user, rows in train.groupby("user"):
        time, km = plain_intervals(rows.tail(30), np.inf)  # one sequence for each user
        pair = np.tril_indices(len(time), -1)
        windows.append((user, len(time), time[pair], km[pair], km))
    windows = pd.DataFrame(windows, columns=["user", "length", "t", "s", "km"])
    windows["interval"] = [t.mean() if len(t) else 0 for t in windows["t"]]
    threshold = (
        np.concatenate(windows["t"]).mean()
        if group_by == "interval"
        else windows["length"].mean()
    )
    assert clip.threshold_ == pytest.approx(threshold)
    for large, group in windows.groupby(windows[group_by] >= threshold):
        line = np.polyfit(
            np.concatenate(list(group["t"])), np.concatenate(list(group["s"])), 1
        )
        np.testing.assert_allclose(
            [clip.slopes_[int(large)], clip.intercepts_[int(large)]], line, rtol=1e-3
        )
    for latest in windows.itertuples():  # eq. 8
        group = int(getattr(latest, group_by) >= threshold)
        cap = max(
            (clip.slopes_[group] * latest.t.max() + clip.intercepts_[group]) // 0.1, 1
        )
        np.testing.assert_array_equal(
            interval_matrices(X, latest.user)[1], np.minimum(latest.km // 0.1, cap)
        )


def test_a_group_without_variance_falls_back_to_the_maximum():
    steps = make_stuic_san()[:3].set_params(intervals__max_distance=33)
    X = steps.fit_transform(table("az"))
    assert steps["clip"].slopes_.tolist() == [0, 0]
    assert interval_matrices(X, "ann")[1].max() == 33


def test_a_negative_cap_is_held_at_one_unit():
    steps = make_stuic_san()[:3].fit(table("azaz"))
    steps["clip"].intercepts_[:] = -100
    assert interval_matrices(steps.transform(table("azaz")), "ann")[1].max() == 1
