"""Finding stays in GPS fixes, and places among the stays."""

from poiest.preprocessing._visits._finder import VisitFinder, group_stops
from poiest.preprocessing._visits._log import Log, Traces
from poiest.preprocessing._visits._rows import Fixes, Spans, Stays

__all__ = ["Fixes", "Log", "Spans", "Stays", "Traces", "VisitFinder", "group_stops"]
