"""What a model file stores of each kind of object, with a module for each area.

A change here is a change of format: raise `FORMAT_VERSION` and add a migration.
"""

from poiest.persistence._schema import (
    discovery,
    forecasting,
    memory,
    mobility,
    papers,
    trips,
    visits,
)

FORMAT_VERSION = 4

_AREAS = [
    memory.AREA,
    visits.AREA,
    papers.AREA,
    mobility.AREA,
    forecasting.AREA,
    trips.AREA,
    discovery.AREA,
]

ESTIMATORS = {cls: names.split() for a in _AREAS for cls, names in a.estimators.items()}
MODULES = [module for area in _AREAS for module in area.modules]
CODECS = {kind: codec for area in _AREAS for kind, codec in area.codecs.items()}
FROM_FORMAT_2 = {kind: step for a in _AREAS for kind, step in a.from_format_2.items()}
