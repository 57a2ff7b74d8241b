from . import datasets as datasets
from . import exceptions as exceptions
from . import features as features
from . import forecasting as forecasting
from . import io as io
from . import metrics as metrics
from . import model_selection as model_selection
from . import nn as nn
from . import persistence as persistence
from . import pipeline as pipeline
from . import plotting as plotting
from . import preprocessing as preprocessing
from . import recommenders as recommenders
from . import testing as testing
from . import trips as trips
from ._bundle import ModelBundle
from ._data.pois import POITable
from ._data.sequences import Queries, Sequences
from ._engine.candidates import Candidates
from ._presets import (
    make_baseline,
    make_bundle,
    make_discovery,
    make_forecaster,
    make_mobility,
    make_sanst,
    make_stuic_san,
    make_trip_planner,
)
from .datasets import (
    describe_checkins,
    fetch_brightkite,
    fetch_foursquare,
    fetch_gowalla,
    make_checkins,
)
from .exceptions import InputError, InputWarning, LeakError
from .features import CandidateBatch, FeatureGroup, POIColumn, UserColumn
from .forecasting import VisitForecaster
from .io import read_checkins, read_pois, read_positions
from .metrics import (
    ForecastReport,
    evaluate,
    evaluate_forecasts,
    evaluate_trips,
    rank_targets,
    ranking_scorer,
)
from .model_selection import (
    EvaluationProtocol,
    LeaveLastOut,
    TemporalSplit,
    add_sessions,
    compare,
    compare_ranks,
    split_by_time,
    split_last,
)
from .persistence import load, save
from .pipeline import (
    Pipeline,
    plan_trip,
    predict_audience,
    predict_footfall,
    predict_new_places,
    predict_similar,
    predict_topk,
    predict_visits,
    predict_whereabouts,
)
from .plotting import (
    plot_attention,
    plot_comparison,
    plot_footfall,
    plot_footfall_over_time,
    plot_map,
    plot_regression,
    plot_reliability,
    plot_search,
    plot_training,
    plot_whereabouts,
)
from .preprocessing import (
    CheckinSequencer,
    GeohashEncoder,
    IntervalMatrixBuilder,
    RegressionSpatialClipper,
    VisitFinder,
    filter_checkins,
    interval_matrices,
)
from .recommenders import (
    BaseRecommender,
    CountingRecommender,
    DiscoveryRecommender,
    MobilityRecommender,
    NeuralRecommender,
    SANSTRecommender,
    STUICSANRecommender,
)
from .trips import TripPlanner

__version__: str

__all__ = [
    "BaseRecommender",
    "CandidateBatch",
    "Candidates",
    "CheckinSequencer",
    "CountingRecommender",
    "DiscoveryRecommender",
    "EvaluationProtocol",
    "FeatureGroup",
    "ForecastReport",
    "GeohashEncoder",
    "InputError",
    "InputWarning",
    "IntervalMatrixBuilder",
    "LeakError",
    "LeaveLastOut",
    "MobilityRecommender",
    "ModelBundle",
    "NeuralRecommender",
    "POIColumn",
    "POITable",
    "Pipeline",
    "Queries",
    "RegressionSpatialClipper",
    "SANSTRecommender",
    "STUICSANRecommender",
    "Sequences",
    "TemporalSplit",
    "TripPlanner",
    "UserColumn",
    "VisitFinder",
    "VisitForecaster",
    "add_sessions",
    "compare",
    "compare_ranks",
    "describe_checkins",
    "evaluate",
    "evaluate_forecasts",
    "evaluate_trips",
    "fetch_brightkite",
    "fetch_foursquare",
    "fetch_gowalla",
    "filter_checkins",
    "interval_matrices",
    "load",
    "make_baseline",
    "make_bundle",
    "make_checkins",
    "make_discovery",
    "make_forecaster",
    "make_mobility",
    "make_sanst",
    "make_stuic_san",
    "make_trip_planner",
    "plan_trip",
    "plot_attention",
    "plot_comparison",
    "plot_footfall",
    "plot_footfall_over_time",
    "plot_map",
    "plot_regression",
    "plot_reliability",
    "plot_search",
    "plot_training",
    "plot_whereabouts",
    "predict_audience",
    "predict_footfall",
    "predict_new_places",
    "predict_similar",
    "predict_topk",
    "predict_visits",
    "predict_whereabouts",
    "rank_targets",
    "ranking_scorer",
    "read_checkins",
    "read_pois",
    "read_positions",
    "save",
    "split_by_time",
    "split_last",
]
