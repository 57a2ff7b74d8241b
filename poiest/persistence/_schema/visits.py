"""The step that finds visits in GPS fixes."""

import numpy as np

from poiest._data.privacy import UNSTATED, is_home
from poiest.persistence._schema.area import Area, attributes
from poiest.persistence._values import Record
from poiest.preprocessing import Fixes, Log, Spans, Stays, Traces, VisitFinder


def _finder_from_format_2(record: Record) -> None:
    """Add what the privacy rule reads. The stays come later, from the sequencer."""
    if state := record.fields["state"]:
        places = state["places_"]
        marked = places["listed"] & places["private"]
        state["log_"] = Record("Log", {})
        state["places_"] = places.assign(
            found=~places["listed"],
            home=is_home(places["category"]) if "category" in places else False,
            stated=np.where(marked, 1, UNSTATED).astype(np.int8),
        )


AREA = Area(
    estimators={VisitFinder: "places_ visitors_ log_ key_ one_person_ has_utc_offset_"},
    codecs={
        "Log": attributes(Log, "aware users stays poi traces forgotten"),
        "Traces": attributes(Traces, "fixes seen open_since", Traces.of),
        "Fixes": attributes(Fixes, "user time lat lon accuracy device utc_offset"),
        "Stays": attributes(Stays, "user time end xyz n_fixes utc_offset"),
        "Spans": attributes(Spans, "user time end"),
    },
    from_format_2={"VisitFinder": _finder_from_format_2},
)
