"""The answer to "what should they see on the way?"."""

from dataclasses import astuple
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from poiest._api.requests import read_point, read_requests
from poiest._api.steps import Steps, steps_of
from poiest._api.topk import people_of
from poiest._data.requests import Keywords, RequestCells
from poiest._data.sequences import Queries, Sequences
from poiest._engine.requests import ask, warn_if_swapped
from poiest._engine.subsets import Finder
from poiest._primitives.geo import unit_vectors
from poiest._primitives.ids import as_id_list
from poiest._primitives.moments import Duration, read_duration, read_time
from poiest._primitives.parameters import Interval, check_parameter
from poiest._primitives.time import MINUTE, NO_TIME
from poiest._primitives.zones import Zones, zone_at
from poiest.exceptions import Argument, InputError, Text
from poiest.trips import (
    MAX_MINUTES,
    MAX_STOPS,
    SPEED_KMH,
    Plan,
    Spot,
    TripPlanner,
    TripRequest,
    check_the_ends,
    make_plan,
)

_USUAL_STOPS = 3


def plan_trip(
    model: Any,
    start: Any,
    end: Any = None,
    *,
    n_stops: int | None = None,
    at: Any = None,
    duration: Duration | None = None,
    user: Any = None,
    history: Any = None,
    via: Any = None,
    speed_kmh: float | None = None,
    where: dict[str, Any] | None = None,
    candidates: Any = None,
    exclude: Any = None,
    exclude_visited: bool = False,
    max_per: dict[str, int] | None = None,
    novelty: float = 0.0,
    near: tuple[float, float] | None = None,
    radius_km: float | None = None,
) -> pd.DataFrame:
    """Plan a walk from a start to an end, and choose its stops.

    No place comes twice. A private place can be an end or a stop only for someone whose
    history has it.

    Parameters
    ----------
    model : Pipeline or search
        A fitted `make_trip_planner`.
    start : id or (lat, lon)
    end : id or (lat, lon), default=None
        None ends the trip at its last stop. The start makes it a round trip.
    n_stops : int, default=None
        The stops between the ends, at most 20. By default as many as suit ``duration``
        or, without one, 3.
    at : time or "now", default=None
        When the trip begins, rounded up to a whole minute. A naive time is the local
        clock at the start. Stops suit their hour, and are open on arrival.
    duration : str or Timedelta, default=None
        The longest that the trip may take, such as "5h"; at most a day.
    user : id, default=None
        Plan for this remembered user.
    history : DataFrame, default=None
        Plan for the one person who made these check-ins.
    via : list of ids, default=None
        Stops that the plan must have, in any order. They count towards ``n_stops`` and
        ``max_per``, and need not meet the other conditions.
    speed_kmh : float, default=None
        The walking speed, by default the planner's. A walk is taken to be 1.3 times as
        long as the straight line.
    where, candidates, exclude, exclude_visited, max_per, novelty
        Choose the stops, as they choose the POIs of `predict_topk`.
    near : (lat, lon), default=None
        The centre for ``radius_km``, by default the start.
    radius_km : float, default=None
        Stop only within this distance of the centre.

    Returns
    -------
    plan : DataFrame
        A row for the start, each stop and the end: ``stop`` (from 0), ``role`` ("start",
        "stop" or "end"), ``poi`` (missing for a point), ``arrive`` and ``leave``
        (missing without ``at``), ``km`` (the walk there), ``stay_minutes``, ``lat`` and
        ``lon``, then ``category`` and ``name`` if the POIs have them.

    Raises
    ------
    InputError
        If no plan meets the request, or the start or the end is over a day's walk from
        every possible stop. Its ``parameter`` names the limit in the way.

    See Also
    --------
    evaluate_trips : Measures how well plans match real trips.
    plot_map : Draws a plan.

    Examples
    --------
    >>> from poiest import make_checkins, make_trip_planner, plan_trip
    >>> planner = make_trip_planner(random_state=0).fit(make_checkins(20, 50, 600))
    >>> plan = plan_trip(planner, (48, 11), (48, 11), n_stops=2, max_per={"category": 1})
    >>> plan.role.tolist(), plan.category.nunique()
    (['start', 'stop', 'stop', 'end'], 2)
    """
    check_parameter("n_stops", n_stops, [Interval(Integral, 0, MAX_STOPS), None])
    check_parameter("speed_kmh", speed_kmh, [SPEED_KMH, None])
    if near is not None and radius_km is None:
        problem: Text = [Argument("near"), " is only the centre of a circle in a trip."]
        raise InputError(
            problem, ["Give ", Argument("radius_km"), " too."], parameter="near"
        )
    for name, value in {"user": user, "at": at}.items():
        if is_list_like(value):
            cure = "A plan is for one person and one time."
            raise InputError(
                [Argument(name), " has several values."], cure, parameter=name
            )
    minutes = None
    if duration is not None:
        minutes = read_duration(duration, "duration", "1min", "24h") // MINUTE

    steps = steps_of(model, TripPlanner)
    X, traveller, users = _traveller(steps, user, history)
    first = _spot(X, traveller, start, "start")
    last = None if end is None else _spot(X, traveller, end, "end")
    if radius_km is not None and near is None:
        near = first.lat, first.lon
    keywords = Keywords(
        near=near,
        radius_km=radius_km,
        where=where,
        candidates=candidates,
        exclude_visited=exclude_visited,
        exclude=exclude,
        max_per=max_per,
        novelty=novelty,
    )
    cells = RequestCells(None, keywords)
    cells.users = users
    traveller = ask(X, traveller, read_requests(cells))
    required = _via(X, traveller, via, [first, last or first], n_stops)
    if n_stops is None and minutes is None:
        n_stops = max(_USUAL_STOPS, len(required))

    timeline = None if at is None else _Timeline(at, first)
    every_minute = np.arange((minutes or MAX_MINUTES) + 1)
    limits = ("where", "candidates", "exclude", "exclude_visited", "radius_km")
    request = TripRequest(
        traveller,
        first,
        last,
        speed_kmh or steps.model.speed_kmh,
        n_stops,
        minutes,
        timeline.clock(every_minute) if timeline else None,
        required,
        tuple(n for n in limits if getattr(keywords, n) is not getattr(Keywords, n)),
    )
    chooser = steps.model.chooser(X, request)
    check_the_ends(chooser)
    return _table(X, request, make_plan(chooser), timeline)


def _traveller(
    steps: Steps, user: Any, history: Any
) -> tuple[Sequences, Queries, pd.Index]:
    """Return the one history that a plan rests on, its query and its user."""
    if user is not None and history is not None:
        both = Argument("history"), " or ", Argument("user")
        raise InputError(["Pass only one of ", *both, "."], parameter="user")
    memory = steps.sequencer.fitted_memory()
    if user is None and history is None and len(memory.users) != 1:
        X = steps.finish(memory.histories(np.array([-1]), pd.Index([None])))
        return X, X.queries, X.users
    cells = RequestCells(None, Keywords())
    X, queries = people_of(steps, history, None if user is None else [user], cells)
    if len(queries) != 1:
        problem: Text = [
            Argument("history"),
            f" has the check-ins of {len(queries):,} users.",
        ]
        raise InputError(problem, "Give one person's.", parameter="history")
    return X, queries, cells.users


def _spot(X: Sequences, traveller: Queries, value: Any, parameter: str) -> Spot:
    if not (is_list_like(value) or isinstance(value, bool) or pd.isna(value)):
        return Spot.of(X.pois, _code(X, traveller, value, parameter))
    lat, lon = np.array(read_point(value, parameter))[:, None]
    warn_if_swapped(X.pois.known, unit_vectors(lat, lon), lat, lon, parameter)
    return Spot(lat[0], lon[0])


def _code(X: Sequences, traveller: Queries, poi: Any, parameter: str) -> int:
    """Return a POI's code. Someone else's private place is refused as if unknown."""
    codes = Finder(X, traveller).codes_of(as_id_list([poi], parameter), parameter)
    own = X.has_visited(traveller, np.zeros_like(codes), codes)
    codes = codes[own] if own.any() else codes[~X.pois.private[codes]]
    or_a_point = "" if parameter == "via" else "give (lat, lon), "
    if not len(codes):
        raise InputError(
            [
                Argument(parameter),
                f" names {poi!r}, which is no public POI of the model.",
            ],
            [
                f"Check the id, {or_a_point}or, for someone's own place, pass ",
                Argument("user"),
                ".",
            ],
            parameter=parameter,
        )
    if np.isnan(X.pois.lat[codes[0]]):
        raise InputError(
            [Argument(parameter), f" names {poi!r}, which has no coordinates."],
            ["Give them in the history, or in a catalogue, as ", Argument("pois"), "."],
            parameter=parameter,
        )
    return int(codes[0])


def _via(
    X: Sequences, traveller: Queries, via: Any, ends: list[Spot], n_stops: int | None
) -> np.ndarray:
    """Return the codes of the required stops, unless the request itself rules one out."""

    def refusal(problem: Text, cure: Text = "Leave it out.") -> InputError:
        return InputError([Argument("via"), *problem], cure, parameter="via")

    if is_list_like(via) and any(map(is_list_like, via := list(via))):
        raise refusal([" takes the ids of POIs, not points."], "Name a POI there.")
    ids = [] if via is None else as_id_list(via, "via").unique().tolist()
    if n_stops is not None and len(ids) > n_stops:
        problem: Text = [
            f" has {len(ids)} stop(s), but ",
            Argument("n_stops", n_stops),
            ".",
        ]
        raise refusal(problem, "Allow more stops.")
    if len(ids) > MAX_STOPS:
        raise refusal([f" has more than {MAX_STOPS} stops."], "Plan several trips.")
    named = {_code(X, traveller, poi, "via"): poi for poi in ids}
    excluded = None if traveller.shaping is None else traveller.shaping.excluded[0]
    for code, poi in named.items():
        if code in [spot.poi for spot in ends]:
            raise refusal([f" names {poi!r}, but the trip starts or ends there."])
        if X.pois.closed[code]:
            raise refusal([f" names {poi!r}, which has closed for good."])
        if excluded is not None and code in excluded:
            raise refusal([f" names {poi!r}, and so does ", Argument("exclude"), "."])
    return np.array(list(named), dtype=np.int64)


class _Timeline:
    """The minutes of a trip, by the clocks at its start."""

    def __init__(self, at: Any, start: Spot) -> None:
        given, self.aware = read_time(at, "at")
        given += -given % MINUTE  # opening hours, walks and stays are whole minutes
        self.zone = zone_at(start.lat, start.lon)
        self.zones = Zones.named(self.zone, 1)
        self.begin = (
            given if self.aware else self.zones.to_instant(np.array([given]))[0]
        )

    def clock(self, minutes: np.ndarray) -> np.ndarray:
        """Return the local clock, so many minutes into the trip."""
        return self.zones.to_clock(self.begin + MINUTE * minutes[None])[0]

    def column(self, minutes: np.ndarray) -> Any:
        """Return times for a table: with a zone, if the trip's own time had one."""
        if not self.aware:
            return self.clock(minutes).view("datetime64[us]")
        instants = (self.begin + MINUTE * minutes).view("datetime64[us]")
        return pd.DatetimeIndex(instants, tz="UTC").tz_convert(self.zone)


def _table(
    X: Sequences, request: TripRequest, plan: Plan, timeline: _Timeline | None
) -> pd.DataFrame:
    ends = [] if request.end is None else [request.end]
    spots = [request.start, *(Spot.of(X.pois, poi) for poi in plan.poi), *ends]
    lat, lon, poi = map(np.array, zip(*map(astuple, spots), strict=True))
    km, arrive, stay = (np.append(0, values)[: len(spots)] for values in plan[1:])
    described = X.pois.describe(poi.clip(min=0))
    del described["lat"], described["lon"]
    if (is_point := poi < 0).any():  # it has no id and no labels
        if pd.api.types.is_numeric_dtype(described["poi"]):
            described["poi"] = np.array(described["poi"], dtype=object)
        for values in described.values():
            values[is_point] = None
    no_times = np.full(len(spots), NO_TIME).view("datetime64[us]")
    columns = {
        "stop": np.arange(len(spots)),
        "role": ["start", *["stop"] * len(plan.poi), *["end"] * len(ends)],
        "poi": described.pop("poi"),
        "arrive": timeline.column(arrive) if timeline else no_times,
        "leave": timeline.column(arrive + stay) if timeline else no_times.copy(),
        "km": km,
        "stay_minutes": stay,
    }
    return pd.DataFrame(columns | {"lat": lat, "lon": lon} | described, copy=False)
