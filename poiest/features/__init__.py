"""What a model reads about each candidate, in small groups.

``__all__`` lists what is public. The built-in groups are exported for poiest's own
estimators.
"""

from poiest._engine.features import FeatureGroup
from poiest._engine.histories import CandidateBatch
from poiest.features._columns import POIColumn, UserColumn
from poiest.features._distances import Density as Density
from poiest.features._distances import Distances as Distances
from poiest.features._first_visits import FirstVisits as FirstVisits
from poiest.features._others import BusyHours as BusyHours
from poiest.features._others import Category as Category
from poiest.features._others import OthersMoves as OthersMoves
from poiest.features._others import Popularity as Popularity
from poiest.features._others import SequenceScore as SequenceScore
from poiest.features._others import SimilarPlaces as SimilarPlaces
from poiest.features._others import Trending as Trending
from poiest.features._own_visits import Habits as Habits
from poiest.features._own_visits import Moment as Moment
from poiest.features._own_visits import OwnMoves as OwnMoves
from poiest.features._own_visits import Recency as Recency
from poiest.features._own_visits import Routine as Routine
from poiest.features._own_visits import VisitCounts as VisitCounts
from poiest.features._tastes import CategoryTaste as CategoryTaste
from poiest.features._tastes import Neighbourhood as Neighbourhood
from poiest.features._tastes import SharedTaste as SharedTaste
from poiest.features._tastes import Words as Words
from poiest.features._times import BusyAtTime as BusyAtTime
from poiest.features._times import Departure as Departure
from poiest.features._times import StayLengths as StayLengths
from poiest.features._times import TimeAsked as TimeAsked
from poiest.features._times import TimetableAfterLeaving as TimetableAfterLeaving
from poiest.features._times import TimetableAsked as TimetableAsked
from poiest.features._times import VisitsAtTime as VisitsAtTime

__all__ = ["CandidateBatch", "FeatureGroup", "POIColumn", "UserColumn"]

MOBILITY_GROUPS: tuple[type[FeatureGroup], ...] = (
    VisitCounts,
    OwnMoves,
    Routine,
    Recency,
    Habits,
    Moment,
    Popularity,
    Trending,
    OthersMoves,
    BusyHours,
    SimilarPlaces,
    Category,
    Distances,
    Density,
    StayLengths,
    Departure,
    TimetableAfterLeaving,
    VisitsAtTime,
    TimeAsked,
    BusyAtTime,
    TimetableAsked,
)

DISCOVERY_GROUPS: tuple[type[FeatureGroup], ...] = (
    FirstVisits,
    Neighbourhood,
    SimilarPlaces,
    SharedTaste,
    CategoryTaste,
    Words,
)
