"""The accuracy of forecasts on real check-ins, beside simple rivals and statsforecast.

    python benchmarks/forecasts.py totals CHECKINS [--zone ZONE] [--peer PYTHON]
    python benchmarks/forecasts.py groups CHECKINS
    python benchmarks/forecasts.py discovery CHECKINS
    python benchmarks/forecasts.py stays STAYS --zone ZONE
    python benchmarks/forecasts.py humob CELLS

Each file is Parquet, and each function below says its method. --zone is the local time
zone of a file in UTC. --peer is a Python that has statsforecast.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import kl_div

import poiest

WEEK, KM_IN_A_DEGREE = pd.Timedelta("7D"), 111.195


def smoothing(counts):
    """Forecast 7 days from a (POIs, days) array, as `evaluate_forecasts`' yardstick does."""
    age = np.arange(counts.shape[1])[::-1]
    weekday, total, quick = (-1 - age) % 7, counts.sum(0), 0.5 ** (age / 10)
    slow = 0.5 ** (age[:, None] / 60) * (weekday[:, None] == np.arange(7))
    profile = (total @ slow + 1) / slow.sum(0)
    level = (quick @ total) / (quick @ profile[weekday])
    share = counts @ slow.sum(1, keepdims=True) + 0.05
    share /= share.sum()
    return level * profile * share * (counts @ slow + 5) / (share * (total @ slow) + 5)


def totals(checkins, options):
    """Fit once, then forecast up to ten last weeks by the day, each from all before it.

    The error of the weeks' totals is a share of what came. The Poisson deviance is of
    each public POI's days, and the root mean squared error of the 100 busiest POIs' days.
    """
    if options.zone:
        local = checkins["time"].dt.tz_convert(options.zone).dt.tz_localize(None)
        checkins = checkins.assign(time=local)
    day = checkins["time"].dt.floor("D")
    days = pd.date_range(day.min(), day.max())
    counts = pd.crosstab(checkins["poi"], day).reindex(columns=days, fill_value=0)
    n_weeks = np.clip(len(days) * 3 // 70, 1, 10)
    starts = pd.date_range(end=days[-1] - WEEK, periods=n_weeks, freq=WEEK)
    model = poiest.make_forecaster(random_state=0).fit(checkins[day < starts[0]])
    rows = []
    for start in starts:
        ours = model.predict_footfall(start, start + WEEK, freq="1D")
        ours = ours.pivot(index="poi", columns="start", values="expected")
        past, came = np.split(
            counts.loc[ours.index].to_numpy(), [days.get_loc(start)], 1
        )
        came, busiest = came[:, :7], np.argsort(-past.sum(1), kind="stable")[:100]
        forecasts = {"poiest": ours.to_numpy(), "smoothing": smoothing(past)}
        for name, said in forecasts.items():
            error = abs(said.sum() - came.sum())
            deviance = 2 * kl_div(came, said.clip(min=1e-4)).sum()
            squares = np.square(said - came)[busiest].mean()
            rows.append((name, error, came.sum(), deviance, squares))
        for name, said in of_peer(options.peer, past[busiest]).items():
            rows.append(
                (name, np.nan, 0, np.nan, np.square(said - came[busiest]).mean())
            )
        model.partial_fit(checkins[day.between(start, start + WEEK, "left")])
    names = ["forecast", "error", "came", "deviance", "squares"]
    means = pd.DataFrame(rows, columns=names).groupby("forecast", sort=False).mean()
    figures = {
        "error of totals": means["error"] / means["came"],
        "relative deviance": means["deviance"] / means["deviance"]["smoothing"],
        "rmse of busiest": np.sqrt(means["squares"]),
    }
    return pd.DataFrame(figures)


def of_peer(python, counts):
    """Return each of statsforecast's models' next 7 days, from the last 26 weeks."""
    if python is None:
        return {}
    script = Path(__file__).with_name("forecasts_statsforecast.py")
    with tempfile.TemporaryDirectory() as folder:
        np.save(past := Path(folder, "past.npy"), counts[:, -182:].astype(float))
        subprocess.run(
            [python, script, past, said := Path(folder, "said.npz")], check=True
        )
        return dict(np.load(said))


def groups(checkins, options):
    """Fit on the first 90%, then forecast each later week's visits by category."""
    train, test = poiest.split_by_time(checkins, 0.1)
    model, weeks = poiest.make_forecaster(random_state=0).fit(train), []
    category = checkins.groupby("poi")["category"].agg(lambda names: names.mode()[0])
    for start in pd.date_range(
        test["time"].min(), test["time"].max() - WEEK, freq=WEEK
    ):
        said = model.predict_visits(start, start + WEEK, by="category", k=None)
        week = test[test["time"].between(start, start + WEEK, "left")]
        came = pd.MultiIndex.from_arrays([week["user"], week["poi"].map(category)])
        weeks.append(
            said.assign(came=said.set_index(["user", "category"]).index.isin(came))
        )
        model.partial_fit(week)
    pairs = pd.concat(weeks)
    bins = pairs.groupby(
        pd.cut(pairs["probability"], [0, 0.01, 0.03, 0.1, 0.3, 0.6, 1])
    )
    return bins[["probability", "came"]].mean().assign(n=bins.size())


def discovery(checkins, options):
    """Fit on the first 80%, and count the first visits of 28 days within all top tens."""
    train, test = poiest.split_by_time(checkins, 0.2)
    model = poiest.make_discovery(min_visitors=1, avoid_routine=False, random_state=0)
    lists = model.fit(train).predict_topk()
    came = test[test["time"] < train["time"].max() + 4 * WEEK][["user", "poi"]]
    came = lists.merge(came.drop_duplicates())
    return pd.Series({"promised": lists["score"].sum(), "came": len(came)})


def stays(visits, options):
    """Fit on each user's first 80% of stays, and ask about each hour of their later days.

    A day is asked about at its midnight, from the stays that have ended, and only for
    the hours within a stay. The usual place is the commonest one at that hour.
    """
    visits = visits.sort_values(["user", "time"], ignore_index=True)
    users = visits.groupby("user")
    is_late = users.cumcount() >= 0.8 * users["poi"].transform("size")
    model = poiest.make_forecaster(random_state=0).fit(visits[~is_late])
    within = [
        pd.date_range(start.ceil("h"), end, freq="h", inclusive="left")
        for start, end in zip(visits["time"], visits["end"], strict=True)
    ]
    hours = visits.assign(at=within).explode("at").dropna(subset="at")
    at = pd.to_datetime(hours["at"], utc=True).dt.tz_convert(options.zone)
    hours = hours.assign(at=at, day=at.dt.normalize(), hour=at.dt.hour)
    since = hours["user"].map(visits[is_late].groupby("user")["time"].min())
    histories, requests = [], []
    for i, ((user, day), rows) in enumerate(
        hours[hours["day"] >= since].groupby(["user", "day"])
    ):
        history, past = (
            t[(t["user"] == user) & (t["end"] <= day)] for t in (visits, hours)
        )
        usual = past.groupby("hour")["poi"].agg(lambda pois: pois.mode()[0])
        histories.append(history.assign(user=f"day {i}"))
        requests.append(rows.assign(user=f"day {i}", usual=rows["hour"].map(usual)))
    asked = pd.concat(requests, ignore_index=True)
    said = model.predict_whereabouts(
        requests=asked[["user", "at"]], history=pd.concat(histories)
    )
    guesses = {
        "poiest": said.set_index("request")["poi"],
        "usual place": asked["usual"],
    }
    return pd.DataFrame(guesses).eq(asked["poi"], axis=0).mean()


def humob(cells, options):
    """Fit on days 0 to 59 of HuMob's 500 m cells, and name those of days 60 to 74.

    The file has the columns user, day, slot, x and y. Day 0 is taken for a Sunday.
    """
    minutes = pd.to_timedelta(1440 * cells["day"] + 30 * cells["slot"], "min")
    rows = cells[["user"]].assign(
        poi=1000 * cells["x"] + cells["y"],
        time=pd.Timestamp("2024-01-07") + minutes,
        lat=cells["x"] * 0.5 / KM_IN_A_DEGREE,
        lon=cells["y"] * 0.5 / KM_IN_A_DEGREE,
    )
    model = poiest.make_forecaster(random_state=0).fit(rows[cells["day"] < 60])
    asked = rows[cells["day"] >= 60].rename(columns={"time": "at"})
    said = model.predict_whereabouts(requests=asked[["user", "at"]])
    return pd.Series(
        {"poiest": said.set_index("request")["poi"].eq(asked["poi"]).mean()}
    )


if __name__ == "__main__":
    measures = {one.__name__: one for one in (totals, groups, discovery, stays, humob)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=measures)
    parser.add_argument("file")
    parser.add_argument("--zone")
    parser.add_argument("--peer")
    options = parser.parse_args()
    figures = measures[options.measure](pd.read_parquet(options.file), options)
    print(figures.round(3).to_string())
