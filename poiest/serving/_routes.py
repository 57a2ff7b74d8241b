"""The questions that the server answers, and which models answer each."""

from collections.abc import Callable
from typing import Any, NamedTuple, get_type_hints

from pydantic import BaseModel

from poiest.forecasting import VisitForecaster
from poiest.recommenders import BaseRecommender, DiscoveryRecommender
from poiest.serving import _questions as questions
from poiest.serving import _schema as schema
from poiest.serving._problems import Refusal
from poiest.serving._recommend import recommend
from poiest.serving._served import ServedModel
from poiest.trips import TripPlanner


class Question(NamedTuple):
    """A route that takes and gives JSON. Its job's docstring describes it."""

    estimator: type
    job: Callable[[ServedModel, Any], dict[str, Any]]
    answer: type[BaseModel]

    @property
    def body(self) -> type[BaseModel]:
        """The schema of a request."""
        return get_type_hints(self.job)["body"]


QUESTIONS = {
    "/recommend": Question(BaseRecommender, recommend, schema.Recommendations),
    "/similar": Question(DiscoveryRecommender, questions.similar, schema.Similar),
    "/audience": Question(DiscoveryRecommender, questions.audience, schema.Audience),
    "/trip": Question(TripPlanner, questions.trip, schema.Trip),
    "/forecast/visits": Question(VisitForecaster, questions.visits, schema.Visits),
    "/forecast/footfall": Question(
        VisitForecaster, questions.footfall, schema.Footfall
    ),
    "/forecast/whereabouts": Question(
        VisitForecaster, questions.whereabouts, schema.Whereabouts
    ),
}


def routes_of(model: ServedModel) -> list[str]:
    """Return the paths of the questions that a model answers."""
    estimator = model.steps.model
    return [path for path, q in QUESTIONS.items() if isinstance(estimator, q.estimator)]


def require(model: ServedModel, path: str) -> ServedModel:
    """Return a model, unless a question is for another kind."""
    if not isinstance(model.steps.model, QUESTIONS[path].estimator):
        problem = f"This model answers at {', '.join(routes_of(model))}."
        raise Refusal(problem, status=404)
    return model
