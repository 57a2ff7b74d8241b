"""Changing a fitted pipeline, so that all of its steps stay in step."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
from sklearn.pipeline import Pipeline

from poiest._api.steps import Steps, own_steps
from poiest._data.catalogue import merged_catalogue
from poiest._data.sequences import Change, Removal
from poiest._data.table import EMPTY
from poiest._primitives.step import leaves
from poiest.exceptions import InputError
from poiest.preprocessing import CheckinSequencer, VisitFinder


def finder_of(model: Any) -> VisitFinder | None:
    """Return the step that turns GPS fixes into check-ins, if there is one."""
    return next((s for s in leaves(model) if isinstance(s, VisitFinder)), None)


def _catalogue_holders(pipeline: Any) -> list[Any]:
    """Return the steps that take a catalogue, the sequencer last."""
    holder = VisitFinder | CheckinSequencer
    return [step for step in leaves(pipeline) if isinstance(step, holder)]


def change_catalogue(pipeline: Any, changes: Any) -> None:
    """Write changes into the catalogue that a pipeline's next fit will read."""
    holders = _catalogue_holders(pipeline)
    if changes is not None:
        for step in [s for s in holders if s.pois is not None] or holders[-1:]:
            step.pois = merged_catalogue(step.pois, changes, holders[-1].columns)


@contextmanager
def one_catalogue(pipeline: Any) -> Iterator[None]:
    """Lend a catalogue that only the finder, or only the sequencer, has to the other."""
    holders = _catalogue_holders(pipeline)
    owners = [step for step in holders if step.pois is not None]
    lacking = [step for step in holders if step.pois is None]
    if len(holders) == 1 or not lacking:
        yield
        return
    finder, sequencer = holders[0], holders[-1]
    lent = owners[0].pois if owners else None
    for step in lacking:
        step.pois = lent
    yield
    # The finder's is the fuller one: it adds the coordinates of places that it found.
    kept = finder.pois
    finder.pois, sequencer.pois = (kept, None) if finder in owners else (None, kept)


def fit(pipeline: Any, X: Any, y: None, params: dict[str, Any]) -> None:
    """Fit every step, and leave it to a finder to say which of its places are private."""
    try:
        with one_catalogue(pipeline):
            Pipeline.fit(pipeline, X, y, **params)
    except InputError as error:
        finder = finder_of(pipeline)
        if error.problem != EMPTY or not hasattr(finder, "log_") or not len(X):
            raise
        problem = "The fixes hold no stay yet, so there is nothing to fit."
        cure = "Fit on a longer trace first; later batches may be of any length."
        raise InputError(problem, cure) from None
    finder, last = finder_of(pipeline), _catalogue_holders(pipeline)[-1:]
    if finder and last != [finder]:
        last[0]._defer_to(_withheld(finder))


def update(pipeline: Any, X: Any, pois: Any) -> None:
    """Take in new rows, and changes to the catalogue."""
    steps, found = own_steps(pipeline), {}
    pois = steps.sequencer._without_unlisted(pois)
    with one_catalogue(pipeline):
        for step in steps.before:
            if isinstance(step, VisitFinder):
                X, withdrawn = step._update(X, pois)
                X = X.drop(columns="private")
                found = {"withdrawn": withdrawn, "withheld": _withheld(step)}
            elif X is not None:
                X = step.transform(X)
        _follow(steps, steps.sequencer._update(X, pois, **found))


def forget(pipeline: Any, users: Any) -> None:
    """Remove people from every step. A place that was private because of them stays so."""
    steps, finder, theirs = own_steps(pipeline), finder_of(pipeline), None
    if len(ids := steps.sequencer._kept_private_by(users)):
        update(pipeline, None, pd.DataFrame({"poi": ids, "private": True}))
    known = finder and _withheld(finder).index
    with one_catalogue(pipeline):
        for step in steps.before:
            if hasattr(step, "forget"):
                step.forget(users)
        if finder is not None and known is not None:
            theirs = known.difference(_withheld(finder).index)
            steps.sequencer._update(None, None, withheld=_withheld(finder))
            # The centre of a shared place was partly theirs.
            steps.sequencer._move(finder.places_[finder.places_["found"]])
        if removal := steps.sequencer._forget(users, theirs):
            _follow(steps, removal)


def anonymize(pipeline: Any, min_people: int) -> None:
    """Make a pipeline fit to hand on: no user, and nothing that rests on too few."""
    steps = own_steps(pipeline)
    for step in steps.before:
        if hasattr(step, "anonymize"):
            step.anonymize(min_people)
    if removal := steps.sequencer._anonymize(min_people):
        _follow(steps, removal)
    if finder := finder_of(pipeline):
        finder._keep_only(steps.sequencer.memory_.pois.ids)


def _withheld(finder: VisitFinder) -> pd.Series:
    ids, private = finder._verdicts()
    return pd.Series(private, ids)


def _follow(steps: Steps, event: Change | Removal) -> None:
    steps.model._follow(event.through(steps.finish))
