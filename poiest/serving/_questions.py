"""The questions that one call of the library answers: all but "where next?"."""

from typing import Any

import pandas as pd
from pydantic import BaseModel

from poiest._api.records import records
from poiest.serving._people import asked_histories, only_user
from poiest.serving._problems import Refusal, answered
from poiest.serving._schema import (
    MAX_ROWS,
    AboutUsers,
    ForecastFootfall,
    ForecastVisits,
)
from poiest.serving._served import ServedModel

# The keys of a body that are not keywords of the library as they stand.
_READ_HERE = {"user", "users", "history", "recent", "lat", "lon", "k"}


def forecast_visits(model: ServedModel, body: ForecastVisits) -> dict[str, Any]:
    """Give the chance that a user visits each POI within a window of time."""
    with answered(model, body) as answer:
        users = _users(body, body.k)
        visits = model.pipeline.predict_visits(
            k=body.k, **_whose(model, body, users), **_keywords(model, body)
        )
        answer["results"] = _results(visits, users)
    return answer


def forecast_footfall(model: ServedModel, body: ForecastFootfall) -> dict[str, Any]:
    """Forecast the number of visits to each public POI within a window of time."""
    with answered(model, body) as answer:
        footfall = model.pipeline.predict_footfall(**_keywords(model, body))
        answer["results"] = _results(footfall.iloc[: body.k])
    return answer


def _keywords(model: ServedModel, body: BaseModel) -> dict[str, Any]:
    """Return the keys that a body gives, as keywords of the library."""
    keywords = body.model_dump(exclude=_READ_HERE, exclude_none=True)
    near = getattr(body, "lat", None), getattr(body, "lon", None)
    if near.count(None) == 1:
        raise Refusal("There is only one of lat and lon. Give both.", "lat")
    return model.spelled(keywords) | ({} if None in near else {"near": near})


def _users(body: AboutUsers, rows_each: int) -> list[Any]:
    if body.user is not None and body.users is not None:
        raise Refusal('Give "user" or "users", and not both.', "users")
    users = body.users or ([] if body.user is None else [body.user])
    if len(users) * rows_each > MAX_ROWS:
        raise Refusal(f"There would be over {MAX_ROWS:,} results.", "k")
    return users


def _whose(model: ServedModel, body: AboutUsers, users: list[Any]) -> dict[str, Any]:
    """Return the keyword that says whose check-ins an answer rests on."""
    users = users or [only_user(model, body, "user")]
    if body.history is None and not body.recent:
        return {"users": list(map(str, users))}
    return {"history": asked_histories(model, body, users)}


def _results(table: pd.DataFrame, users: Any = ()) -> list[dict[str, Any]]:
    """Return a table's rows, in which users are spelled as the caller spelled them."""
    if len(table) > MAX_ROWS:
        problem = f'There are over {MAX_ROWS:,} results. Give "k" or a condition.'
        raise Refusal(problem, "k")
    rows, given = records(table), {str(user): user for user in users}
    if given:
        for row in rows:
            row["user"] = given.get(str(row["user"]), row["user"])
    return rows
