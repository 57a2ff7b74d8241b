"""Finding stays in GPS fixes, and places among the stays."""

from poiest.preprocessing._visits._finder import VisitFinder, group_stops
from poiest.preprocessing._visits._log import Log
from poiest.preprocessing._visits._rows import Fixes, Spans, Stays
from poiest.preprocessing._visits._traces import Traces

__all__ = ["Fixes", "Log", "Spans", "Stays", "Traces", "VisitFinder", "group_stops"]
