"""The questions that a fitted pipeline answers, and their options.

Python's checks, the command line and the server are all made from these two tables. A
new option is a row here, a parameter of its function, and its logic in `poiest._api`.
This module imports nothing heavy, since ``poiest --help`` reads it.
"""

from typing import Any, NamedTuple

from poiest._primitives.limits import LEAST_SPEED_KMH, MAX_K, MAX_STOPS


class Option(NamedTuple):
    """An argument of a question.

    Each interface knows how to read a ``kind``. In ``help``, a name in backticks is
    another option's, which each interface spells in its own way.
    """

    kind: str
    help: str
    default: Any = None
    low: float | None = None
    high: float | None = None
    above_low: bool = False  # whether ``low`` itself is left out
    nullable: bool = True  # whether Python may pass None
    required: bool = False


# fmt: off
OPTIONS = {
    # Whom a question is about
    "users": Option("users", "Answer for these users."),
    "user": Option("user", "Answer for this user."),
    "pois": Option("pois", "The public POIs to ask about.", required=True),
    "history": Option("checkins", "Check-ins to use instead of the remembered ones."),
    "requests": Option("requests", "Many questions, for whose gaps the other options stand."),
    "on_bad_requests": Option(
        "on_bad", "Whether a bad one of the `requests` is an error, or is left out.",
        default="error", nullable=False),

    # Which POIs qualify
    "at": Option("time", "When the visit takes place. Venues that are shut then are left out."),
    "near": Option("point", "The visit is around this point."),
    "radius_km": Option(
        "km", "Only POIs within this distance of `near`, or else of the last check-in.", low=0),
    "spread_km": Option(
        "km", "The visit's standard deviation around `near`.", low=0, above_low=True),
    "where": Option("conditions", "Only POIs whose columns meet these conditions."),
    "query": Option("words", "Only POIs whose name, category or cuisine has some of these words."),
    "text_model": Option(
        "model", "A sentence-transformers name or folder, with which `query` matches by meaning."),
    "candidates": Option("pois", "Only these POIs."),
    "exclude_visited": Option("flag", "Leave out the POIs in the user's history.", False),

    # How a list is made of them
    "exclude": Option("pois", "Leave out these POIs."),
    "max_per": Option("caps", "The most POIs in a list that may share a value of a column."),
    "novelty": Option(
        "share", "From 0, the model's own order, to 1, in which popularity does not count.",
        default=0.0, low=0, high=1),
    "k": Option(
        "count", "The POIs in each list.", default=10, low=1, high=MAX_K, nullable=False),
    "explain": Option("flag", "Add facts about the user's visits, and reasons.", False),

    # Forecasts
    "start": Option("time", "When the window starts.", required=True),
    "end": Option("time", "When the window ends; it does not include this time.", required=True),
    "freq": Option("duration", "Cut the window into steps of this length, and answer for each."),
    "as_of": Option("time", "Up to when the check-ins are complete."),
    "by": Option("columns", "Sum by these columns of the catalogue, such as category."),
    "coverage": Option(
        "share", "The least chance that the visits are within their interval.",
        default=0.8, low=0, high=0.999, above_low=True, nullable=False),

    # Trips
    "n_stops": Option("count", "The number of stops between the ends.", low=0, high=MAX_STOPS),
    "duration": Option("duration", "The longest that the trip may take."),
    "via": Option("pois", "Stops that the plan must have, in any order."),
    "speed_kmh": Option("speed", "The walking speed in km/h.", low=LEAST_SPEED_KMH),
    "max_leg_km": Option(
        "km", "The longest walk between two stops, by default half an hour's.", low=0,
        above_low=True),

    # What only JSON has
    "poi": Option("poi", "The public POI to ask about, where there are not several `pois`."),
    "lat": Option("degrees", "The point's latitude.", low=-90, high=90),
    "lon": Option("degrees", "The point's longitude.", low=-180, high=180),
    "recent": Option("checkins", "Check-ins that follow the remembered ones, for this answer."),
}
OF_A_CHECKIN = {
    "user": Option("user", "Who it was. It is needed only if there are several users."),
    "poi": Option("poi", "Where it was."),
    "time": Option("time", "When the visit began.", required=True),
    "end": Option("time", "When it ended."),
    "lat": OPTIONS["lat"],
    "lon": OPTIONS["lon"],
}
# fmt: on

# The options that may differ between the requests of one call, as its table's columns.
CONDITIONS = "near radius_km where query candidates"
SHAPING = "exclude max_per novelty"
OF_A_REQUEST = f"at {CONDITIONS} spread_km exclude_visited {SHAPING}".split()
# Those whose cells are lists or dicts, which a file of text holds as JSON.
NESTED = [n for n in OF_A_REQUEST if OPTIONS[n].kind in ("pois", "conditions", "caps")]


class Question(NamedTuple):
    """What a public function answers, and what it is called in each interface."""

    function: str
    command: str
    route: str
    part: str  # of a bundle
    estimator: str  # the class of the last steps that answer it
    summary: str
    options: dict[str, Option]
    about: str | None = "user"  # or "poi": what a request names
    # Whether the requests of one call may differ in their conditions.
    has_own_conditions: bool = True
    # Whether a request's cost is by its own history, rather than by all users or POIs.
    is_light: bool = True

    @property
    def is_for_one(self) -> bool:
        """Whether a call is about one person at most."""
        return "user" in self.options


def _options(names: str, **own: dict[str, Any]) -> dict[str, Option]:
    """Return some rows of `OPTIONS`, with the fields in which a question has its own."""
    rows = {name: OPTIONS[name] for name in [*names.split(), *own]}
    rows |= {"text_model": OPTIONS["text_model"]} if "query" in rows else {}
    return {name: row._replace(**own.get(name, {})) for name, row in rows.items()}


_OF_A_LIST = _options(
    f"history users requests on_bad_requests k explain {' '.join(OF_A_REQUEST)}"
)
_CENTRE = {"help": "The centre for `radius_km`."}

# fmt: off
_QUESTIONS = [
    Question(
        "predict_topk", "recommend", "/recommend", "next_place", "BaseRecommender",
        "Rank the POIs that a user is most likely to visit next.",
        _OF_A_LIST),
    Question(
        "predict_new_places", "new-places", "/new-places", "new_places", "DiscoveryRecommender",
        "Rank the places that a user has not been to, by the chance of a first visit.",
        _OF_A_LIST),
    Question(
        "predict_similar", "similar", "/similar", "new_places", "DiscoveryRecommender",
        "Rank the places that a visitor of a POI would take as an alternative.",
        _options(
            f"pois k at {CONDITIONS} spread_km {SHAPING}",
            explain={"help": "Add each one's distance, and how it is alike."},
            radius_km={"help": "Only POIs within this distance of `near`, or else of the POI."}),
        about="poi", is_light=False),
    Question(
        "predict_audience", "audience", "/audience", "new_places", "DiscoveryRecommender",
        "Rank the users who are likeliest to come to a POI for the first time.",
        _options(
            "pois history",
            explain={"help": "Add why each user is named."},
            k={"help": "The users for each POI.", "default": 50},
            users={"help": "Choose among these users."},
            exclude={"help": "Leave out these users.", "kind": "users"},
            radius_km={"help": "Only users who have been to a public place this near."},
            at={"help": "Score a first visit at about this hour, on this kind of day."}),
        about="poi", has_own_conditions=False, is_light=False),
    Question(
        "plan_trip", "trip", "/trip", "trips", "TripPlanner",
        "Plan a walk from a start to an end, and choose its stops.",
        _options(
            f"start end at duration n_stops via speed_kmh max_leg_km {CONDITIONS} "
            f"exclude_visited {SHAPING} history",
            explain={"help": "Add why each stop was chosen."},
            start={"help": "Where the trip starts: a POI or a point.", "kind": "spot"},
            end={"help": "Where it ends, if not at its last stop.", "kind": "spot",
                 "required": False},
            at={"help": "When the trip begins. Stops suit their hour, and are open."},
            near=_CENTRE,
            radius_km={"help": "Only stops within this distance of `near`, or else the start."},
            user={"help": "Plan for this user, rather than for anyone."}),
        has_own_conditions=False, is_light=False),
    Question(
        "predict_visits", "forecast", "/forecast/visits", "forecasts", "VisitForecaster",
        "Give the chance that a user visits each POI within a window of time.",
        _options(
            f"start end freq history users as_of {CONDITIONS} exclude_visited exclude max_per",
            near=_CENTRE,
            by={"help": "Give the chance of a visit to any POI with a value of these columns."},
            k={"help": "The POIs or groups for each user.", "nullable": True})),
    Question(
        "predict_footfall", "forecast", "/forecast/footfall", "forecasts", "VisitForecaster",
        "Forecast the number of visits to each public POI within a window of time.",
        _options(
            f"start end freq by coverage {CONDITIONS}",
            near=_CENTRE,
            radius_km={"help": "Only POIs within this distance of `near`."},
            k={"help": "Keep only so many of the busiest.", "default": None, "nullable": True}),
        about=None, is_light=False),
    Question(
        "predict_whereabouts", "whereabouts", "/forecast/whereabouts", "forecasts",
        "VisitForecaster",
        "Say where a user is at a moment, whatever they do before it.",
        _options(
            "history users requests",
            at={"help": "The moments to ask about, by default now.", "kind": "times"},
            k={"help": "The places for each user and time.", "default": 1}),
        has_own_conditions=False),
]
# fmt: on
QUESTIONS = {question.function: question for question in _QUESTIONS}

# The ``--model`` that is each part of a bundle alone.
MODEL_OF_PART = {
    "next_place": "mobility",
    "new_places": "discovery",
    "trips": "trip-planner",
    "forecasts": "forecaster",
}
