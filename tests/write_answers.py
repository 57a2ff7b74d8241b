"""Record what a release answers from every stored model, and what its interfaces offer.

Run it once at a release, with that release installed. It never replaces a record.
"""

import contextlib
import io
import json
import re
import warnings
from pathlib import Path

import pandas as pd

import poiest
from poiest import cli, make_checkins
from poiest.serving._access import Access
from poiest.serving._app import create_app
from poiest.serving._model import ModelFile

FOLDER = Path(__file__).parent / "released"
FILES = sorted(FOLDER.glob("format*/*.poiest"))
WINDOW, EVENING, CENTRE = ("2024-10-28", "2024-11-01"), "2025-01-01 19:00", (48, 11)


def name_of(file):
    return f"{file.parent.name}/{file.stem}"


def questions_for(file, model):
    """Return each question that a stored model answers, as a method and its arguments."""
    if file.stem == "trip_planner":
        return _trips()
    if file.stem == "forecaster":
        return _forecasts()
    whom = {"users": [0, 1]}
    if file.stem.endswith("handed_on"):
        whom = {"history": make_checkins(30, 24, 600).query("user < 2")}
    questions = _lists(
        whom, explain="mobility" in file.stem or "discovery" in file.stem
    )
    if "discovery" in file.stem:
        pois = model["sequence"].sequences_.pois
        venues = {"pois": sorted(pois.ids[pois.public])[:2], "k": 3}
        among = whom if "history" in whom else {}
        questions["similar"] = "predict_similar", venues
        questions["audience"] = "predict_audience", venues | among
    return questions


def _lists(whom, explain):
    options = {
        "plain": {},
        "timed": {"at": EVENING, "explain": explain},
        "near": {"near": CENTRE, "radius_km": 5},
        "shaped": {"novelty": 0.5, "exclude": [0, 1], "exclude_visited": True},
    }
    questions = {name: whom | more | {"k": 3} for name, more in options.items()}
    if "users" in whom:
        questions["newcomer"] = {"users": [999], "at": EVENING, "k": 3}
    return {name: ("predict_topk", given) for name, given in questions.items()}


def _forecasts():
    window = dict(zip(["start", "end"], WINDOW, strict=True))
    return {
        "visits": ("predict_visits", window | {"users": [0, 1, 999], "k": 4}),
        "steps": ("predict_visits", window | {"users": [0], "k": 2, "freq": "2D"}),
        "footfall": ("predict_footfall", window),
        "by category": ("predict_footfall", window | {"by": "category"}),
        "whereabouts": ("predict_whereabouts", {"at": EVENING, "k": 2}),
    }


def _trips():
    options = {
        "stops": {"n_stops": 3},
        "round trip": {"end": CENTRE, "n_stops": 2, "user": 1},
        "a day": {"at": "2025-01-01 13:00", "duration": "8h", "user": 0},
    }
    return {name: ("plan_trip", {"start": CENTRE} | o) for name, o in options.items()}


def answers_of(file):
    """Return each question's table as lists, or the parameter that it is refused for."""
    model, answers = poiest.load(file), {}
    for name, (method, arguments) in questions_for(file, model).items():
        try:
            with warnings.catch_warnings(action="ignore"):
                table = getattr(model, method)(**arguments)
        except poiest.InputError as error:
            answers[name] = {"refused": [error.parameter]}
            continue
        table = table.drop(columns=["lat", "lon", "name", "rank"], errors="ignore")
        answers[name] = {column: _plain(table[column]) for column in table}
    return answers


def _plain(column):
    if column.dtype.kind == "f":
        return [None if pd.isna(x) else float(f"{x:.5g}") for x in column]
    return [None if pd.isna(x) else str(x) for x in column]


def _help(*command):
    with (
        contextlib.redirect_stdout(io.StringIO()) as text,
        contextlib.suppress(SystemExit),
    ):
        cli.main([*command, "--help"])
    return text.getvalue()


def command_options():
    """Return the options that each command's help lists."""
    commands = re.findall(r"^    ([a-z-]+)\b", _help(), re.MULTILINE)
    return {
        c: sorted(set(re.findall(r"(?<!\S)--?[a-z][\w-]*", _help(c)))) for c in commands
    }


def route_fields():
    """Return the fields of each route's request and answer, by the OpenAPI schema."""
    file = ModelFile(FOLDER / "format3" / "popular.poiest")
    schema = create_app(file, Access(None, None)).openapi()

    def fields(node, path):
        if isinstance(node, list):
            return {field for item in node for field in fields(item, path)}
        if not isinstance(node, dict):
            return set()
        if "$ref" in node:
            name = node["$ref"].rpartition("/")[2]
            return fields(schema["components"]["schemas"][name], path)
        found = {f"{path}.{p['name']}" for p in node.get("parameters", ())}
        for name, inner in node.get("properties", {}).items():
            found |= {f"{path}.{name}", *fields(inner, f"{path}.{name}")}
        for key, inner in node.items():
            if key not in ("properties", "parameters", "422"):
                side = {"requestBody": " request", "responses": " answer"}.get(key, "")
                found |= fields(inner, path + side)
        return found

    return {path: sorted(fields(node, "")) for path, node in schema["paths"].items()}


if __name__ == "__main__":
    record = {
        "answers": {name_of(file): answers_of(file) for file in FILES},
        "commands": command_options(),
        "routes": route_fields(),
    }
    with open(FOLDER / f"poiest-{poiest.__version__}.json", "x") as out:
        out.write(json.dumps(record, separators=(",", ":")) + "\n")
