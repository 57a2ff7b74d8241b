"""The trip planner."""

from poiest.persistence._schema.area import Area, attributes
from poiest.trips import Means, StopTraits, TripCounts, TripPlanner, TripWeights

AREA = Area(
    estimators={
        TripPlanner: "n_pois_ gap_ counts_ counts_are_exact_ crowd_ places_ weights_"
    },
    codecs={
        "TripCounts": attributes(
            TripCounts,
            "n_people moves together travelled stopped regular rode_on log_stay",
        ),
        "TripMeans": attributes(Means, "people total"),
        "TripPlaces": attributes(StopTraits, "stay routine kind"),
        "TripWeights": attributes(TripWeights, "between around move"),
    },
)
