"""Will they come at all? Visit probabilities for a window of time, and footfall."""

from poiest.forecasting._forecaster import VisitForecaster

__all__ = ["VisitForecaster"]
