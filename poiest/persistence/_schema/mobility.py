"""The mobility model, the crowd and the feature groups."""

from poiest import features, nn
from poiest._engine.crowd import Counts, Crowd, Profile
from poiest._engine.features import FeatureSet
from poiest.persistence._schema.area import Area, attributes
from poiest.persistence._values import Record
from poiest.recommenders import MobilityRecommender

_RENAMED = {n.replace("busy", "opening"): n for n in features.BusyHours.names}


def _rename_busy_hours(record: Record) -> None:
    """Format 2 called them opening hours, which a venue need not have."""
    record.fields["names"] = tuple(
        _RENAMED.get(name, name) for name in record.fields["names"]
    )


AREA = Area(
    estimators={
        MobilityRecommender: "n_pois_ net_ crowd_ features_ sequence_model_",
        features.POIColumn: "levels_",
        features.UserColumn: "levels_ visitors_ totals_",
        **dict.fromkeys((*features.MOBILITY_GROUPS, features.SequenceScore), ""),
    },
    modules=(nn.RankerModule,),
    codecs={
        "Counts": attributes(
            Counts, "returning transitions travellers hourly weekend daily"
        ),
        "Crowd": attributes(
            Crowd, "counts last_day hours weekends category_moves neighbours"
        ),
        "Profile": attributes(Profile, "overall by_category weight"),
        "FeatureSet": attributes(FeatureSet, "groups names context_names"),
    },
    from_format_2={"FeatureSet": _rename_busy_hours},
)
