"""Answers to "will they come?" and "how many will come?"."""

from typing import Any

from poiest._api.records import records
from poiest.serving._problems import Refusal, answered
from poiest.serving._schema import MAX_ROWS, ForecastFootfall, ForecastVisits, Window
from poiest.serving._served import ServedModel


def forecast_visits(model: ServedModel, body: ForecastVisits) -> dict[str, Any]:
    """Give some users' chances of visiting their likeliest POIs."""
    model.require(recommender=False)
    if body.user is not None and body.users is not None:
        raise Refusal('Give "user" or "users", and not both.', "users")
    given = {str(user): user for user in body.users or [body.user] if user is not None}
    users = model.users_asked_about(list(given), body, "user")
    if len(users) * body.k > MAX_ROWS:
        raise Refusal(f"The users times k must be at most {MAX_ROWS:,}.", "k")
    with answered(model, body) as answer:
        history = model.history(body, users)
        if history is not None and "user" in history and users:
            if lacking := {*users} - {*history["user"].astype(str)}:
                problem = (
                    f"The user {min(lacking)!r} has no check-ins to forecast from."
                )
                raise Refusal(problem, "history" if body.history else "recent")
            history = history[history["user"].astype(str).isin(users)]
        visits = model.pipeline.predict_visits(
            history=history,
            users=users if history is None else None,
            k=body.k,
            exclude_visited=body.exclude_visited,
            **_keywords(body),
        )
        answer["results"] = [
            row | {"user": given.get(str(row["user"]), row["user"])}
            for row in records(visits)
        ]
    return answer


def forecast_footfall(model: ServedModel, body: ForecastFootfall) -> dict[str, Any]:
    """Give the expected visits to each public POI, or to each group of them."""
    model.require(recommender=False)
    with answered(model, body) as answer:
        footfall = model.pipeline.predict_footfall(
            by=body.by, coverage=body.coverage, **_keywords(body)
        ).iloc[: body.k]
        if len(footfall) > MAX_ROWS:
            problem = f'There are over {MAX_ROWS:,} results. Give "k" or a condition.'
            raise Refusal(problem, "k")
        answer["results"] = records(footfall)
    return answer


def _keywords(body: Window) -> dict[str, Any]:
    if (body.lat is None) != (body.lon is None):
        raise Refusal("There is only one of lat and lon. Give both.", "lat")
    return body.model_dump(include={"start", "end", "where", "radius_km"}) | {
        "near": None if body.lat is None else (body.lat, body.lon),
        "candidates": body.candidates and list(map(str, body.candidates)),
    }
