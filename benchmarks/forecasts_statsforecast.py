"""statsforecast's side of forecasts.py, which runs it in an environment of its own."""

import sys

import numpy as np
from statsforecast import models

MODELS = [
    models.AutoETS(season_length=7, model="ZNZ"),
    models.AutoTheta(season_length=7),
    models.SeasonalWindowAverage(season_length=7, window_size=4),
    models.SimpleExponentialSmoothingOptimized(),
    models.CrostonOptimized(),
    models.IMAPA(),
]

counts = np.load(sys.argv[1])
forecasts = {
    str(model): np.clip([model.forecast(days, h=7)["mean"] for days in counts], 0, None)
    for model in MODELS
}
np.savez(sys.argv[2], **forecasts)
