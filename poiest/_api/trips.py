"""The answer to "what should they see on the way?"."""

from dataclasses import astuple
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from poiest._api.answers import Answer, answer_table
from poiest._api.conditions import ask, read_point, warn_if_swapped
from poiest._api.people import one_person
from poiest._api.steps import Steps
from poiest._data.requests import Requests
from poiest._data.sequences import Queries, Sequences
from poiest._engine.subsets import Finder
from poiest._primitives.geo import unit_vectors
from poiest._primitives.ids import as_id_list
from poiest._primitives.limits import MAX_STOPS
from poiest._primitives.moments import Duration, read_duration, read_time
from poiest._primitives.text import as_text_column
from poiest._primitives.time import MINUTE, NO_TIME
from poiest._primitives.zones import Zones, zone_at
from poiest.exceptions import Argument, InputError, Text, mention
from poiest.trips import (
    MAX_MINUTES,
    Plan,
    Spot,
    TripRequest,
    check_the_ends,
    check_the_legs,
    make_plan,
)

_USUAL_STOPS = 3
_LIMITS = ("where", "query", "candidates", "exclude", "exclude_visited", "radius_km")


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
    max_leg_km: float | None = None,
    where: dict[str, Any] | None = None,
    query: str | None = None,
    text_model: Any = None,
    candidates: Any = None,
    exclude: Any = None,
    exclude_visited: bool = False,
    max_per: dict[str, int] | None = None,
    novelty: float = 0.0,
    near: tuple[float, float] | None = None,
    radius_km: float | None = None,
    explain: bool = False,
) -> pd.DataFrame:
    """Plan a walk from a start to an end, and choose its stops.

    No place comes twice. A private place can be an end or a stop only for someone whose
    history has it.

    Parameters
    ----------
    model : Pipeline or search
        A fitted `make_bundle` or `make_trip_planner`.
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
    max_leg_km : float, default=None
        The longest walk from one place to the next, unless the ends are further apart.
        By default it is half an hour's, which a plan exceeds, with a warning, if it must.
    where, query, text_model, candidates, exclude, exclude_visited, max_per, novelty
        Choose the stops, as they choose the POIs of `predict_topk`.
    near : (lat, lon), default=None
        The centre for ``radius_km``, by default the start.
    radius_km : float, default=None
        Stop only within this distance of the centre.
    explain : bool, default=False
        Add the ``reasons`` for each stop.

    Returns
    -------
    plan : DataFrame
        A row for the start, each stop and the end: ``stop`` (from 0), ``role`` ("start",
        "stop" or "end"), ``poi`` (missing for a point), ``arrive`` and ``leave``
        (missing without ``at``), ``km`` (the walk there), ``stay_minutes``, ``lat`` and
        ``lon``, then ``category`` and ``name`` if the POIs have them. A plan that waits for
        a place to open ends with ``wait_minutes``, the time to spare before ``arrive``.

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
    return answer_table("plan_trip", trip, locals())


def trip(steps: Steps, requests: Requests) -> Answer:
    """Answer `plan_trip`."""
    n_stops, at, end = (requests[name] for name in ("n_stops", "at", "end"))
    minutes = None
    for name in ("user", "at"):
        if is_list_like(requests[name]):
            problem: Text = [Argument(name), " has several values."]
            cure = "A plan is for one person and one time."
            raise InputError(problem, cure, parameter=name)
    if (duration := requests["duration"]) is not None:
        minutes = read_duration(duration, "duration", "1min", "24h") // MINUTE
    X, traveller = one_person(steps, requests)
    first = _spot(X, traveller, requests["start"], "start")
    last = None if end is None else _spot(X, traveller, end, "end")
    requests.options["at"] = None  # each stop has a time of its own
    if requests["radius_km"] is not None and requests["near"] is None:
        requests.options["near"] = first.lat, first.lon
    traveller = ask(X, traveller, requests, only_circles=True)
    via = _via(X, traveller, requests["via"], [first, last or first], n_stops)
    if n_stops is None and minutes is None:
        n_stops = max(_USUAL_STOPS, len(via))
    timeline = None if at is None else _Timeline(at, first)
    request = TripRequest(
        traveller,
        first,
        last,
        requests["speed_kmh"] or steps.model.speed_kmh,
        n_stops,
        minutes,
        timeline.clock(np.arange((minutes or MAX_MINUTES) + 1)) if timeline else None,
        via,
        tuple(n for n in _LIMITS if requests.gives(n) and requests[n] is not False),
        requests["max_leg_km"],
    )
    chooser = steps.model.chooser(X, request)
    check_the_ends(chooser)
    check_the_legs(request, plan := make_plan(chooser))
    columns = _stops(X, request, plan, timeline, requests.names_purpose)
    if requests["explain"]:
        reasons = np.array([None, *chooser.reasons(plan).text, None], dtype=object)
        columns["reasons"] = as_text_column(reasons[: len(columns["stop"])])
    return Answer(np.zeros_like(columns["stop"]), columns)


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
    if len(codes) and not np.isnan(X.pois.lat[codes[0]]):
        return int(codes[0])
    if len(codes):
        problem = f" names {poi!r}, which has no coordinates."
        cure = mention("Give them in the history, or in a catalogue, as {}.", pois=...)
    else:
        problem = f" names {poi!r}, which is no public POI of the model."
        or_a_point = "" if parameter == "via" else "give (lat, lon), "
        cure = mention("or, for someone's own place, pass {}.", user=...)
        cure.insert(0, f"Check the id, {or_a_point}")
    raise InputError([Argument(parameter), problem], cure, parameter=parameter)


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
        problem = mention(f" has {len(ids)} stop(s), but {{}}.", n_stops=n_stops)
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
        self.begin = given
        if not self.aware:
            self.begin = self.zones.to_instant(np.array([given]))[0]

    def clock(self, minutes: np.ndarray) -> np.ndarray:
        """Return the local clock, so many minutes into the trip."""
        return self.zones.to_clock(self.begin + MINUTE * minutes[None])[0]

    def column(self, minutes: np.ndarray) -> Any:
        """Return times for a table: with a zone, if the trip's own time had one."""
        if not self.aware:
            return self.clock(minutes).view("datetime64[us]")
        instants = (self.begin + MINUTE * minutes).view("datetime64[us]")
        return pd.DatetimeIndex(instants, tz="UTC").tz_convert(self.zone).array


def _stops(
    X: Sequences,
    request: TripRequest,
    plan: Plan,
    timeline: _Timeline | None,
    purpose: bool,
) -> dict[str, Any]:
    ends = [] if request.end is None else [request.end]
    spots = [request.start, *(Spot.of(X.pois, poi) for poi in plan.poi), *ends]
    lat, lon, poi = map(np.array, zip(*map(astuple, spots), strict=True))
    km, arrive, stay, wait = (np.append(0, values)[: len(spots)] for values in plan[1:])
    described = X.pois.describe(poi.clip(min=0), purpose)
    del described["lat"], described["lon"]
    if (is_point := poi < 0).any():  # it has no id and no labels
        if pd.api.types.is_numeric_dtype(described["poi"]):
            described["poi"] = np.array(described["poi"], dtype=object)
        for values in described.values():
            values[is_point] = None
    roles = ["start", *["stop"] * len(plan.poi), *["end"] * len(ends)]
    no_times = np.full(len(spots), NO_TIME).view("datetime64[us]")
    columns = {
        "stop": np.arange(len(spots)),
        "role": as_text_column(np.array(roles, dtype=object)),
        "poi": described.pop("poi"),
        "arrive": timeline.column(arrive) if timeline else no_times,
        "leave": timeline.column(arrive + stay) if timeline else no_times.copy(),
        "km": km,
        "stay_minutes": stay,
    }
    columns |= {"lat": lat, "lon": lon} | described
    return columns | ({"wait_minutes": wait} if wait.any() else {})
