"""One last step that answers every question."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from poiest import _inner as inner
from poiest._data.sequences import Change, Removal, Sequences
from poiest._engine.crowd import Crowd
from poiest._engine.estimator import CrowdEstimator, SequenceEstimator
from poiest._engine.snapshot import Snapshot
from poiest._primitives.step import leaves
from poiest._primitives.warn import warn
from poiest.exceptions import InputError, InputWarning, UnsuitableDataError
from poiest.forecasting import VisitForecaster
from poiest.recommenders import BaseRecommender
from poiest.trips import TripPlanner


class Part(NamedTuple):
    """What may fill a part of a bundle, and the preset that is such a model alone."""

    kind: type
    preset: str


PARTS = {
    "next_place": Part(BaseRecommender, "make_mobility"),
    "new_places": Part(BaseRecommender, "make_discovery"),
    "trips": Part(TripPlanner, "make_trip_planner"),
    "forecasts": Part(VisitForecaster, "make_forecaster"),
}


class ModelBundle(SequenceEstimator):
    """Four models in one last step, which read one memory and one set of counts.

    Each answers as it would alone, and one `Pipeline.partial_fit`, `Pipeline.forget` or
    `save` reaches them all. A part is an estimator, a whole pipeline such as
    ``make_sanst()``, or None. Of such a pipeline's own sequencer only ``max_len`` counts.
    A part that the data cannot train is left out, with a warning.

    Parameters
    ----------
    next_place : recommender, default=None
        Answers `predict_topk`.
    new_places : recommender, default=None
        Answers `predict_new_places`. A `DiscoveryRecommender` also answers
        `predict_similar` and `predict_audience`.
    trips : TripPlanner, default=None
        Answers `plan_trip`.
    forecasts : VisitForecaster, default=None
        Answers `predict_visits`, `predict_footfall` and `predict_whereabouts`.

    Attributes
    ----------
    next_place_, new_places_, trips_, forecasts_ : estimator, Pipeline or None
        Fitted copies of the parts.
    left_out_ : dict of str to str
        For each part that could not be trained, the reason and its cure.

    See Also
    --------
    make_bundle : Builds its pipeline, with all four parts.
    Pipeline.part : Gives one part as a pipeline of its own, to evaluate or to plot.

    Examples
    --------
    >>> from poiest import (CheckinSequencer, CountingRecommender, ModelBundle, Pipeline,
    ...                     TripPlanner, make_checkins)
    >>> bundle = ModelBundle(next_place=CountingRecommender(), trips=TripPlanner())
    >>> app = Pipeline([("sequence", CheckinSequencer()), ("model", bundle)])
    >>> app = app.fit(make_checkins(20, 50, 600))
    >>> len(app.predict_topk(users=[0], k=3)), len(app.plan_trip((48, 11), n_stops=1))
    (3, 2)
    """

    _fits_a_catalogue_alone = True
    left_out_: dict[str, str]

    def __init__(
        self,
        next_place: Any = None,
        new_places: Any = None,
        trips: Any = None,
        forecasts: Any = None,
    ) -> None:
        self.next_place = next_place
        self.new_places = new_places
        self.trips = trips
        self.forecasts = forecasts

    @property
    def parts_(self) -> dict[str, Any]:
        """The fitted parts by name, in order."""
        parts = {name: getattr(self, f"{name}_") for name in PARTS}
        return {name: part for name, part in parts.items() if part is not None}

    def unfitted_parts(self) -> dict[str, Any]:
        """Return checked copies of the parts that are given."""
        parts = {name: getattr(self, name) for name in PARTS}
        parts = {name: inner.unfitted(p) for name, p in parts.items() if p is not None}
        if not parts:
            cure = "Give it some, or use make_bundle()."
            raise InputError("The bundle has no parts.", cure, parameter="next_place")
        for name, part in parts.items():
            inner.check_inner(part, PARTS[name].kind, name, f"{PARTS[name].preset}()")
        return parts

    def _fit(self, X: Sequences) -> None:
        now = Snapshot.of(X)

        def fit(part: Any) -> None:
            model, encoded = leaves(part)[-1], inner.encoded(part, X, fit=True)
            if isinstance(model, CrowdEstimator):
                model._fit_snapshot(replace(now, X=encoded))
            else:
                model.fit(encoded)

        self._fit_parts(self.unfitted_parts(), fit)

    def _fit_parts(self, parts: dict[str, Any], fit: Callable[[Any], None]) -> None:
        """Fit each part by a function, and leave out those that the data does not suit."""
        errors = {}
        for name, part in parts.items():
            try:
                fit(part)
            except UnsuitableDataError as error:
                errors[name] = error
        if len(errors) == len(parts):
            raise next(iter(errors.values()))
        for name in PARTS:
            setattr(self, f"{name}_", None if name in errors else parts.get(name))
        # A cure may name a private place, and this text is saved and served.
        self.left_out_ = {name: error.problem for name, error in errors.items()}
        if errors:
            reasons = " ".join(f"{name}: {why}" for name, why in self.left_out_.items())
            problem = f"The bundle leaves out {' and '.join(errors)}. {reasons}"
            cure = "Fit again when the data allows, or set a part to None to do without it."
            warn(InputWarning(problem, cure, parameter=next(iter(errors))))

    def refresh(self, X: Sequences) -> None:
        """Count again, on all remembered check-ins; nothing is trained."""
        self._follow(Removal(X, np.arange(X.n_known), X.user_codes))

    def _follow(self, event: Change | Removal) -> None:
        """Bring each part in step. The first that reads the crowd counts for all."""
        shared: list[Crowd] = []
        for name, part in self.parts_.items():
            if isinstance(leaves(part)[-1], CrowdEstimator):
                part = inner.following(part, event, *shared)
                shared = [leaves(part)[-1].crowd_]
            else:
                part = inner.following(part, event)
            setattr(self, f"{name}_", part)
        if isinstance(event, Removal):  # the caller may have passed fitted parts
            for name in PARTS:
                setattr(self, name, inner.unfitted(getattr(self, name)))
        self.n_pois_, self._fingerprint = event.after.n_known, event.after.fingerprint

    def steps_of_part(self, name: str | None) -> list[Any]:
        """Return the steps of a part, by default the first, or say why there is none."""
        parts = self.parts_
        name = next(iter(parts)) if name is None else name
        if name in parts:
            return inner.steps_within(parts[name])
        if name in self.left_out_:
            problem = f"This bundle was fitted without its {name} part."
            raise InputError(problem, self.left_out_[name], parameter="model")
        problem = f"This bundle has no {name} part, only {' and '.join(parts)}."
        cure = f"Fit make_bundle() with it, or {PARTS[name].preset}()."
        raise InputError(problem, cure, parameter="model")

    def _first(self, X: Sequences) -> tuple[Any, Sequences]:
        """Return the first part's model, and some sequences as it reads them."""
        X, part = self._checked(X), next(iter(self.parts_.values()))
        return leaves(part)[-1], inner.encoded(part, X)

    def predict(self, X: Sequences) -> np.ndarray:
        """Return the first part's best POI for each row."""
        model, X = self._first(X)
        return model.predict(X)

    def score(self, X: Sequences, y: None = None, sample_weight: Any = None) -> float:
        """Return the first part's score."""
        model, X = self._first(X)
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return model.score(X, **weights)
