"""The discovery model and its feature groups."""

from poiest import features
from poiest.persistence._schema.area import Area
from poiest.recommenders import DiscoveryRecommender

AREA = Area(
    estimators={
        DiscoveryRecommender: "n_pois_ net_ crowd_ features_ favour_ horizon_ "
        "newcomer_pace_",
        features.FirstVisits: "sums_ totals_ n_first_visits_ last_day_",
        features.Neighbourhood: "density_",
        features.SharedTaste: "vectors_",
        features.CategoryTaste: "vectors_",
        features.Words: "vocabulary_ share_ words_",
    }
)
