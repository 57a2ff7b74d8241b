"""Ready-made pipelines."""

from typing import Any

from poiest._primitives.parameters import check_parameter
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


_SEQUENCER_PARAMETERS = ("columns", "pois", "min_visitors", "max_len", "user_columns")


def _recipe(preset: str | None, paper: dict[str, Any]) -> dict[str, Any]:
    return paper if check_parameter("preset", preset, [{"paper"}, None]) else {}


def _sequencer(params: dict[str, Any]) -> CheckinSequencer:
    """Build the sequencer from its parameters, and take them out of ``params``."""
    given = {name: params.pop(name) for name in _SEQUENCER_PARAMETERS if name in params}
    features = params.get("features")
    if isinstance(features, list | tuple):
        about_users = [
            group.column for group in features if isinstance(group, UserColumn)
        ]
        given.setdefault("user_columns", about_users or None)
    return CheckinSequencer(**given)


def make_stuic_san(*, preset: str | None = None, **params: Any) -> Pipeline:
    """Return STUIC-SAN as the steps ``sequence``, ``intervals``, ``clip``, ``model``.

    Parameters
    ----------
    preset : {None, "paper"}, default=None
        "paper" is the paper's recipe; None is what validates best.
    **params
        ``pois``, ``columns``, ``min_visitors`` and ``max_len`` go to the
        `CheckinSequencer`, and all others to `STUICSANRecommender`.

    Examples
    --------
    >>> from poiest import make_stuic_san
    >>> make_stuic_san(preset="paper")["model"].loss
    'bce'
    """
    sequencer = _sequencer(params)
    model = STUICSANRecommender(**_recipe(preset, _STUIC_SAN_PAPER) | params)
    intervals = IntervalMatrixBuilder(**_recipe(preset, {"distance_unit": 1.0}))
    return Pipeline(
        [
            ("sequence", sequencer),
            ("intervals", intervals),
            ("clip", RegressionSpatialClipper()),
            ("model", model),
        ]
    )


def make_sanst(*, preset: str | None = None, **params: Any) -> Pipeline:
    """Return SANST as the steps ``sequence``, ``geohash``, ``model``.

    Parameters
    ----------
    preset : {None, "paper"}, default=None
        "paper" is the paper's recipe; None is what validates best.
    **params
        ``pois``, ``columns``, ``min_visitors`` and ``max_len`` go to the
        `CheckinSequencer`, and all others to `SANSTRecommender`.

    Examples
    --------
    >>> from poiest import make_sanst
    >>> sans = make_sanst(time_window=0)
    >>> sant = make_sanst().set_params(geohash="passthrough")
    """
    sequencer = _sequencer(params)
    model = SANSTRecommender(**_recipe(preset, _SANST_PAPER) | params)
    return Pipeline(
        [
            ("sequence", sequencer),
            ("geohash", GeohashEncoder()),
            ("model", model),
        ]
    )


def make_mobility(**params: Any) -> Pipeline:
    """Return the most accurate model, as the steps ``sequence`` and ``model``.

    Parameters
    ----------
    **params
        ``pois``, ``columns``, ``min_visitors`` and ``max_len`` go to the
        `CheckinSequencer`, and all others to `MobilityRecommender`.

    Examples
    --------
    >>> from poiest import make_mobility, make_sanst
    >>> pipe = make_mobility(sequence_model=make_sanst())
    >>> pipe = pipe.set_params(model__sequence_model__model__dim=32)
    """
    sequencer = _sequencer(params)
    model = MobilityRecommender(**params)
    return Pipeline([("sequence", sequencer), ("model", model)])


def make_forecaster(**params: Any) -> Pipeline:
    """Return a model of visits in a window of time, as the steps ``sequence``, ``model``.

    Parameters
    ----------
    **params
        ``pois``, ``columns`` and ``min_visitors`` go to the `CheckinSequencer`, and all
        others to `VisitForecaster`.

    See Also
    --------
    predict_visits, predict_footfall : What it answers.

    Examples
    --------
    >>> from poiest import make_forecaster
    >>> make_forecaster(horizon="14D")["model"].horizon
    '14D'
    """
    sequencer = _sequencer(params)
    return Pipeline([("sequence", sequencer), ("model", VisitForecaster(**params))])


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
        ``pois``, ``columns``, ``min_visitors`` and ``max_len`` go to the
        `CheckinSequencer`, and all others to the model. The neural ones take the
        parameters of `NeuralRecommender`.

    Examples
    --------
    >>> from poiest import make_baseline
    >>> make_baseline("fpmc_lr", region_km=5)["model"].region_km
    5
    """
    model, settings = BASELINES[check_parameter("name", name, [set(BASELINES)])]
    paper = {"tisasrec": _STUIC_SAN_PAPER}.get(name, _SANST_PAPER)
    if preset is not None and "sasrec" not in name:
        raise InputError(
            f"{name!r} has no preset.", "Leave it out.", parameter="preset"
        )
    sequencer = _sequencer(params)
    steps = [
        ("sequence", sequencer),
        ("model", model(**settings | _recipe(preset, paper) | params)),
    ]
    if name == "tisasrec":
        steps.insert(1, ("intervals", IntervalMatrixBuilder(max_distance=0)))
    return Pipeline(steps)
