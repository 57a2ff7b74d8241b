"""Predict which place a person visits next."""

from poiest._data.pois import POITable
from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._inference.candidates import Candidates
from poiest._presets import make_baseline, make_mobility, make_sanst, make_stuic_san
from poiest.datasets import (
    describe_checkins,
    fetch_brightkite,
    fetch_foursquare,
    fetch_gowalla,
    make_checkins,
)
from poiest.exceptions import InputError, InputWarning, LeakError
from poiest.features import CandidateBatch, FeatureGroup, POIColumn, UserColumn
from poiest.io import read_checkins, read_pois, read_positions
from poiest.metrics import evaluate, rank_targets, ranking_scorer
from poiest.model_selection import (
    LeaveLastOut,
    TemporalSplit,
    compare,
    compare_ranks,
    split_by_time,
    split_last,
)
from poiest.persistence import load, save
from poiest.pipeline import Pipeline, predict_topk
from poiest.plotting import (
    plot_attention,
    plot_comparison,
    plot_map,
    plot_regression,
    plot_search,
    plot_training,
)
from poiest.preprocessing import (
    CheckinSequencer,
    GeohashEncoder,
    IntervalMatrixBuilder,
    RegressionSpatialClipper,
    VisitFinder,
    filter_checkins,
    interval_matrices,
)
from poiest.recommenders import (
    BaseRecommender,
    CountingRecommender,
    MobilityRecommender,
    NeuralRecommender,
    SANSTRecommender,
    STUICSANRecommender,
)

__version__ = "0.2.0"

__all__ = [
    "BaseRecommender",
    "CandidateBatch",
    "Candidates",
    "CheckinSequencer",
    "CountingRecommender",
    "FeatureGroup",
    "GeohashEncoder",
    "InputError",
    "InputWarning",
    "IntervalMatrixBuilder",
    "LeakError",
    "LeaveLastOut",
    "MobilityRecommender",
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
    "UserColumn",
    "VisitFinder",
    "compare",
    "compare_ranks",
    "describe_checkins",
    "evaluate",
    "fetch_brightkite",
    "fetch_foursquare",
    "fetch_gowalla",
    "filter_checkins",
    "interval_matrices",
    "load",
    "make_baseline",
    "make_checkins",
    "make_mobility",
    "make_sanst",
    "make_stuic_san",
    "plot_attention",
    "plot_comparison",
    "plot_map",
    "plot_regression",
    "plot_search",
    "plot_training",
    "predict_topk",
    "rank_targets",
    "ranking_scorer",
    "read_checkins",
    "read_pois",
    "read_positions",
    "save",
    "split_by_time",
    "split_last",
]
