"""Ready-made pipelines."""

from typing import Any

from poiest.pipeline import Pipeline
from poiest.preprocessing import (
    CheckinSequencer,
    GeohashEncoder,
    IntervalMatrixBuilder,
    RegressionSpatialClipper,
)
from poiest.recommenders import SANSTRecommender, STUICSANRecommender

# Neither paper gives a number of epochs, so both stop early on validation.
_PAPER_TRAINING = {
    "n_blocks": 2,
    "loss": "bce",
    "train_on": "last",
    "averaging": 0.0,
    "max_epochs": 200,
    "patience": 20,
}
_STUIC_SAN_PAPER = _PAPER_TRAINING | {
    "dropout": 0.2,
    "learning_rate": 0.001,
    "l2": 0.00005,
    "batch_size": 200,
}
_SANST_PAPER = _PAPER_TRAINING | {
    "dropout": 0.3,
    "learning_rate": 0.005,
    "l2": 0.0005,  # the paper's 0.001 is TensorFlow's, which halves the squared norm
    "batch_size": 128,
}


def _recipe(preset: str | None, paper: dict[str, Any]) -> dict[str, Any]:
    if preset not in (None, "paper"):
        raise ValueError(f"preset must be None or 'paper', got {preset!r}.")
    return paper if preset else {}


def make_stuic_san(*, preset: str | None = None, **params: Any) -> Pipeline:
    """Return STUIC-SAN as the steps ``sequence``, ``intervals``, ``clip``, ``model``.

    Parameters
    ----------
    preset : {None, "paper"}, default=None
        "paper" is the paper's recipe; None is what validates best.
    **params
        Passed to `STUICSANRecommender`.

    Examples
    --------
    >>> from poiest import make_stuic_san
    >>> make_stuic_san(preset="paper")["model"].loss
    'bce'
    """
    model = STUICSANRecommender(**_recipe(preset, _STUIC_SAN_PAPER) | params)
    intervals = IntervalMatrixBuilder(**_recipe(preset, {"distance_unit": 1.0}))
    return Pipeline(
        [
            ("sequence", CheckinSequencer()),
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
        Passed to `SANSTRecommender`.

    Examples
    --------
    >>> from poiest import make_sanst
    >>> sans = make_sanst(time_window=0)
    >>> sant = make_sanst().set_params(geohash="passthrough")
    """
    model = SANSTRecommender(**_recipe(preset, _SANST_PAPER) | params)
    return Pipeline(
        [("sequence", CheckinSequencer()), ("geohash", GeohashEncoder()), ("model", model)]
    )
