"""Applying today's rules to a model that was built from an older file.

This is all that a migration cannot do to plain data: it takes today's reader of
catalogues, and today's rules for homes, for stray times and for dates alone.
"""

from typing import Any

import numpy as np
import pandas as pd

from poiest._api.steps import Steps, own_steps
from poiest._api.updates import change_catalogue, finder_of, update
from poiest._data.catalogue import apply_catalogue, catalogue_table
from poiest._data.pois import POITable
from poiest._data.privacy import UNSTATED
from poiest._data.sequences import Removal
from poiest._primitives.warn import collected_notices
from poiest.forecasting import VisitForecaster
from poiest.preprocessing import CheckinSequencer, with_strays_marked

_FROM_CHECKINS = ("poi", "lat", "lon", "category", "name")


def catch_up(pipeline: Any, version: int) -> None:
    """Finish the migration of a pipeline from some format."""
    steps, finder = own_steps(pipeline), finder_of(pipeline)
    with collected_notices():  # they were given when the model was fitted
        if version <= 2:
            change_catalogue(pipeline, _unrecorded_changes(steps.sequencer))
        if finder and (version <= 2 or finder.places_["listed"].any()):
            memory = steps.sequencer.memory_
            if len(memory.users):  # any update judges all venues again
                update(pipeline, None, pd.DataFrame({"poi": memory.pois.ids[:0]}))
            else:
                finder._keep_only(memory.pois.ids[~memory.pois.private])
        if len(steps.sequencer.memory_.users):
            _count_again(steps)


def _unrecorded_changes(sequencer: CheckinSequencer) -> pd.DataFrame | None:
    """Return the changes that updates made to the POIs, and not to the ``pois`` parameter."""
    pois = sequencer.memory_.pois
    listed = np.flatnonzero(pois.listed)
    stated = POITable.blank(pois.id_codes, pois.min_visitors)
    if sequencer.pois is not None:
        catalogue = catalogue_table(sequencer.pois, sequencer.columns)
        stated = apply_catalogue(stated, catalogue)
    now, then = (_as_catalogue(table, listed) for table in (pois, stated))
    then = then.reindex(columns=now.columns).astype(object)
    # A gap in the catalogue may have been filled by check-ins, and not by a change.
    filled = then.isna() & now.columns.isin(_FROM_CHECKINS)
    is_new = ~stated.listed[listed]
    differs = (now.notna() & (now != then) & ~filled).any(axis=1) | is_new
    return now[differs] if differs.any() else None


def _as_catalogue(pois: POITable, codes: np.ndarray) -> pd.DataFrame:
    expressions = np.array([*(item[0] for item in pois.schedules.items), None])
    private = pois.listed_private[codes]
    columns = pois.facts(codes) | {k: a[codes] for k, a in pois.attributes.items()}
    columns |= {
        "closed": pois.closed[codes],
        "private": np.where(private == UNSTATED, None, private > 0),
        "opening_hours": expressions[pois.hours[codes]],
    }
    return pd.DataFrame(columns).dropna(axis=1, how="all")


def _count_again(steps: Steps) -> None:
    """Count again for a forecaster, and where strays or dates alone now count otherwise."""
    memory = steps.sequencer.memory_
    X = with_strays_marked(memory.whole)
    is_forecaster = isinstance(steps.model, VisitForecaster)
    if X is not memory.whole or X.date_only.any() or is_forecaster:
        steps.sequencer.memory_ = memory = memory.holding(X)
        rest = steps.finish(memory.everything)
        steps.model._follow(Removal(rest, np.arange(len(X.pois)), X.user_codes))
