"""The cases that calls.py times. A new public call gets a few lines here.

Cases use public names only, so that they run in earlier checkouts too.
"""

import copy
import hashlib
import io
import math
import os
import shutil
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import pandas as pd
from bench import MODELS, Bench, Timing

import poiest


class Floor(NamedTuple):
    name: str
    time: Callable


class Case(NamedTuple):
    name: str
    time: Callable  # takes a Bench, and returns a Timing
    floor: Floor | None
    is_headline: bool


CASES = {}
HAS_BUNDLE = hasattr(poiest, "make_bundle")  # or else an app needs four models
APP = ["bundle"] if HAS_BUNDLE else ["mobility", "discovery", "trips", "forecaster"]
HEADLINES = [
    "python/read_checkins csv",
    "python/describe_checkins",
    "python/fit mobility",
    "python/predict_topk one, at",
    "python/predict_topk all, near",
    "python/predict_topk all, explain",
    "python/predict_visits one",
    "server/one at a time, recent",
    "server/user",
    "server/near",
    "server/recent",
    "server/history",
]


def case(name, time, floor=None):
    CASES[name] = Case(name, time, floor, name in HEADLINES)


def call(make):
    """Time the function that ``make`` returns for a bench."""
    return lambda b: b.time(make(b))


def beside_counting(name, time, model="mobility"):
    """Add a case that takes a model's name. Counting shows what is not the model's."""
    floor = Floor("counting", lambda b: time(b, "counting"))
    case(f"python/{name}", lambda b: time(b, model), floor)


# Reading and preparing


def read(reader, name, **options):
    return call(lambda b: partial(reader, b.file(name), **options))


def sort(table):
    by_time = call(lambda b: partial(getattr(b, table).sort_values, ["user", "time"]))
    return Floor("pandas' sort", by_time)


for name, reader, file in [
    ("read_checkins csv", poiest.read_checkins, "log.csv"),
    ("read_positions", poiest.read_positions, "fixes.csv"),
    ("read_pois", poiest.read_pois, "venues.csv"),
]:
    floor = Floor("pandas with pyarrow", read(pd.read_csv, file, engine="pyarrow"))
    case(f"python/{name}", read(reader, file), floor)
case(
    "python/read_checkins parquet",
    read(poiest.read_checkins, "log.parquet"),
    Floor("pandas with pyarrow", read(pd.read_parquet, "log.parquet")),
)
for name, function, table in [
    ("describe_checkins", poiest.describe_checkins, "log"),
    ("split_last", poiest.split_last, "log"),
    ("split_by_time", poiest.split_by_time, "log"),
    ("CheckinSequencer", poiest.CheckinSequencer().fit, "log"),
    ("VisitFinder", poiest.VisitFinder().fit_transform, "fixes"),
]:
    on_table = call(lambda b, f=function, t=table: partial(f, getattr(b, t)))
    case(f"python/{name}", on_table, sort(table))


# Fitting, changing and saving


def fit(b, model):
    if model not in b.models:  # which loads its libraries and kernels
        MODELS[model]().fit(poiest.make_checkins(40, 120, 1_400))
    return b.time(partial(b.fit, model))


def partial_fit(b, *models):
    """100 new rows, ten of them at new POIs, and then one user's answer."""
    fitted, hours = copy.deepcopy([*map(b.model, models)]), iter(range(10**6))
    rows, user = b.train.sample(100, random_state=0), b.last["user"].iloc[0]
    rows = rows.astype({"poi": str}).drop(columns="end", errors="ignore")

    def update():
        hour = next(hours)
        new = [str(10**9 + 10 * hour + i) for i in range(10)]
        batch = rows.assign(poi=[*new, *rows["poi"][10:]], time=b.later(hour))
        for model in fitted:
            model.partial_fit(batch)
        fitted[0].predict_topk(users=[user])

    return b.time(update)


def forget(b, *models):
    fitted, users = [*map(b.model, models)], b.last["user"].tolist()[:1]

    def from_each():
        for model in fitted:  # fitted state is immutable, so shallow copies will do
            poiest.Pipeline([(n, copy.copy(s)) for n, s in model.steps]).forget(users)

    return b.time(from_each)


def load_all(b, *models):
    paths = [*map(b.saved, models)]
    megabytes = sum(path.stat().st_size for path in paths) / 1e6
    timing = b.time(lambda: [*map(poiest.load, paths)])
    return timing._replace(note=f"{megabytes:.1f} MB")


def write_bytes(b):
    content = b.saved("mobility").read_bytes()

    def write():
        hashlib.sha256(content)
        with open(b.folder / "bytes", "wb") as file:
            file.write(content)
            os.fsync(file.fileno())

    return b.time(write)


def save(b, **options):
    return b.time(partial(poiest.save, b.model("mobility"), b.folder / "m", **options))


for name in MODELS:
    if name != "counting":
        beside_counting(f"fit {name}", fit, name)
beside_counting("partial_fit", partial_fit)
beside_counting("forget", forget)
for name, time in {
    "partial_fit": partial_fit,
    "forget": forget,
    "load": load_all,
}.items():
    floor = Floor("one model", lambda b, time=time: time(b, "mobility"))
    case(f"python/bundle {name}", lambda b, time=time: time(b, *APP), floor)
case("python/save", save, Floor("hash and write", write_bytes))
case("python/save to hand on", partial(save, histories=False), Floor("save", save))
case(
    "python/load",
    call(lambda b: partial(poiest.load, b.saved("mobility"))),
    Floor(
        "read and hash",
        call(lambda b: lambda: hashlib.sha256(b.saved("mobility").read_bytes())),
    ),
)


# Asking


def point(b):
    return tuple(b.popular.loc[0, ["lat", "lon"]])


def shaped(b):
    return {
        "exclude": b.popular["poi"].tolist(),
        "max_per": {"category": 2},
        "novelty": 0.5,
        "where": {"category": {"not": b.popular["category"][0]}},
    }


QUESTIONS = {
    "": lambda b: {},
    ", at": lambda b: {"at": b.later(2)},
    ", near": lambda b: {"near": point(b)},
    ", radius": lambda b: {"radius_km": 2},
    ", explain": lambda b: {"explain": True},
    ", new places": lambda b: {"exclude_visited": True},
    ", shaped": shaped,
}


def ask_one(b, model, question):
    ask = partial(b.model(model).predict_topk, **question(b))
    return b.time_each(ask, b.histories)


def ask_all(b, model, question):
    return b.time(partial(b.model(model).predict_topk, **question(b)))


for who, ask in {"one": ask_one, "all": ask_all}.items():
    for name, question in QUESTIONS.items():
        beside_counting(f"predict_topk {who}{name}", partial(ask, question=question))
    for name in ("discovery", "sanst", "stuic-san"):
        plainly = partial(ask, question=QUESTIONS[""])
        beside_counting(f"predict_topk {who}, {name}", plainly, name)
beside_counting(
    "evaluate",
    lambda b, model: b.time(partial(poiest.evaluate, b.model(model), b.test)),
)
ONE = Floor(
    "counting, one user", partial(ask_one, model="counting", question=QUESTIONS[""])
)
ALL = Floor(
    "counting, everyone", partial(ask_all, model="counting", question=QUESTIONS[""])
)


def evening(b):
    return b.later(1), b.later(7)


def about_users(ask):
    def time(b):
        model = b.model("forecaster")
        return b.time_each(lambda user: ask(b, model, [user]), b.last["user"])

    return time


def about_pois(method):
    def time(b):
        ask = getattr(b.model("discovery"), method)
        return b.time_each(lambda poi: ask([poi]), b.popular["poi"])

    return time


def forecast(ask):
    return call(lambda b: partial(ask, b, b.model("forecaster")))


def visits(b, model, users=None):
    return model.predict_visits(*evening(b), users=users)


def whereabouts(b, model, users=None):
    return model.predict_whereabouts(b.later(15), users=users)


def footfall(b, model, **options):
    return model.predict_footfall(*evening(b), **options)


def plan(b, poi):
    return b.model("trips").plan_trip(poi, at=b.later(1), duration="5h")


def plan_trip(b):
    b.model("trips")
    return b.time_each(partial(plan, b), b.popular["poi"])


for name, ask in {"predict_visits": visits, "predict_whereabouts": whereabouts}.items():
    case(f"python/{name} one", about_users(ask), ONE)
    case(f"python/{name} all", forecast(ask), ALL)
case("python/predict_footfall", forecast(footfall), ALL)
case("python/predict_footfall hourly", forecast(partial(footfall, freq="1h")), ALL)
case(
    "python/predict_new_places one",
    lambda b: b.time_each(b.model("bundle").predict_new_places, b.histories),
    ONE,
)
case("python/predict_similar", about_pois("predict_similar"), ONE)
case("python/predict_audience", about_pois("predict_audience"), ALL)
case("python/plan_trip", plan_trip, ONE)
for name, model in {
    "evaluate_forecasts": "forecaster",
    "evaluate_trips": "trips",
}.items():
    score = call(
        lambda b, n=name, m=model: partial(getattr(poiest, n), b.model(m), b.test)
    )
    case(f"python/{name}", score, CASES["python/evaluate"].floor)
case(
    "python/compare",
    call(lambda b: partial(poiest.compare, {}, b.train, b.test)),
    CASES["python/fit mobility"].floor,
)


def plot_map(b):
    history = b.histories[0]
    ranked = b.model("mobility").predict_topk(history)
    return b.time(lambda: poiest.plot_map(history, ranked).save(io.BytesIO(), False))


def plot_footfall(b):
    table = footfall(b, b.model("forecaster"))
    return b.time(lambda: poiest.plot_footfall(table).save(io.BytesIO(), False))


case("python/plot_map", plot_map)
case("python/plot_footfall", plot_footfall)


# The command line


def command(b, line):
    """Time a command whose words name the bench's tables, and copies of its models."""
    words = line.format(
        start=evening(b)[0].isoformat(),
        end=evening(b)[1].isoformat(),
        user=b.last["user"].iloc[0],
        poi=b.popular["poi"][0],
    ).split()
    for i, word in enumerate(words):
        name, _, suffix = word.partition(".")
        if suffix in ("csv", "parquet"):
            words[i] = b.file(word)
        elif suffix == "poiest":
            words[i] = shutil.copy(b.saved(name), b.folder / "copy")
    return b.time_python("-m", "poiest", *words)


@cache
def imports(libraries):
    return Floor(
        f"import {libraries}", lambda b: b.time_python("-c", f"import {libraries}")
    )


for name, line, needed in [
    ("--help", "--help", "argparse"),
    ("describe", "describe train.csv", "pandas"),
    ("visits", "visits fixes.parquet", "sklearn,numba"),
]:
    case(f"command/{name}", partial(command, line=line), imports(needed))
for name, line in {
    "describe a model": "describe mobility.poiest",
    "fit": "fit train.csv -o fitted --model markov",
    "evaluate": "evaluate test.csv --saved mobility.poiest",
    "recommend": "recommend mobility.poiest --format json",
    "recommend, one user": "recommend mobility.poiest --user {user}",
    "new-places": "new-places bundle.poiest --user {user}",
    "similar": "similar discovery.poiest --poi {poi}",
    "audience": "audience discovery.poiest --poi {poi}",
    "trip": "trip trips.poiest --start {poi}",
    "forecast": "forecast forecaster.poiest --start {start} --end {end} --format csv",
    "whereabouts": "whereabouts forecaster.poiest --at {end} --format csv",
    "update": "update mobility.poiest test.csv --report",
    "forget": "forget mobility.poiest --user {user}",
}.items():
    case(f"command/{name}", partial(command, line=line), imports("sklearn,numba,torch"))


# The server, at eight connections unless a case says otherwise


def one_user(b, row):
    return {"user": row.user}


def one_poi(b, row):
    return {"poi": row.poi}


def just_checked_in(b, row):
    visit = {"poi": row.poi, "time": b.later(1).isoformat()}
    return {"user": row.user, "recent": [visit], "at": b.later(2).isoformat()}


def with_history(b, row):
    rows = b.train[b.train["user"] == row.user].tail(10)
    pairs = zip(rows["poi"].tolist(), rows["time"], strict=True)
    return {"history": [{"poi": poi, "time": time.isoformat()} for poi, time in pairs]}


def near(b, row):
    where = {"lat": row.lat, "lon": row.lon, "radius_km": 1.5, "exclude_visited": True}
    return {"user": row.user, "at": b.later(2).isoformat(), **where}


def window(b):
    return dict(zip(["start", "end"], map(str, evening(b)), strict=True))


def served(model, route, body, rows="last", workers=1, connections=8):
    def time(b):
        bodies = [body(b, row) for row in getattr(b, rows).itertuples()] if body else []
        return Timing(*b.server(model, workers).load(route, bodies, connections))

    return time


def while_reloading(b):
    with b.server("mobility").reloading():
        return CASES["server/user"].time(b)


HEALTH = Floor("GET /health", served("mobility", "/health", None))
recommend = partial(served, "mobility", "/recommend")
case(
    "server/one at a time, recent",
    recommend(just_checked_in, connections=1),
    Floor("GET /health", served("mobility", "/health", None, connections=1)),
)
for name, time in {
    "user": recommend(one_user),
    "near": recommend(near),
    "recent": recommend(just_checked_in),
    "history": recommend(with_history),
    "explain": recommend(lambda b, row: {"user": row.user, "explain": True}),
    "shaped": recommend(lambda b, row: {"user": row.user, **shaped(b)}),
    "user, while reloading": while_reloading,
    "recent, two workers": recommend(just_checked_in, workers=2),
}.items():
    case(f"server/{name}", time, HEALTH)


def of_app(model, *request, **options):
    """Ask the bundle or, in a checkout that has none, the model that would be its part."""
    return served("bundle" if HAS_BUNDLE else model, *request, **options)


for name, time in {
    "recommend": of_app("mobility", "/recommend", one_user),
    "recommend, where": of_app(
        "mobility",
        "/recommend",
        lambda b, row: {"user": row.user, "where": {"category": row.category}},
    ),
    "new-places": of_app(
        "discovery", "/new-places" if HAS_BUNDLE else "/recommend", one_user
    ),
    "similar": of_app("discovery", "/similar", one_poi, "popular"),
    "audience": of_app("discovery", "/audience", one_poi, "popular"),
    "trip": of_app("trips", "/trip", lambda b, row: {"start": row.poi}, "popular"),
    "visits": of_app(
        "forecaster", "/forecast/visits", lambda b, row: {"user": row.user, **window(b)}
    ),
    "whereabouts": of_app(
        "forecaster",
        "/forecast/whereabouts",
        lambda b, row: {"user": row.user, "at": str(b.later(15))},
    ),
    "footfall": of_app(
        "forecaster",
        "/forecast/footfall",
        lambda b, row: {"candidates": [row.poi], **window(b)},
        "popular",
    ),
    "footfall of all, one at a time": of_app(
        "forecaster",
        "/forecast/footfall",
        lambda b, row: {"k": 10, **window(b)},
        connections=1,
    ),
}.items():
    case(f"server/bundle {name}", time, HEALTH)


# What calls.py asks of a worker process


def open_bench(*arguments):
    global bench
    warnings.simplefilter("ignore", poiest.InputWarning)
    bench = Bench(*arguments)


def measure(name, floor=False):
    """Time a case, or its floor if no other case has. A checkout may lack the call."""
    try:
        return time_floor(CASES[name].floor) if floor else CASES[name].time(bench)
    except Exception as error:
        detail = getattr(error, "stderr", None) or error
        return Timing(math.nan, f"{type(error).__name__}: {detail}"[:200])


@cache
def time_floor(floor):
    return floor.time(bench)


def close_bench():
    bench.stack.close()
