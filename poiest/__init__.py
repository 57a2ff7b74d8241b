"""Predict which place a person visits next."""

import lazy_loader

__version__ = "0.4.0"

# Every name of __init__.pyi can be imported from here, and is loaded on first use.
__getattr__, *_ = lazy_loader.attach_stub(__name__, __file__)

# What most users call, and all that a notebook suggests after "poiest.".
__all__ = [
    "InputError",
    "InputWarning",
    "ModelBundle",
    "Pipeline",
    "VisitFinder",
    "compare",
    "describe_checkins",
    "evaluate",
    "evaluate_forecasts",
    "evaluate_trips",
    "load",
    "make_baseline",
    "make_bundle",
    "make_checkins",
    "make_discovery",
    "make_forecaster",
    "make_mobility",
    "make_sanst",
    "make_stuic_san",
    "make_trip_planner",
    "plan_trip",
    "plot_map",
    "predict_audience",
    "predict_footfall",
    "predict_new_places",
    "predict_similar",
    "predict_topk",
    "predict_visits",
    "predict_whereabouts",
    "read_checkins",
    "read_pois",
    "read_positions",
    "save",
    "split_by_time",
    "split_last",
]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
