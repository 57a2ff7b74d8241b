"""Ready-made pipelines."""

from typing import Any

from poiest._bundle import PARTS, ModelBundle
from poiest._inner import unfitted
from poiest._primitives.parameters import check_parameter
from poiest._primitives.step import Step, leaves, unknown_parameter
from poiest.exceptions import InputError
from poiest.features import UserColumn
from poiest.forecasting import VisitForecaster
from poiest.pipeline import Pipeline
from poiest.preprocessing import (
    CheckinSequencer,
    GeohashEncoder,
    IntervalMatrixBuilder,
    RegressionSpatialClipper,
)
from poiest.recommenders import (
    STRATEGIES,
    ARNNRecommender,
    CountingRecommender,
    DiscoveryRecommender,
    FPMCRecommender,
    LSTPMRecommender,
    MobilityRecommender,
    POI2VecRecommender,
    PRMERecommender,
    SANSTRecommender,
    STRNNRecommender,
    STUICSANRecommender,
    UCFRecommender,
    WeightedSASRecRecommender,
)
from poiest.trips import TripPlanner

# Neither paper gives a number of epochs, so both stop early on validation. Their
# penalties stand beside a sum over a batch's targets, and our loss is a mean.
_PAPER_TRAINING = {
    "n_blocks": 2,
    "loss": "bce",
    "train_on": "last",
    "averaging": 0.0,
    "max_epochs": 200,
}
_STUIC_SAN_PAPER = _PAPER_TRAINING | {
    "dropout": 0.2,
    "learning_rate": 0.001,
    "l2": 0.00005 / (200 * 100),
    "patience": 40,  # at this learning rate, validation first dips for many epochs
    "batch_size": 200,
}
_SANST_PAPER = _PAPER_TRAINING | {
    "dropout": 0.3,
    "learning_rate": 0.005,
    "l2": 0.001 / (128 * 100),
    "patience": 15,
    "batch_size": 128,
}

# Each name's estimator, and its settings from examples/tune_baselines.py.
BASELINES: dict[str, tuple[type, dict[str, Any]]] = {
    **{name: (CountingRecommender, {"strategy": name}) for name in STRATEGIES},
    "sasrec": (SANSTRecommender, {"time_window": 0}),
    "tisasrec": (STUICSANRecommender, {}),
    "sasrec_wf": (WeightedSASRecRecommender, {"weight": "distance", "strength": 0.025}),
    "sasrec_kde": (WeightedSASRecRecommender, {"weight": "kde", "strength": 0.025}),
    "ucf": (UCFRecommender, {"n_neighbours": 2}),
    "fpmc": (FPMCRecommender, {"l2": 1e-5, "dropout": 0.5}),
    "fpmc_lr": (FPMCRecommender, {"region_km": 20.0, "l2": 1e-5, "dropout": 0.5}),
    "prme_g": (PRMERecommender, {"l2": 1e-6, "dropout": 0.5}),
    "poi2vec": (POI2VecRecommender, {"l2": 1e-5, "dropout": 0.5}),
    "strnn": (STRNNRecommender, {"l2": 1e-5, "dropout": 0.5}),
    "lstpm": (LSTPMRecommender, {"l2": 1e-5, "learning_rate": 0.003}),
    "arnn": (ARNNRecommender, {"l2": 1e-5, "dropout": 0.5}),
}


def _recipe(preset: str | None, paper: dict[str, Any]) -> dict[str, Any]:
    return paper if check_parameter("preset", preset, [{"paper"}, None]) else {}


def _pipeline(steps: dict[str, Step], params: dict[str, Any]) -> Pipeline:
    """Return a sequencer and then the steps, each with the parameters that it has."""
    steps = {"sequence": CheckinSequencer(), **steps}
    owners = {
        parameter: name
        for name, step in steps.items()
        for parameter in step.get_params(deep=False)
    }
    pipe = Pipeline(list(steps.items()))
    for parameter, value in params.items():
        head = parameter.partition("__")[0]
        if head in owners:
            steps[owners[head]].set_params(**{parameter: value})
        elif head in steps:
            pipe.set_params(**{parameter: value})
        else:
            raise unknown_parameter("This pipeline", parameter, owners)
    if columns := _user_columns(pipe):
        sequencer = steps["sequence"]
        sequencer.set_params(user_columns=sequencer.user_columns or columns)
    return pipe


def _user_columns(pipe: Pipeline) -> list[str]:
    """Return the columns that a pipeline's `UserColumn` features read."""
    lists = [v for name, v in pipe.get_params().items() if name.endswith("__features")]
    groups = [g for groups in lists if isinstance(groups, list | tuple) for g in groups]
    return list(dict.fromkeys(g.column for g in groups if isinstance(g, UserColumn)))


def make_bundle(**params: Any) -> Pipeline:
    """Return one model for every question, as the steps ``sequence`` and ``model``.

    Parameters
    ----------
    **params
        Any parameter of `CheckinSequencer` or `ModelBundle`. One part's parameter is
        given as ``new_places__horizon``. Without a part's name, as in ``random_state``,
        it goes to every part that has it.

    See Also
    --------
    predict_topk, predict_new_places, predict_similar, predict_audience, plan_trip
    predict_visits, predict_footfall, predict_whereabouts

    Examples
    --------
    >>> from poiest import make_bundle, make_sanst
    >>> app = make_bundle(next_place=make_sanst(), forecasts=None, random_state=0)
    >>> app = app.set_params(model__new_places__horizon="14D")
    """
    usual = MobilityRecommender, DiscoveryRecommender, TripPlanner, VisitForecaster
    parts = {}
    for name, kind in zip(PARTS, usual, strict=True):
        parts[name] = unfitted(params.pop(name, kind()))
    last_steps = [step for part in parts.values() for step in leaves(part)[-1:]]
    models = [step for step in last_steps if isinstance(step, Step)]
    for name in list(params):
        if owners := [m for m in models if name in m.get_params(deep=False)]:
            value = params.pop(name)
            for model in owners:
                model.set_params(**{name: value})
    return _pipeline({"model": ModelBundle(**parts)}, params)


def make_stuic_san(*, preset: str | None = None, **params: Any) -> Pipeline:
    """Return STUIC-SAN as the steps ``sequence``, ``intervals``, ``clip``, ``model``.

    Parameters
    ----------
    preset : {None, "paper"}, default=None
        "paper" is the paper's recipe for Foursquare; None is what validates best. For
        Gowalla the paper has ``max_time_interval=8192, max_distance=15_000``.
    **params
        Any parameter of `CheckinSequencer`, `IntervalMatrixBuilder`,
        `RegressionSpatialClipper` or `STUICSANRecommender`. A step's name replaces
        that step, as in ``clip="passthrough"``.

    Examples
    --------
    >>> from poiest import make_stuic_san
    >>> pipe = make_stuic_san(preset="paper", max_time_interval=512)
    >>> pipe["model"].loss, pipe["intervals"].max_time_interval
    ('bce', 512)
    """
    steps = {
        "intervals": IntervalMatrixBuilder(),
        "clip": RegressionSpatialClipper(),
        "model": STUICSANRecommender(),
    }
    recipe = _recipe(preset, _STUIC_SAN_PAPER | {"distance_unit": 1.0})
    return _pipeline(steps, recipe | params)


def make_sanst(*, preset: str | None = None, **params: Any) -> Pipeline:
    """Return SANST as the steps ``sequence``, ``geohash``, ``model``.

    Parameters
    ----------
    preset : {None, "paper"}, default=None
        "paper" is the paper's recipe; None is what validates best.
    **params
        Any parameter of `CheckinSequencer`, `GeohashEncoder` or `SANSTRecommender`. A
        step's name replaces that step.

    Examples
    --------
    >>> from poiest import make_sanst
    >>> sans, sant = make_sanst(time_window=0), make_sanst(geohash="passthrough")
    """
    steps = {"geohash": GeohashEncoder(), "model": SANSTRecommender()}
    return _pipeline(steps, _recipe(preset, _SANST_PAPER) | params)


def make_mobility(**params: Any) -> Pipeline:
    """Return the most accurate model, as the steps ``sequence`` and ``model``.

    Parameters
    ----------
    **params
        Any parameter of `CheckinSequencer` or `MobilityRecommender`.

    Examples
    --------
    >>> from poiest import make_mobility, make_sanst
    >>> pipe = make_mobility(sequence_model=make_sanst())
    >>> pipe = pipe.set_params(model__sequence_model__model__dim=32)
    """
    return _pipeline({"model": MobilityRecommender()}, params)


def make_discovery(**params: Any) -> Pipeline:
    """Return a model of the new places that people go to, as ``sequence``, ``model``.

    Parameters
    ----------
    **params
        Any parameter of `CheckinSequencer` or `DiscoveryRecommender`.

    See Also
    --------
    predict_topk, predict_similar, predict_audience : What it answers.

    Examples
    --------
    >>> from poiest import make_discovery
    >>> make_discovery(horizon="14D")["model"].horizon
    '14D'
    """
    return _pipeline({"model": DiscoveryRecommender()}, params)


def make_forecaster(**params: Any) -> Pipeline:
    """Return a model of visits in a window of time, as the steps ``sequence``, ``model``.

    Parameters
    ----------
    **params
        Any parameter of `CheckinSequencer` or `VisitForecaster`.

    See Also
    --------
    predict_visits, predict_footfall : What it answers.

    Examples
    --------
    >>> from poiest import make_forecaster
    >>> make_forecaster(horizon="14D")["model"].horizon
    '14D'
    """
    return _pipeline({"model": VisitForecaster()}, params)


def make_trip_planner(**params: Any) -> Pipeline:
    """Return a planner of walks with several stops, as the steps ``sequence``, ``model``.

    Parameters
    ----------
    **params
        Any parameter of `CheckinSequencer` or `TripPlanner`.

    See Also
    --------
    plan_trip : What it answers.

    Examples
    --------
    >>> from poiest import make_trip_planner
    >>> make_trip_planner(speed_kmh=3.5)["model"].speed_kmh
    3.5
    """
    return _pipeline({"model": TripPlanner()}, params)


def make_baseline(name: str, *, preset: str | None = None, **params: Any) -> Pipeline:
    """Return a counting baseline, or a system that the papers compare with.

    Parameters
    ----------
    name : str
        "popular", "frequency", "recency" or "markov" (see `CountingRecommender`);
        "sasrec", "tisasrec", "sasrec_wf", "sasrec_kde", "ucf", "fpmc", "fpmc_lr",
        "prme_g", "poi2vec", "strnn", "lstpm" or "arnn".
    preset : {None, "paper"}, default=None
        "paper" gives the SASRec family the SANST paper's recipe, and "tisasrec" the
        STUIC-SAN paper's.
    **params
        Any parameter of `CheckinSequencer` or of the model, which for the neural ones
        are those of `NeuralRecommender`. "tisasrec" also has an `IntervalMatrixBuilder`.

    Examples
    --------
    >>> from poiest import make_baseline
    >>> make_baseline("fpmc_lr", region_km=5)["model"].region_km
    5
    """
    model, settings = BASELINES[check_parameter("name", name, [set(BASELINES)])]
    paper = {"tisasrec": _STUIC_SAN_PAPER}.get(name, _SANST_PAPER)
    if preset is not None and "sasrec" not in name:
        problem = f"{name!r} has no preset."
        raise InputError(problem, "Leave it out.", parameter="preset")
    steps = {"model": model(**settings)}
    if name == "tisasrec":
        steps = {"intervals": IntervalMatrixBuilder(max_distance=0)} | steps
    return _pipeline(steps, _recipe(preset, paper) | params)
