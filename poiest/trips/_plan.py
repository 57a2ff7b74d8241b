"""A plan for a request, or the limit that stands in its way."""

from dataclasses import replace

import numpy as np

from poiest._primitives.time import spell_time
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning, Text
from poiest.trips._options import Chooser
from poiest.trips._request import Plan
from poiest.trips._search import best_route
from poiest.trips._trips import MAX_STOPS
from poiest.trips._walking import walk_minutes

_NO_STOPS = np.empty(0, dtype=np.int64)


def make_plan(chooser: Chooser) -> Plan:
    """Return the best plan, or raise an `InputError` that names what prevents one."""
    request, qualified = chooser.request, chooser.qualified()
    _check_the_direct_walk(chooser)
    _check_enough(chooser, len(qualified))
    if plan := _best_plan(chooser, qualified):
        return plan
    error = _obstacle(chooser, qualified)
    if request.n_stops or len(request.via) or request.end is None:
        raise error
    problem, cure = error.parts
    words: Text = [*problem, " The plan goes straight to the end."]
    warn(InputWarning(words, cure, parameter=error.parameter))
    return _direct(chooser)


def _best_plan(chooser: Chooser, poi: np.ndarray, hurry: bool = False) -> Plan | None:
    request = chooser.request
    if request.n_stops == 0:
        return _direct(chooser)
    poi, score = chooser.shortlist(poi)
    fewest = request.n_stops or 1
    if len(poi) < fewest:
        return None
    problem = chooser.problem(poi, score)
    searched = problem.hurried() if hurry else problem
    route = best_route(searched, fewest, request.n_stops or MAX_STOPS)
    if route is None:
        return None
    km = chooser.legs(poi[route])
    legs = km[np.arange(-1, len(route)), np.arange(len(route) + 1)]
    return Plan(poi[route], legs, *problem.times(route))


def _direct(chooser: Chooser) -> Plan:
    km = chooser.legs(_NO_STOPS)[0]
    arrive = walk_minutes(km, chooser.request.speed_kmh).astype(np.int64)
    return Plan(_NO_STOPS, km, arrive, np.zeros_like(arrive))


def _check_the_direct_walk(chooser: Chooser) -> None:
    direct = _direct(chooser)
    if direct.arrive[-1] > chooser.minutes:
        what = f"The walk of {direct.km[-1]:,.1f} km from the start to the end"
        raise _too_long(chooser, what, direct, "")


def _check_enough(chooser: Chooser, n_qualified: int) -> None:
    """Refuse ``via`` against ``max_per``, and conditions that leave too few POIs."""
    request = chooser.request
    members, most = chooser.groups(request.via)
    if (members.sum(axis=0) > most).any():
        raise InputError(
            [
                Argument("via"),
                " has more stops of a kind than ",
                Argument("max_per"),
                " allows.",
            ],
            "Drop some of them, or allow more.",
            parameter="max_per",
        )
    n, wanted = n_qualified + len(request.via), request.n_stops
    if n >= (1 if wanted is None else wanted):
        return
    asked: Text = [] if wanted is None else [", but ", Argument("n_stops", wanted)]
    problem = [f"{n} place(s) qualify as stops", *asked, "."]
    if request.conditions:
        named = [
            part for name in request.conditions for part in (" or ", Argument(name))
        ]
        cure: Text = ["Loosen ", *named[1:], "."]
    else:
        cure = [
            "A stop is public, not closed, and has coordinates. List more venues in a "
            "catalogue, as ",
            Argument("pois"),
            ", with private=False.",
        ]
    raise InputError(problem, cure, parameter=next(iter(request.conditions), "n_stops"))


def _obstacle(chooser: Chooser, qualified: np.ndarray) -> InputError:
    """Find the limit at fault by lifting the opening hours, and then the time too."""
    request = chooser.request
    n_stops = request.n_stops or max(len(request.via), 1)
    what = f"{n_stops} stop(s)" + (" that include via" if len(request.via) else "")
    always_open = replace(request, n_stops=n_stops, clock=None, minutes=chooser.minutes)
    if request.clock is not None and _best_plan(
        replace(chooser, request=always_open), qualified
    ):
        return InputError(
            [
                f"The opening hours leave no plan with {what} from ",
                Argument("at", spell_time(request.clock[0], is_instant=False)),
                ".",
            ],
            "Start at another time, or ask for other stops.",
            parameter="at",
        )
    endless = replace(chooser, request=replace(always_open, minutes=2**61))
    if quickest := _best_plan(endless, qualified, hurry=True):
        return _too_long(
            chooser, f"The quickest plan with {what}", quickest, "ask for fewer stops, "
        )
    return InputError(
        [Argument("max_per"), f" leaves no plan with {what}."],
        "Allow more of a kind, or ask for fewer stops.",
        parameter="max_per",
    )


def _too_long(chooser: Chooser, what: str, plan: Plan, other_cure: str) -> InputError:
    limit: Text = [Argument("duration"), f" allows {_spelled(chooser.minutes)}."]
    if chooser.request.minutes is None:
        limit = ["a trip with ", Argument("at"), " lasts a day at most."]
    return InputError(
        [f"{what} takes {_spelled(plan.arrive[-1])}, but ", *limit],
        [f"Allow more time, {other_cure}or raise ", Argument("speed_kmh"), "."],
        parameter="duration",
    )


def _spelled(minutes: int) -> str:
    return f"{minutes // 60:,} h {minutes % 60} min".removeprefix("0 h ")
