"""The questions that one call of the library answers: all but "where next?"."""

from typing import Any

import pandas as pd
from pydantic import BaseModel

from poiest._api.records import busiest, records
from poiest._api.windows import read_windows
from poiest.exceptions import InputError
from poiest.plotting import plot_map
from poiest.serving import _schema as schema
from poiest.serving._people import asked_histories, only_user
from poiest.serving._problems import Refusal, answered
from poiest.serving._served import ServedModel

# The keys of a body that are not keywords of the library as they stand.
_READ_HERE = {"user", "users", "poi", "pois", "history", "recent", "lat", "lon", "k"}


def similar(model: ServedModel, body: schema.FindSimilar) -> dict[str, Any]:
    """Rank the places that a visitor of a POI would take as an alternative."""
    with answered(model, body) as answer:
        pois, keywords = _pois(model, body, body.k), _keywords(model, body)
        answer["results"] = records(
            model.pipeline.predict_similar(pois, body.k, **keywords)
        )
    return answer


def audience(model: ServedModel, body: schema.FindAudience) -> dict[str, Any]:
    """Rank the users who are likeliest to come to a POI for the first time."""
    with answered(model, body) as answer:
        whose: dict[str, Any] = {"users": _as_text(model, body.users, "users")}
        if body.history is not None:
            named = body.users or [
                row.user for row in body.history if row.user is not None
            ]
            if not named:
                raise Refusal("An audience's check-ins need their users.", "history")
            whose = _whose(model, schema.Histories(history=body.history), named)
        people = model.pipeline.predict_audience(
            _pois(model, body, body.k),
            body.k,
            exclude=_as_text(model, body.exclude, "exclude"),
            radius_km=body.radius_km,
            at=body.at,
            **whose,
        )
        answer["results"] = records(people)
    return answer


def trip(model: ServedModel, body: schema.PlanTrip) -> dict[str, Any]:
    """Plan a walk from a start to an end, and choose its stops."""
    with answered(model, body) as answer:
        answer["results"] = records(_plan(model, body))
    return answer


def draw_trip(model: ServedModel, body: schema.PlanTrip, **options: Any) -> str:
    """Return a page that maps a trip."""
    with answered(model, body):
        page = plot_map(_plan(model, body), **options)
    return page.get_root().render()


def visits(model: ServedModel, body: schema.ForecastVisits) -> dict[str, Any]:
    """Give the chance that a user visits each POI within a window of time."""
    with answered(model, body) as answer:
        users = _users(model, body, body.k * _n_steps(body))
        chances = model.pipeline.predict_visits(
            k=body.k, **_whose(model, body, users), **_keywords(model, body)
        )
        answer["results"] = _as_spelled(records(chances), users)
    return answer


def whereabouts(model: ServedModel, body: schema.ForecastWhereabouts) -> dict[str, Any]:
    """Say where a user is at a moment, whatever they do before it."""
    with answered(model, body) as answer:
        n_times = len(body.at) if isinstance(body.at, list) else 1
        users = _users(model, body, body.k * n_times)
        places = model.pipeline.predict_whereabouts(
            body.at, k=body.k, **_whose(model, body, users)
        )
        answer["results"] = _as_spelled(records(places), users)
    return answer


def footfall(model: ServedModel, body: schema.ForecastFootfall) -> dict[str, Any]:
    """Forecast the number of visits to each public POI within a window of time."""
    with answered(model, body) as answer:
        pois = (
            model.sequencer.memory_.pois if body.candidates is None else body.candidates
        )
        if body.freq and len(pois) * _n_steps(body) > schema.MAX_FOOTFALLS:
            problem = (
                f"The POIs times the steps must be at most {schema.MAX_FOOTFALLS:,}."
            )
            raise Refusal(f'{problem} Give "candidates", or longer steps.', "freq")
        counts = model.pipeline.predict_footfall(**_keywords(model, body))
        counts = counts if body.k is None else busiest(counts, body.k, body.freq)
        _check_size(len(counts))
        answer["results"] = records(counts)
    return answer


def _keywords(model: ServedModel, body: schema.Conditions) -> dict[str, Any]:
    """Return the keys that a body gives, as keywords of the library."""
    keywords = model.spelled(body.model_dump(exclude=_READ_HERE, exclude_none=True))
    if (body.lat is None) != (body.lon is None):
        raise Refusal("There is only one of lat and lon. Give both.", "lat")
    return keywords if body.lat is None else keywords | {"near": (body.lat, body.lon)}


def _plan(model: ServedModel, body: schema.PlanTrip) -> pd.DataFrame:
    keywords = _keywords(model, body)
    for key in {"start", "end"} & keywords.keys():
        if not isinstance(keywords[key], list):
            (keywords[key],) = model.poi_ids([keywords[key]])
    if body.user is not None or body.history or body.recent:
        user = only_user(model, body, "user") if body.user is None else body.user
        keywords["history"] = asked_histories(model, body, [user])
    return model.pipeline.plan_trip(**keywords)


def _one_or_several(body: BaseModel, key: str, rows_each: int) -> list[Any]:
    """Return the ids under a key, such as "user", or under its plural."""
    one, several = getattr(body, key), getattr(body, f"{key}s")
    if one is not None and several is not None:
        raise Refusal(f'Give "{key}" or "{key}s", and not both.', f"{key}s")
    _check_size(len(several or [one]) * rows_each)
    return several or ([] if one is None else [one])


def _pois(model: ServedModel, body: schema.AboutPOIs, rows_each: int) -> list[Any]:
    if not (pois := _one_or_several(body, "poi", rows_each)):
        raise Refusal('Give a "poi", or several "pois".', "poi")
    return model.poi_ids(pois)


def _users(model: ServedModel, body: schema.AboutUsers, rows_each: int) -> list[Any]:
    return _one_or_several(body, "user", rows_each) or [only_user(model, body, "user")]


def _whose(
    model: ServedModel, body: schema.Histories, users: list[Any]
) -> dict[str, Any]:
    """Return the keyword that says whose check-ins an answer rests on."""
    if body.history is None and not body.recent:
        return {"users": _as_text(model, users, "user")}
    return {"history": asked_histories(model, body, users)}


def _as_text(model: ServedModel, users: list[Any] | None, field: str) -> Any:
    """Return users' ids as text, which the model matches with its own of either kind."""
    if users is None:
        return None
    ids = pd.Index(map(str, users), dtype=object)
    try:
        model.sequencer.memory_.users.find_users(ids, field)
    except InputError:
        problem = "The ids are not all of the kind that the model was fitted on."
        raise Refusal(problem, field) from None
    return ids


def _as_spelled(rows: list[dict[str, Any]], users: list[Any]) -> list[dict[str, Any]]:
    """Return rows in which each user is a number or text, as the caller had it."""
    given = {str(user): user for user in users}
    return [row | {"user": given.get(str(row["user"]), row["user"])} for row in rows]


def _n_steps(body: schema.Window) -> int:
    return (
        1 if body.freq is None else len(read_windows(body.start, body.end, body.freq))
    )


def _check_size(n_rows: int) -> None:
    if n_rows > schema.MAX_ROWS:
        problem = (
            f'There would be over {schema.MAX_ROWS:,} results. Lower "k", or ask less.'
        )
        raise Refusal(problem, "k")
