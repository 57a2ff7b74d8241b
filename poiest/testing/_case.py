"""A recommender under test, and simulated check-ins to try it on."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import pandas as pd
from sklearn.base import clone

from poiest._primitives.step import leaves
from poiest.datasets import make_checkins
from poiest.model_selection import split_last
from poiest.pipeline import Pipeline
from poiest.preprocessing import CheckinSequencer
from poiest.recommenders import BaseRecommender


class Case:
    """What each of `CHECKS` takes. The model is fitted once, on first use.

    Parameters
    ----------
    recommender : BaseRecommender or Pipeline
        Not fitted, and small enough to fit in a moment. It is given the seed 0.
    trusted : list of classes, default=()
        Classes that `load` needs, beyond the recommender's, its features' and its
        network's.

    See Also
    --------
    check_recommender : Runs all checks.

    Examples
    --------
    With pytest, ``@pytest.mark.parametrize("check", CHECKS)`` makes each a test.

    >>> from poiest import CountingRecommender
    >>> from poiest.testing import CHECKS, Case
    >>> CHECKS[0](Case(CountingRecommender()))
    """

    def __init__(self, recommender: Any, trusted: Iterable[type] = ()) -> None:
        if isinstance(recommender, BaseRecommender):
            recommender = Pipeline(
                [("sequence", CheckinSequencer()), ("model", recommender)]
            )
        self._template, self._trusted = Pipeline(recommender.steps), list(trusted)
        self.train, self.test = split_last(make_checkins(40, 120, 1_400))

    def unfitted(self) -> Pipeline:
        """Return a new, seeded copy of the pipeline."""
        pipe = clone(self._template)
        if "random_state" in pipe[-1].get_params():
            pipe[-1].set_params(random_state=0)
        return pipe

    @cached_property
    def model(self) -> Pipeline:
        """The pipeline, fitted on ``train``. A check must not change it."""
        return self.unfitted().fit(self.train)

    @property
    def trusted(self) -> list[type]:
        """The classes to pass to `load`."""
        last = leaves(self.model)[-1]
        parts = [last, *(getattr(last, "features", None) or ())]
        network = getattr(getattr(last, "net_", None), "module_", None)
        classes = [type(part) for part in [*parts, network] if part is not None]
        return self._trusted + [
            c for c in classes if not c.__module__.startswith("poiest.")
        ]

    def history(self, user: int) -> pd.DataFrame:
        """Return a user's training rows."""
        return self.train[self.train["user"] == user]

    def future(self, user: int, n: int = 6) -> pd.DataFrame:
        """Return rows for a user that come after everything fitted."""
        rows = self.train.sample(n, random_state=0).assign(user=user)
        time = pd.date_range("2025-01-01", periods=n, freq="5h")
        return rows.assign(time=time).reset_index(drop=True)
