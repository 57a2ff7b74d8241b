"""Finding stays in GPS fixes, and places among the stays."""

from poiest.preprocessing._visits._finder import VisitFinder

__all__ = ["VisitFinder"]
