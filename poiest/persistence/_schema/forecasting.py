"""The forecaster."""

from poiest import nn
from poiest.features._pace import CrowdPace, Pace
from poiest.features._pulse import Pulse
from poiest.forecasting import VisitForecaster
from poiest.persistence._schema.area import Area, attributes

AREA = Area(
    estimators={
        VisitForecaster: "n_pois_ net_ discovery_net_ arrival_net_ crowd_ pulse_ "
        "features_ horizon_ dispersion_ newcomer_rate_",
        Pace: "",
        CrowdPace: "",
    },
    modules=(nn.RateModule,),
    layouts={"Pulse": attributes(Pulse, "people weekly first_day end utc_offset")},
)
