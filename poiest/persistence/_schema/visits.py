"""The step that finds visits in GPS fixes."""

from poiest.persistence._schema.area import Area
from poiest.preprocessing import VisitFinder

AREA = Area(
    estimators={VisitFinder: "places_ visitors_ key_ one_person_ has_utc_offset_"}
)
