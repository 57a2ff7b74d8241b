"""Will they come, how many, and where will they be?

``__all__`` lists what is public. The rest is exported for poiest's own packages.
"""

from poiest.forecasting._backtest import Round as Round
from poiest.forecasting._backtest import UsualPlaces as UsualPlaces
from poiest.forecasting._backtest import log_losses as log_losses
from poiest.forecasting._backtest import smoothing as smoothing
from poiest.forecasting._backtest import yardsticks as yardsticks
from poiest.forecasting._footfall import Totals as Totals
from poiest.forecasting._footfall import shortest_intervals as shortest_intervals
from poiest.forecasting._forecaster import VisitForecaster
from poiest.forecasting._visit_rates import RecentCheckins as RecentCheckins
from poiest.forecasting._visit_rates import VisitRates as VisitRates
from poiest.forecasting._visits import with_origins as with_origins
from poiest.forecasting._window import Bound as Bound
from poiest.forecasting._window import Clocks as Clocks
from poiest.forecasting._window import TimeWindows as TimeWindows

__all__ = ["VisitForecaster"]
