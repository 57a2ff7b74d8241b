"""The papers' transformers and models, and the baselines."""

from poiest import nn, preprocessing, recommenders
from poiest.nn import baselines
from poiest.persistence._schema.area import Area, attributes

_NETWORK = "n_pois_ net_ poi_ids_ user_ids_"

AREA = Area(
    estimators={
        preprocessing.GeohashEncoder: "precision_",
        preprocessing.IntervalMatrixBuilder: "intervals_",
        preprocessing.RegressionSpatialClipper: "threshold_ slopes_ intercepts_ "
        "longest_interval_",
        recommenders.CountingRecommender: "n_pois_ moves_",
        recommenders.UCFRecommender: "n_pois_ profiles_ visitors_",
        recommenders.ARNNRecommender: _NETWORK,
        recommenders.FPMCRecommender: _NETWORK,
        recommenders.LSTPMRecommender: _NETWORK,
        recommenders.POI2VecRecommender: _NETWORK,
        recommenders.PRMERecommender: _NETWORK,
        recommenders.SANSTRecommender: _NETWORK,
        recommenders.STRNNRecommender: _NETWORK,
        recommenders.STUICSANRecommender: _NETWORK,
        recommenders.WeightedSASRecRecommender: _NETWORK,
    },
    modules=(
        nn.SANSTModule,
        nn.STUICSANModule,
        baselines.ARNNModule,
        baselines.FPMCModule,
        baselines.LSTPMModule,
        baselines.POI2VecModule,
        baselines.PRMEModule,
        baselines.STRNNModule,
    ),
    codecs={
        "Intervals": attributes(
            nn.Intervals, "max_time_interval max_distance distance_unit distance_cap"
        ),
        "DistanceCap": attributes(
            nn.DistanceCap, "group_by threshold slopes intercepts longest_interval"
        ),
    },
)
