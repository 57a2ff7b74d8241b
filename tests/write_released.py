"""Write the model files, from simulated data, that later releases must open.

Run it when the format version changes or a kind of model is added. It never
replaces a file.
"""

import json
from functools import partial
from pathlib import Path

import pandas as pd

import poiest
from poiest import make_checkins
from poiest.persistence._schema import FORMAT_VERSION
from tests.models import NAMES, small, small_bundle


def plain(name, **params):
    model = small(name, **params)
    if "intervals" in model.named_steps:
        k_s = min(model["intervals"].max_distance, 16)
        model.set_params(intervals__max_time_interval=16, intervals__max_distance=k_s)
    return model.fit(make_checkins(6, 24, 360 if "mobility" in name else 90))


def with_catalogue():
    """A model with every optional column: of the catalogue, the user and the visit."""
    checkins = make_checkins(6, 24, 360)
    checkins["time"] = checkins["time"].dt.tz_localize("UTC")
    checkins["end"] = checkins["time"] + pd.Timedelta("1min")
    checkins["plan"] = checkins["user"].map(lambda user: "ab"[user % 2])
    venues = pd.DataFrame({"poi": range(4, 30), "lat": 48.0, "lon": 11.0})
    venues = venues.assign(
        price=venues["poi"] % 3,
        closed=venues["poi"] == 4,
        private=venues["poi"] == 5,
        opening_hours=venues["poi"].map({6: "Mo-Su 08:00-12:00"}),
    )
    features = [poiest.POIColumn("price"), poiest.UserColumn("plan")]
    settings = {"hidden": 8, "max_epochs": 2, "random_state": 0}
    model = poiest.make_mobility(pois=venues, features=features, **settings)
    return model.fit(checkins)


def from_fixes():
    visits = make_checkins(6, 24, 90)[["user", "time", "lat", "lon"]]
    later = [
        visits.assign(time=visits["time"] + pd.Timedelta(minutes=m)) for m in (0, 8)
    ]
    steps = [("visits", poiest.VisitFinder()), *small("frequency").steps]
    return poiest.Pipeline(steps).fit(pd.concat(later))


def forecaster():
    settings = {"hidden": 8, "max_epochs": 2, "n_origins": 4, "random_state": 0}
    return poiest.make_forecaster(**settings).fit(make_checkins(6, 24, 360))


def trip_planner():
    return poiest.make_trip_planner(random_state=0).fit(make_checkins(12, 24, 1200))


def after_updates():
    """A model with a forgotten user and their home, a mark, an instant and a stray."""
    checkins = make_checkins(6, 24, 360).assign(private=lambda t: t.index == 0)
    venues = checkins.drop_duplicates("poi")[["poi", "lat", "lon"]]
    model = small("markov").set_params(sequence__pois=venues).fit(checkins)
    times = pd.to_datetime(["2024-10-27 12:00", "1970-01-01 00:00"], utc=True)
    return model.partial_fit(checkins.tail(2).assign(user=1, time=times)).forget([5])


MODELS = {
    **{name: partial(plain, name) for name in NAMES},
    "sanst_with_pointer": partial(plain, "sanst", pointer=True),
    "mobility_with_catalogue": with_catalogue,
    "mobility_handed_on": lambda: small("mobility").fit(make_checkins(30, 24, 600)),
    "discovery": lambda: small("discovery").fit(make_checkins(40, 120, 900)),
    "discovery_handed_on": lambda: small("discovery").fit(make_checkins(30, 24, 600)),
    "markov_after_updates": after_updates,
    "frequency_from_fixes": from_fixes,
    "forecaster": forecaster,
    "trip_planner": trip_planner,
    "bundle": lambda: small_bundle().fit(make_checkins(6, 24, 360)),
}


def answer(name, model):
    """Return the POIs and the scores that a released model is held to."""
    if name == "trip_planner":
        plan = model.plan_trip((48, 11), at="2025-01-01 13:00", duration="8h", user=0)
        plan = plan[plan["role"] == "stop"]
        return {"poi": plan["poi"].tolist(), "score": plan["stay_minutes"].tolist()}
    if name == "forecaster":
        window = "2024-10-28", "2024-11-01"
        visits = model.predict_visits(*window, users=[0, 1], k=3)
        footfall = model.predict_footfall(*window).head(3)
        return {
            "poi": [*visits["poi"], *footfall["poi"]],
            "score": [*visits["probability"], *footfall["expected"]],
        }
    about = {"users": [0, 1]}
    if name.endswith("handed_on"):
        about = {"history": make_checkins(30, 24, 600).query("user < 2")}
    ranked = model.predict_topk(**about, k=3, at="2025-01-01 19:00")
    return ranked[["poi", "score"]].to_dict("list")


if __name__ == "__main__":
    folder = Path(__file__).parent / "released" / f"format{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    index = folder / "answers.json"
    answers = json.loads(index.read_text()) if index.exists() else {}
    for name in sorted(MODELS.keys() - answers.keys()):
        model, file = MODELS[name](), folder / f"{name}.poiest"
        poiest.save(model, file, histories=not name.endswith("handed_on"))
        answers[name] = answer(name, poiest.load(file))
    index.write_text(json.dumps(answers) + "\n")
