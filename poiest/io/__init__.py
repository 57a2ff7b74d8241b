"""Read files of check-ins, GPS fixes and POIs."""

from poiest.io._checkins import read_checkins
from poiest.io._pois import read_pois
from poiest.io._positions import read_positions

__all__ = ["read_checkins", "read_pois", "read_positions"]
