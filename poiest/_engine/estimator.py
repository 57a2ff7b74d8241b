"""The last step of a pipeline, and how it keeps in step with the sequencer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from poiest._data.sequences import Change, Removal, Sequences, check_sequences
from poiest._engine.crowd import Crowd
from poiest._engine.features import FeatureGroup, FeatureSet
from poiest._engine.snapshot import Snapshot
from poiest._primitives.parameters import (
    Allowed,
    check_parameter,
    check_parameters,
    learned,
)
from poiest._primitives.step import Step
from poiest._primitives.transactions import transaction
from poiest._primitives.warn import warn
from poiest.exceptions import InputError, InputWarning, cannot_hand_on

_WORTH_TRAINING = 2_000  # check-ins


class SequenceEstimator(Step):
    """It is fitted on `Sequences`, and has two hooks: `_update` and `_remove`."""

    _allowed: ClassVar[dict[str, Allowed]] = {}
    _fits_a_catalogue_alone = False  # with no check-ins yet

    def fit(self, X: Sequences, y: None = None) -> Self:
        """Learn from the sequences that a `CheckinSequencer` made."""
        with self._draft(check_sequences(X, self)) as draft:
            draft._fit(X)
        return self

    @contextmanager
    def _draft(self, X: Sequences) -> Iterator[Self]:
        """Yield a copy to fit on some sequences, and adopt it if that succeeds."""
        check_parameters(self)
        if not self._fits_a_catalogue_alone:
            X.require_checkins(self)
        with transaction(self) as draft:
            yield draft
            draft.n_pois_, draft._fingerprint = X.n_known, X.fingerprint

    def _fit(self, X: Sequences) -> None:
        """Set the learned attributes, by assignment rather than in place."""

    def refresh(self, X: Sequences) -> None:
        """Take in all remembered check-ins, after some were added or removed."""
        self.fit(X)

    def _follow(self, event: Change | Removal) -> None:
        """Keep in step with what happened to the sequencer's memory."""
        if isinstance(event, Change):
            self._update(event)
        else:
            self._remove(event)
        self._fingerprint = event.after.fingerprint

    def _update(self, change: Change) -> None:
        """Follow `Pipeline.partial_fit`."""
        self.refresh(change.everything())

    def _remove(self, removal: Removal) -> None:
        """Follow `Pipeline.forget`, or become a model to hand on."""
        if removal.min_people > 1 and set(learned(self)) - {"n_pois_"}:
            reason = "What it has learned may describe single people."
            raise cannot_hand_on(self, reason)
        self.fit(removal.after)

    def check_fitted(self) -> None:
        """Raise scikit-learn's ``NotFittedError``, unless the model is fitted."""
        if not hasattr(self, "n_pois_"):
            check_is_fitted(self)

    def check_fingerprint(self, fingerprint: int) -> None:
        """Raise unless the model was fitted or updated with the sequencer of this checksum."""
        if getattr(self, "_fingerprint", fingerprint) != fingerprint:
            raise InputError(
                f"The CheckinSequencer and the {type(self).__name__} were not fitted on "
                "the same check-ins, as happens when a fit fails midway.",
                "Fit the whole pipeline again. poiest's own Pipeline never gets into "
                "this state by itself.",
            )

    def _checked(self, X: Any) -> Sequences:
        self.check_fitted()
        self.check_fingerprint(check_sequences(X, self).fingerprint)
        return X


class CrowdEstimator(SequenceEstimator):
    """An estimator that learns from a `Snapshot`, and reads the crowd's counts.

    Updates and removals keep those exact, and leave trained weights as they are.
    """

    crowd_: Crowd

    def _fit(self, X: Sequences) -> None:
        self._fit_snapshot(Snapshot.of(X))

    def _fit_snapshot(self, now: Snapshot) -> None:
        """Learn from check-ins that are counted already, as by a bundle or on Dask."""
        with self._draft(now.X) as draft:
            draft.crowd_ = now.crowd
            draft._learn(now)

    def _learn(self, now: Snapshot) -> None:
        """Set the learned attributes other than ``crowd_``."""
        raise NotImplementedError

    def _past_moments(self, X: Sequences) -> list[int]:
        """Return the times that `_learn` will go back to, for a fit on Dask to count."""
        return []

    def refresh(self, X: Sequences) -> None:
        """Count again, on all remembered check-ins; nothing is trained."""
        self._follow(Removal(X, np.arange(X.n_known), X.user_codes))

    def _follow(self, event: Change | Removal, crowd: Crowd | None = None) -> None:
        """Follow an update or a removal. A bundle passes the ``crowd`` if it is counted already."""
        self.crowd_ = crowd or self.crowd_.following(event)
        self.n_pois_ = event.after.n_known
        super()._follow(event)


class FeatureEstimator(CrowdEstimator):
    """A `CrowdEstimator` whose networks read feature groups."""

    features: Sequence[FeatureGroup] | None
    features_: FeatureSet
    net_: Any
    _built_in_groups: ClassVar[Sequence[type[FeatureGroup]]]

    @property
    def feature_names_(self) -> list[str]:
        return list(self.features_.names)

    @property
    def context_names_(self) -> list[str]:
        return list(self.features_.context_names)

    def _feature_groups(self) -> list[FeatureGroup]:
        """Return the groups to fit: the built-in ones, and then those of ``features``."""
        own = list(self.features or ())
        for group in own:
            check_parameter("features", group, [FeatureGroup])
        return [*(kind() for kind in self._built_in_groups), *own]

    def _sizes(self, hidden: int) -> dict[str, int]:
        """Return the arguments of a module that reads the features."""
        n_features, n_context = len(self.feature_names_), len(self.context_names_)
        return {"n_features": n_features, "n_context": n_context, "hidden": int(hidden)}

    def snapshot(self, X: Sequences) -> Snapshot:
        """Return some histories, with what the model has counted and learned."""
        return Snapshot(X, self.crowd_, self.features_)

    def _update(self, change: Change) -> None:
        then, now = (X.pois.n_checkins for X in (change.before, change.after))
        old, new = ((n // _WORTH_TRAINING).bit_length() for n in (then, now))
        if new > old and not self.net_.history:  # the check-ins have doubled
            problem = f"The model now has {now:,} check-ins, but was fitted on too few to train."
            warn(InputWarning(problem, "It is time to fit again, on all of them."))
        self.features_ = self.features_.changed(lambda group: group._update(change))

    def _remove(self, removal: Removal) -> None:
        self.features_ = self.features_.changed(lambda group: group._remove(removal))
        # The caller may have passed groups that were fitted already.
        self.features = self.features and clone(self.features)
