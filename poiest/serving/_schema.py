"""The bodies of requests and responses, and the limits on their size."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainValidator
from pydantic_core import PydanticCustomError

MAX_BODY_BYTES = 2 * 2**20
MAX_REQUESTS = 1_000  # in a batch
MAX_CHECKINS = 10_000  # in history or recent
MAX_COLUMNS = 50  # of those check-ins, and of where
MAX_K = 1_000
MAX_ROWS = 50_000  # requests x k
MAX_CANDIDATES = 10_000
MAX_LISTED = 200_000  # POIs and values of where, over all requests
MAX_FOOTFALLS = 2_000_000  # POIs x steps of a window that has several
MAX_TEXT = 1_000  # characters of an id, a time or a value
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def _is_plain(value: Any, *kinds: type) -> bool:
    if type(value) is str:  # JSON can spell half a character, which UTF-8 cannot
        return 0 < len(value) <= MAX_TEXT and not _SURROGATE.search(value)
    return type(value) in kinds and abs(value) < 2**64


def _checked(allowed: Any, expected: str, is_right: Any) -> PlainValidator:
    """Check a union of types with one error, where pydantic gives one for each."""

    def check(value: Any) -> Any:
        if not is_right(value):
            raise PydanticCustomError("type", f"Input should be {expected}")
        return value

    return PlainValidator(check, json_schema_input_type=allowed)


def _is_value(value: Any) -> bool:
    return value == "" or _is_plain(value, int, float, bool)


def _as_list(values: Any) -> list[Any]:
    return values if isinstance(values, list) else [values]


def _are_values(values: Any) -> bool:
    return all(map(_is_value, _as_list(values)))


def _is_number(value: Any) -> bool:
    return not isinstance(value, str) and _is_plain(value, int, float)


def _is_spot(spot: Any) -> bool:
    if isinstance(spot, list):
        return len(spot) == 2 and all(_is_number(x) for x in spot)
    return _is_plain(spot, int)


def _is_condition(condition: Any, depth: int = 0) -> bool:
    """Check the shape of a column's entry in `where`; the library checks its meaning."""
    if not isinstance(condition, dict):
        return _are_values(condition)
    return depth < 2 and all(
        operator in _OPERATORS and _is_condition(operand, depth + 1)
        for operator, operand in condition.items()
    )


_OPERATORS = ["not", "contains", "min", "max"]
_TEXT = f"text of 1 to {MAX_TEXT:,} characters"
_Value = str | float | bool
Id = Annotated[
    Any, _checked(str | int, f"a whole number or {_TEXT}", lambda v: _is_plain(v, int))
]
Time = Annotated[
    Any,
    _checked(
        str | float, "ISO 8601 text or an epoch", lambda v: _is_plain(v, int, float)
    ),
]
Value = Annotated[Any, _checked(_Value, f"a number, a flag or {_TEXT}", _is_value)]
Values = Annotated[
    Any,
    _checked(
        _Value | list[_Value],
        "a value or a list of values",
        _are_values,
    ),
]
Condition = Annotated[
    Any,
    _checked(
        _Value | list[_Value] | dict[str, Any],
        f"a value, a list of values, or an object with some of {_OPERATORS}",
        _is_condition,
    ),
]
Text = Annotated[Any, _checked(str, _TEXT, _is_plain)]
Times = Annotated[
    Any,
    _checked(
        str | float | list[str | float],
        "a time or a list of times",
        lambda v: all(_is_plain(t, int, float) for t in _as_list(v)),
    ),
]
Spot = Annotated[
    Any, _checked(str | int | tuple[float, float], "an id or [lat, lon]", _is_spot)
]
Latitude = Annotated[float, Field(ge=-90, le=90)]
Longitude = Annotated[float, Field(ge=-180, le=180)]
K = Annotated[int, Field(ge=1, le=MAX_K)]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Checkin(_Body):
    """A visit. If the model finds visits itself, a row with no `poi` is a GPS fix."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Value | None]

    user: Id | None = None
    poi: Id | None = None
    time: Time
    end: Time | None = None
    lat: Latitude | None = None
    lon: Longitude | None = None


Checkins = Annotated[list[Checkin], Field(max_length=MAX_CHECKINS, fail_fast=True)]
Ids = Annotated[list[Id], Field(max_length=MAX_CANDIDATES, fail_fast=True)]
Several = Annotated[
    list[Id], Field(min_length=1, max_length=MAX_REQUESTS, fail_fast=True)
]
Kilometres = Annotated[float, Field(ge=0)]
Spread = Annotated[float, Field(gt=0)]


class Conditions(_Body):
    """Which POIs qualify."""

    lat: Latitude | None = None
    lon: Longitude | None = None
    radius_km: Kilometres | None = None
    candidates: Ids | None = None
    where: Annotated[dict[str, Condition], Field(max_length=MAX_COLUMNS)] | None = None


class Limits(_Body):
    """What a list leaves out."""

    exclude: Ids | None = None
    max_per: Annotated[dict[str, K], Field(max_length=MAX_COLUMNS)] | None = None


class Shaping(Limits):
    """How a list is made of the POIs that qualify."""

    novelty: Annotated[float, Field(ge=0, le=1)] | None = None


class Request(Conditions, Shaping):
    """One question about the next visit."""

    user: Id | None = None
    at: Time | None = None
    spread_km: Spread | None = None
    exclude_visited: bool | None = None


class Histories(_Body):
    """Check-ins to use instead of the remembered ones, or after them."""

    history: Checkins | None = None
    recent: Checkins | None = None


class Recommend(Request, Histories):
    """One request, or several in `requests`, for whose missing keys the others stand."""

    k: K = 10
    explain: bool = False
    requests: (
        Annotated[list[Request], Field(max_length=MAX_REQUESTS, fail_fast=True)] | None
    ) = None
    on_bad_requests: Literal["error", "skip"] = "error"


class Window(Conditions):
    """A span of time, which includes its start and not its end."""

    start: Time
    end: Time
    freq: Text | None = None


class AboutUsers(Histories):
    """A question about one `user`, or several `users`."""

    user: Id | None = None
    users: Several | None = None


class ForecastVisits(Window, Limits, AboutUsers):
    """Whose visits to forecast, and to how many POIs."""

    k: K = 10
    exclude_visited: bool = False
    as_of: Time | None = None


class ForecastWhereabouts(AboutUsers):
    """Where some users are at a time, or at each of several. The default is now."""

    at: Times | None = None
    k: K = 1


class ForecastFootfall(Window):
    """A question about everyone. `k` keeps only the busiest POIs or groups."""

    by: Values | None = None
    coverage: float = 0.8
    k: K | None = None


class AboutPOIs(_Body):
    """A question about one public `poi`, or several `pois`."""

    poi: Id | None = None
    pois: Several | None = None
    at: Time | None = None


class FindSimilar(AboutPOIs, Conditions, Shaping):
    """Which alternatives to rank."""

    k: K = 10
    spread_km: Spread | None = None


class FindAudience(AboutPOIs):
    """Whom to choose among. Both `users` and `exclude` list users."""

    k: K = 50
    history: Checkins | None = None
    users: Ids | None = None
    exclude: Ids | None = None
    radius_km: Kilometres | None = None


class PlanTrip(Conditions, Shaping, Histories):
    """A walk. Without a `user` or check-ins, it is planned for anyone."""

    start: Spot
    end: Spot | None = None
    n_stops: int | None = None
    at: Time | None = None
    duration: Text | None = None
    user: Id | None = None
    via: Several | None = None
    speed_kmh: float | None = None
    exclude_visited: bool = False


class Map(BaseModel):
    """Whose map to draw, as a query string."""

    model_config = ConfigDict(extra="forbid")

    user: Annotated[str, Field(min_length=1, max_length=MAX_TEXT)] | None = None
    at: Annotated[str, Field(min_length=1, max_length=MAX_TEXT)] | None = None
    k: K = 10
    exclude_visited: bool = False


class Problem(BaseModel):
    """What is wrong, and where in the body, as in `requests[2].at`."""

    message: str
    field: str | None


class Error(BaseModel):
    """Why there is no answer."""

    error: Problem


class Place(BaseModel):
    """A POI."""

    model_config = ConfigDict(extra="allow")

    poi: str | int
    lat: float | None
    lon: float | None
    category: str | None = None
    name: str | None = None


class Recommendation(Place):
    """A ranked POI. In a batch, `request` is the position of its request."""

    request: int | None = None
    rank: int
    score: float
    reasons: str | None = None
    because_of: str | int | None = None
    because_of_name: str | None = None


class Model(BaseModel):
    """Which model it is. One that remembers no check-ins has no `last_checkin`."""

    version: str
    last_checkin: str | None = None


class Answer(BaseModel):
    """Any answer names its model, and may come with warnings."""

    warnings: list[Problem]
    model: Model


class Skipped(BaseModel):
    """A bad request, by its position."""

    request: int
    reason: str


class Recommendations(Answer):
    """Each request's POIs, best first. `skipped` lists at most 100 requests."""

    results: list[Recommendation]
    n_skipped: int = 0
    skipped: list[Skipped] = []


class Visit(Place):
    """The chance that a user visits a POI at least once."""

    user: str | int | None
    rank: int
    probability: float


class Visits(Answer):
    """Each user's POIs, the likeliest first."""

    results: list[Visit]


class Count(BaseModel):
    """The visits to a POI or, with `by`, to the POIs that share these values."""

    model_config = ConfigDict(extra="allow")

    poi: str | int | None = None
    expected: float
    low: float
    high: float


class Footfall(Answer):
    """The busiest first."""

    results: list[Count]


class Location(Visit):
    """The chance that a user is at a POI at a time."""

    at: str


class Whereabouts(Answer):
    """What a user's probabilities at a time leave of 1 is the chance of somewhere else."""

    results: list[Location]


class Alternative(Place):
    """A place that is like the POI `to`."""

    to: str | int
    rank: int
    score: float


class Similar(Answer):
    """Each POI's alternatives, best first."""

    results: list[Alternative]


class Prospect(BaseModel):
    """The chance that a user comes to a POI for the first time."""

    poi: str | int
    rank: int
    user: str | int
    score: float


class Audience(Answer):
    """Each POI's users, the likeliest first."""

    results: list[Prospect]


class Stop(Place):
    """A place on a trip. A point has no `poi`, and a trip without `at` no times."""

    poi: str | int | None  # type: ignore[assignment]
    stop: int
    role: Literal["start", "stop", "end"]
    arrive: str | None
    leave: str | None
    km: float
    stay_minutes: float


class Trip(Answer):
    """The start, the stops and the end, in order."""

    results: list[Stop]


class Health(BaseModel):
    """`stale` says that the file has changed, but the new one could not be used.

    A caller without the token is not told the time of the last check-in.
    """

    status: Literal["ok"]
    stale: bool
    model: Model
