"""How well plans match the trips that people really took."""

from typing import Any

import pandas as pd

from poiest._api.steps import steps_of
from poiest._engine.targets import refuse_leak
from poiest.exceptions import Argument, InputError
from poiest.trips import held_out_trips, judge, planned_stops, popular_stops

_PLANNERS = {"model": planned_stops, "popular, small detour": popular_stops}


def evaluate_trips(model: Any, test: Any) -> pd.DataFrame:
    """Plan each held-out trip from its start, end and length, and compare the stops.

    A trip counts if it has three or more places, and coordinates at its ends. The model
    also reads the traveller's earlier check-ins. Beside it stands a rule: take the
    places with the most visitors for each km of detour, in their order along the way.

    Parameters
    ----------
    model : Pipeline or search
        A fitted `make_trip_planner` or `make_bundle`.
    test : DataFrame
        Check-ins after their users' fitted ones, as `split_by_time` gives them, or
        those of other users.

    Returns
    -------
    figures : DataFrame
        The rows "model" and "popular, small detour". ``stops`` is the share of a trip's
        stops between the ends that the plan has; the ends are given, so they earn
        nothing. ``pairs_f1`` is the F1 of the ordered pairs of places, as papers report
        it, which does count the ends. Both are means over ``n_trips``.

    Raises
    ------
    LeakError
        If the model was fitted on these rows, or on later ones of their users.

    References
    ----------
    Chen, Ong and Xie (2016). Learning points and routes to recommend trajectories. CIKM.

    Examples
    --------
    >>> from poiest import evaluate_trips, make_checkins, make_trip_planner, split_by_time
    >>> train, test = split_by_time(make_checkins(20, 50, 2000), 0.1)
    >>> evaluate_trips(make_trip_planner(random_state=0).fit(train), test).columns.tolist()
    ['stops', 'pairs_f1', 'n_trips']
    """
    steps = steps_of(model, "plan_trip")
    X = steps.transform(test)
    refuse_leak(X, allow_fitted=False)
    trips = held_out_trips(X, X.queries, steps.model.gap_)
    if not len(trips):
        gap = Argument("gap")
        raise InputError(
            "The held-out rows have no trip of three or more places.",
            ["Hold out whole trips, as split_by_time does, or raise ", gap, "."],
            parameter="test",
        )
    figures = {
        name: judge(trips, plan(trips, steps.model.chooser))
        for name, plan in _PLANNERS.items()
    }
    return pd.DataFrame.from_dict(figures, orient="index").assign(n_trips=len(trips))
