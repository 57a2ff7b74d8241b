"""The new model that ``fit`` and ``evaluate`` describe."""

import warnings
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

import poiest
from poiest._api.steps import own_steps
from poiest._presets import BASELINES
from poiest.cli._options import DEFAULT_MODEL
from poiest.exceptions import InputWarning
from poiest.pipeline import Pipeline

MAKERS: dict[str, Callable[..., Pipeline]] = {
    "mobility": poiest.make_mobility,
    "sanst": poiest.make_sanst,
    "stuic-san": poiest.make_stuic_san,
    "discovery": poiest.make_discovery,
    "trip-planner": poiest.make_trip_planner,
    "forecaster": poiest.make_forecaster,
    **{name: partial(poiest.make_baseline, name) for name in BASELINES},
}


def new_model(args: Namespace, catalogue: pd.DataFrame | None) -> Pipeline:
    """Return the model that the options of training ask for."""
    privacy = {} if args.min_visitors is None else {"min_visitors": args.min_visitors}
    of_finder = {k: v for k, v in args.set if k.partition("__")[0] == "visits"}
    settings = {"pois": catalogue, "random_state": args.seed, **privacy}
    settings |= {"user_columns": args.keep or None}
    given = {name: value for name, value in args.set if name not in of_finder}
    model = MAKERS[args.model or DEFAULT_MODEL](**settings | given)
    unset = model[-1].get_params().keys() - {k.removeprefix("model__") for k in given}
    if "verbose" in unset:
        model[-1].set_params(verbose=not args.quiet)
    if args.keep and "features" in unset:
        model[-1].set_params(features=[poiest.UserColumn(name) for name in args.keep])
    if args.fixes:
        finder = poiest.VisitFinder(pois=catalogue, **privacy)
        model = Pipeline([("visits", finder), *model.steps])
    return model.set_params(**of_finder)


def warn_of_exposed_places(model: Any, catalogue: pd.DataFrame | None) -> None:
    """Say so if listing POIs, with no word on privacy, made rarely visited ones public."""
    if catalogue is None or "private" in catalogue:
        return
    pois = own_steps(model).sequencer.memory_.pois
    listed = pois.id_codes.find(pd.Index(catalogue["poi"]), "--pois")
    rare = pois.public & (pois.visitors > 0) & (pois.visitors < pois.min_visitors)
    if count := int(rare[listed[listed >= 0]].sum()):
        warning = InputWarning(
            f"Anyone may be shown the POIs of --pois, including {count:,} with fewer "
            f"than {pois.min_visitors} visitors.",
            "If some may be homes, give the table a column 'private'. If it is only "
            "there for its coordinates, pass it as --coordinates.",
        )
        warnings.warn(warning, stacklevel=1)
