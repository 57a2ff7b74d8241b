"""Pictures. They need the ``plot`` extra, which is imported on first use."""

from poiest.plotting._charts import plot_comparison, plot_search, plot_training
from poiest.plotting._footfall_map import plot_footfall
from poiest.plotting._forecasts import plot_reliability
from poiest.plotting._map import plot_map
from poiest.plotting._papers import plot_attention, plot_regression
from poiest.plotting._timelines import plot_footfall_over_time, plot_whereabouts

__all__ = [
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
]
