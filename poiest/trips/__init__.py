"""Planning a trip: several stops, chosen together."""

from poiest.trips._places import StopTraits as StopTraits
from poiest.trips._plan import check_the_ends as check_the_ends
from poiest.trips._plan import check_the_legs as check_the_legs
from poiest.trips._plan import make_plan as make_plan
from poiest.trips._planner import TripPlanner
from poiest.trips._planner import held_out_trips as held_out_trips
from poiest.trips._planner import judge as judge
from poiest.trips._planner import planned_stops as planned_stops
from poiest.trips._planner import popular_stops as popular_stops
from poiest.trips._request import MAX_MINUTES as MAX_MINUTES
from poiest.trips._request import Plan as Plan
from poiest.trips._request import Spot as Spot
from poiest.trips._request import TripRequest as TripRequest
from poiest.trips._training import TripWeights as TripWeights
from poiest.trips._trips import Means as Means
from poiest.trips._trips import TripCounts as TripCounts

__all__ = ["TripPlanner"]
