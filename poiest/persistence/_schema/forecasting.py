"""The forecaster."""

import numpy as np

from poiest import nn
from poiest._engine.activity import RECENT_DAYS, Activity, Collection, Summary
from poiest._engine.crowd import DAY_ZERO
from poiest._primitives.time import DAY, NO_TIME
from poiest.forecasting import RecentCheckins, VisitForecaster, VisitRates
from poiest.persistence._schema.area import Area, attributes
from poiest.persistence._values import Record


def _from_pulse(record: Record) -> None:
    record.kind, fields = "Activity", record.fields
    fields |= {"last_instant": NO_TIME, "summary": None}
    hour, people = (fields["people"].fields[name] for name in ("second", "values"))
    # One to hand on ends at a midnight, and has only the hours of five people or more.
    if fields["end"] % DAY == 0 and people.min(initial=5) >= 5:
        ago = fields["end"] // DAY + DAY_ZERO - hour // 24
        days, length = (
            np.array(RECENT_DAYS),
            (fields["end"] - fields["first_day"]) / DAY,
        )
        evenly = np.minimum(days / (length + 1), 1)
        counted = people @ (ago[:, None] < days)
        shares = (counted + 100 * evenly) / (people.sum() + 100)
        summary = {"collection": None, "recent_shares": shares, "first_visits": 0}
        fields["summary"] = Record("Summary", summary)


def _from_forecaster(record: Record) -> None:
    if not (state := record.fields["state"]):
        return
    state["activity_"], state["whereabouts_net_"] = state.pop("pulse_"), None
    state["has_ends_"] = False
    at_pois = state["crowd_"].fields["counts"].fields["daily"].fields
    days, day = np.unique(at_pois["second"], return_inverse=True)
    daily = {
        "first": 0 * days,
        "second": days,
        "values": np.bincount(day, at_pois["values"]),
    }
    state["activity_"].fields["daily"] = Record("Tally", daily)
    features = state["features_"].fields
    for kind in ("names", "context_names"):
        features[kind] = tuple(
            name.replace("your pace", "your rate", 1) if _is_ours(name) else name
            for name in features[kind]
        )


def _is_ours(name: str) -> bool:
    return name.startswith(("your pace/", "your pace here/"))


AREA = Area(
    estimators={
        VisitForecaster: "n_pois_ net_ discovery_net_ arrival_net_ whereabouts_net_ "
        "crowd_ activity_ features_ horizon_ dispersion_ newcomer_rate_ has_ends_",
        VisitRates: "",
        RecentCheckins: "",
    },
    modules=(nn.RateModule,),
    codecs={
        "Activity": attributes(
            Activity,
            "people daily weekly first_day end utc_offset last_instant summary",
        ),
        "Summary": attributes(Summary, "collection recent_shares first_visits"),
        "Collection": attributes(Collection, "outages steps levels"),
    },
    from_format_2={
        "Pulse": _from_pulse,
        "Pace": lambda record: record.fields.update(name="VisitRates"),
        "CrowdPace": lambda record: record.fields.update(name="RecentCheckins"),
        "VisitForecaster": _from_forecaster,
    },
)
