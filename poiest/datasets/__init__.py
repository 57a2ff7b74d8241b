"""Read, fetch, simulate and describe check-ins."""

from poiest.datasets._describe import describe_checkins
from poiest.datasets._fetch import fetch_brightkite, fetch_foursquare, fetch_gowalla
from poiest.datasets._simulate import make_checkins

__all__ = [
    "describe_checkins",
    "fetch_brightkite",
    "fetch_foursquare",
    "fetch_gowalla",
    "make_checkins",
]
