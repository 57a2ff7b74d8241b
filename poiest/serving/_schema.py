"""The bodies of requests and answers, made from the table of questions, and their limits."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    create_model,
)
from pydantic_core import PydanticCustomError

from poiest._api.conditions import OPERATORS
from poiest._data.requests import COLUMNS
from poiest._questions import OF_A_CHECKIN, OPTIONS, QUESTIONS, Option, Question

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


def _checked(allowed: Any, expected: str, is_right: Callable[[Any], bool]) -> Any:
    """Return a union of types that gives one error, where pydantic gives one for each."""

    def check(value: Any) -> Any:
        if not is_right(value):
            raise PydanticCustomError("type", f"Input should be {expected}")
        return value

    return Annotated[Any, PlainValidator(check, json_schema_input_type=allowed)]


def _one_or_list(is_right: Callable[[Any], bool]) -> Callable[[Any], bool]:
    def are_right(given: Any) -> bool:
        return all(map(is_right, given if isinstance(given, list) else [given]))

    return are_right


def _is_id(value: Any) -> bool:
    return _is_plain(value, int)


def _is_time(value: Any) -> bool:
    return _is_plain(value, int, float)


def _is_value(value: Any) -> bool:
    return value == "" or _is_plain(value, int, float, bool)


def _is_spot(spot: Any) -> bool:
    if isinstance(spot, list):
        return len(spot) == 2 and all(map(_is_number, spot))
    return _is_id(spot)


def _is_number(value: Any) -> bool:
    return not isinstance(value, str) and _is_plain(value, int, float)


def _is_condition(condition: Any, depth: int = 0) -> bool:
    """Check the shape of a column's entry in `where`; the library checks its meaning."""
    if not isinstance(condition, dict):
        return _one_or_list(_is_value)(condition)
    return depth < 2 and all(
        operator in OPERATORS and _is_condition(operand, depth + 1)
        for operator, operand in condition.items()
    )


def _with_few_keys(rows: list[BaseModel]) -> list[BaseModel]:
    if len(set().union(*(row.model_fields_set for row in rows))) > MAX_COLUMNS:
        raise PydanticCustomError("keys", f"The rows have more than {MAX_COLUMNS} keys")
    return rows


def _list_of(item: Any, most: int, least: int = 0) -> Any:
    bounds = Field(min_length=least, max_length=most, fail_fast=True)
    return Annotated[list[item], bounds]


def _by_column(value: Any) -> Any:
    return Annotated[dict[str, value], Field(max_length=MAX_COLUMNS)]


_TEXT = f"text of 1 to {MAX_TEXT:,} characters"
_VALUES = str | float | bool | list[str | float | bool]
_ID = _checked(str | int, f"a whole number or {_TEXT}", _is_id)
_VALUE = _checked(str | float | bool, f"a number, a flag or {_TEXT}", _is_value)
_CONDITION = _checked(
    _VALUES | dict[str, Any],
    f"a value, a list of values, or an object with some of {OPERATORS}",
    _is_condition,
)
_STRICT = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

# The type of each kind of option.
_TYPES: dict[str, Any] = {
    **dict.fromkeys(["km", "share", "speed", "degrees"], float),
    **dict.fromkeys(["user", "poi"], _ID),
    "words": Annotated[str, Field(max_length=MAX_TEXT)],
    **dict.fromkeys(["users", "pois"], _list_of(_ID, MAX_CANDIDATES)),
    "several": _list_of(_ID, MAX_REQUESTS, 1),
    "flag": bool,
    "count": int,
    "on_bad": Literal["error", "skip"],
    "text": Annotated[str, Field(min_length=1, max_length=MAX_TEXT)],
    "duration": _checked(str, _TEXT, _is_plain),
    "time": _checked(str | float, "ISO 8601 text or an epoch", _is_time),
    "times": _checked(
        str | float | list[str | float],
        "a time or a list of times",
        _one_or_list(_is_time),
    ),
    "spot": _checked(str | int | tuple[float, float], "an id or [lat, lon]", _is_spot),
    "columns": _checked(
        _VALUES, "a value or a list of values", _one_or_list(_is_value)
    ),
    "conditions": _by_column(_CONDITION),
    "caps": _by_column(Annotated[int, Field(ge=1, le=MAX_K)]),
}


def _field(option: Option) -> tuple[Any, Any]:
    """Return the type of an option's key, and its default, bounds and description."""
    bounds: dict[str, Any] = {"gt" if option.above_low else "ge": option.low}
    if option.high is not None:
        bounds["le"] = min(option.high, MAX_K)
    kind: Any = Annotated[_TYPES[option.kind], Field(**bounds)]
    description = option.help.replace("`near`", "`lat` and `lon`")
    if option.required or option.default:
        return kind, Field(option.default or ..., description=description)
    return kind | None, Field(None, description=description)


def _body(name: str, doc: str, options: dict[str, Option], **settings: Any) -> Any:
    fields: dict[str, Any] = {key: _field(option) for key, option in options.items()}
    settings = settings or {"__config__": _STRICT}
    return create_model(name, __doc__=doc, **settings, **fields)


def _keys_of(question: Question) -> dict[str, Option]:
    """Return a question's options as JSON has them: with one id, and check-ins to add."""
    keys = dict(question.options)
    keys.pop("text_model", None)  # which only whoever starts the server may name
    if near := keys.pop("near", None):
        for key in ("lat", "lon"):
            keys[key] = OPTIONS[key]._replace(help=f"{near.help} {OPTIONS[key].help}")
    if question.about is not None:
        keys = {question.about: OPTIONS[question.about]} | keys
        if (several := f"{question.about}s") in keys:
            keys[several] = keys[several]._replace(kind="several", required=False)
    if question.about == "user":
        keys["recent"] = OPTIONS["recent"]
    # A route has either whole requests, of which bad ones can be skipped, or just users.
    keys.pop("users" if "on_bad_requests" in keys else "requests", None)
    return keys


class _Row(BaseModel):
    model_config = _STRICT | ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, _VALUE | None]  # type: ignore[valid-type]


_CHECKIN = _body(
    "Checkin",
    "A visit. If the model finds visits itself, a row with no `poi` is a GPS fix.",
    OF_A_CHECKIN,
    __base__=_Row,
)
_OF_A_REQUEST = {name: OPTIONS[name] for name in COLUMNS}
REQUEST = _body("Request", "One question about a user's list.", _OF_A_REQUEST)
_TYPES["checkins"] = Annotated[
    _list_of(_CHECKIN, MAX_CHECKINS), AfterValidator(_with_few_keys)
]
_TYPES["requests"] = _list_of(REQUEST, MAX_REQUESTS)
MAP = _body(
    "Map",
    "Whose map to draw, as a query string.",
    {name: OPTIONS[name]._replace(kind="text") for name in ("user", "at")}
    | {name: OPTIONS[name] for name in ("k", "exclude_visited")},
    __config__=ConfigDict(extra="forbid"),
)


class Problem(BaseModel):
    """What is wrong, and where in the body, as in `requests[2].at`."""

    message: str
    field: str | None


class Error(BaseModel):
    """Why there is no answer."""

    error: Problem


class Model(BaseModel):
    """Which model it is. One that remembers no check-ins has no `last_checkin`."""

    version: str
    last_checkin: str | None = None


class Skipped(BaseModel):
    """A bad request, by its position."""

    request: int
    reason: str


class Health(BaseModel):
    """`stale` says that the file has changed, but the new one could not be used.

    A caller without the token is not told the time of the last check-in.
    """

    status: Literal["ok"]
    stale: bool
    model: Model


_OF_A_POI = "poi lat lon category? name?"
_RANKED = f"request? rank score {_OF_A_POI} reasons? because_of? because_of_name?"
# fmt: off
# For each question: the names of its body, its answer and a result, and the columns of
# that. One with a question mark may be absent.
_NAMES = {
    "predict_topk": ("Recommend", "Recommendations", "Recommendation", _RANKED),
    "predict_new_places": ("FindNewPlaces", "NewPlaces", "NewPlace", _RANKED),
    "predict_similar": ("FindSimilar", "Similar", "Alternative",
                        f"to rank score {_OF_A_POI} reasons?"),
    "predict_audience": ("FindAudience", "Audience", "Prospect", "poi rank user score reasons?"),
    "plan_trip": ("PlanTrip", "Trip", "Stop",
                  f"stop role arrive leave km stay_minutes {_OF_A_POI} wait_minutes? reasons?"),
    "predict_visits": ("ForecastVisits", "Visits", "Visit",
                       "user rank probability poi? lat? lon? category? name?"),
    "predict_footfall": ("ForecastFootfall", "Footfall", "Count", "poi? expected low high"),
    "predict_whereabouts": ("ForecastWhereabouts", "Whereabouts", "Location",
                            f"at user rank probability {_OF_A_POI}"),
}
# fmt: on
_COLUMN_TYPES: dict[str, Any] = {
    **dict.fromkeys(["request", "rank", "stop"], int),
    **dict.fromkeys(["score", "probability", "expected", "low", "high"], float),
    **dict.fromkeys(["km", "stay_minutes", "wait_minutes"], float),
    **dict.fromkeys(["lat", "lon"], float | None),
    **dict.fromkeys(["poi", "to", "user", "because_of"], str | int | None),
    "role": Literal["start", "stop", "end"],
}  # the others are text, or null


def _answer(question: Question) -> Any:
    _, name, row_name, columns = _NAMES[question.function]
    fields: dict[str, Any] = {
        key: (_COLUMN_TYPES.get(key, str | None), ... if key == column else None)
        for column in columns.split()
        for key in [column.removesuffix("?")]
    }
    row = create_model(row_name, __config__=ConfigDict(extra="allow"), **fields)
    fields = {"results": (list[row], ...), "warnings": (list[Problem], ...)}  # type: ignore[valid-type]
    fields["model"] = Model, ...
    if "on_bad_requests" in question.options:
        fields |= {"n_skipped": (int, 0), "skipped": (list[Skipped], [])}
    doc = f"The `results` are the rows that `{question.function}` gives in Python."
    return create_model(name, __doc__=doc, **fields)


BODIES = {f: _body(_NAMES[f][0], q.summary, _keys_of(q)) for f, q in QUESTIONS.items()}
ANSWERS = {function: _answer(question) for function, question in QUESTIONS.items()}
