"""The last step of a pipeline, and how it keeps in step with the sequencer."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from poiest._data.sequences import Change, Removal, Sequences, check_sequences
from poiest._engine.crowd import Crowd
from poiest._engine.feature_group import FeatureGroup
from poiest._engine.feature_set import FeatureSet
from poiest._primitives.parameters import (
    Allowed,
    check_parameter,
    check_parameters,
    learned,
)
from poiest._primitives.snapshots import transaction
from poiest._primitives.step import Step
from poiest.exceptions import InputError, cannot_hand_on


class SequenceEstimator(Step):
    """It is fitted on `Sequences`, and has two hooks: `_update` and `_remove`."""

    _allowed: ClassVar[dict[str, Allowed]] = {}

    def fit(self, X: Sequences, y: None = None) -> Self:
        """Learn from the sequences that a `CheckinSequencer` made."""
        check_parameters(self)
        with transaction(self) as draft:
            draft._fit(check_sequences(X, self))
            draft.n_pois_, draft._fingerprint = X.n_known, X.fingerprint
        return self

    def _fit(self, X: Sequences) -> None:
        """Set the learned attributes, by assignment rather than in place."""

    def refresh(self, X: Sequences) -> None:
        """Take in all remembered check-ins, after some were added or removed."""
        self.fit(X)

    def _update(self, change: Change) -> None:
        """Follow `Pipeline.partial_fit`."""
        self.refresh(change.everything())

    def _remove(self, removal: Removal) -> None:
        """Follow `Pipeline.forget`, or become a model to hand on."""
        if removal.min_people > 1 and set(learned(self)) - {"n_pois_"}:
            reason = "What it has learned may describe single people."
            raise cannot_hand_on(self, reason)
        self.fit(removal.X)

    def _check_fitted(self) -> None:
        if not hasattr(self, "n_pois_"):
            check_is_fitted(self)

    def _check_fingerprint(self, fingerprint: int) -> None:
        if getattr(self, "_fingerprint", fingerprint) != fingerprint:
            raise InputError(
                f"The CheckinSequencer and the {type(self).__name__} were not fitted on "
                "the same check-ins, as happens when a fit fails midway.",
                "Fit the whole pipeline again. poiest's own Pipeline never gets into "
                "this state by itself.",
            )

    def _checked(self, X: Any) -> Sequences:
        self._check_fitted()
        self._check_fingerprint(check_sequences(X, self).fingerprint)
        return X


class CrowdEstimator(SequenceEstimator):
    """An estimator that reads the crowd's counts through feature groups.

    Updates and removals keep those exact, and leave trained weights as they are.
    """

    features: Sequence[FeatureGroup] | None
    crowd_: Crowd
    features_: FeatureSet

    def _own_groups(self) -> list[FeatureGroup]:
        """Return the checked groups of ``features``, which follow the built-in ones."""
        return [
            check_parameter("features", g, [FeatureGroup]) for g in self.features or ()
        ]

    def refresh(self, X: Sequences) -> None:
        """Count again, on all remembered check-ins; nothing is trained."""
        self._remove(Removal(X, np.arange(X.n_known), X.user_codes))

    def _update(self, change: Change) -> None:
        self.crowd_, self.n_pois_ = self.crowd_.updated(change), change.after.n_known
        self.features_ = self.features_.changed(lambda group: group._update(change))

    def _remove(self, removal: Removal) -> None:
        X = removal.X
        self.crowd_, self.n_pois_ = Crowd.of(X, removal.min_people), X.n_known
        self.features_ = self.features_.changed(lambda group: group._remove(removal))
        # The caller may have passed groups that were fitted already.
        self.features = self.features and clone(self.features)


def follow(model: SequenceEstimator, event: Change | Removal) -> None:
    """Bring a model in step with what happened to the sequencer's memory."""
    if isinstance(event, Change):
        model._update(event)
        model._fingerprint = event.after.fingerprint
    else:
        model._remove(event)
        model._fingerprint = event.X.fingerprint
