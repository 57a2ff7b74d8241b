"""Pictures. They need the ``plot`` extra, which is imported on first use."""

from poiest.plotting._charts import (
    plot_attention,
    plot_comparison,
    plot_regression,
    plot_search,
    plot_training,
)
from poiest.plotting._forecasts import (
    plot_footfall_over_time,
    plot_reliability,
    plot_whereabouts,
)
from poiest.plotting._maps import plot_footfall, plot_map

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
