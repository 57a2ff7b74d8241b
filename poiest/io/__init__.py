"""Read files of check-ins, GPS fixes and POIs."""

from poiest.io._checkins import read_checkins
from poiest.io._errors import DAMAGE as DAMAGE
from poiest.io._errors import UnrelatedFileError as UnrelatedFileError
from poiest.io._errors import counted as counted
from poiest.io._errors import unreadable as unreadable
from poiest.io._limits import Allowance as Allowance
from poiest.io._names import CHECKINS as CHECKINS
from poiest.io._names import FIXES as FIXES
from poiest.io._names import POIS as POIS
from poiest.io._plain import read_table as read_table
from poiest.io._pois import read_catalogue as read_catalogue
from poiest.io._pois import read_pois
from poiest.io._positions import read_positions
from poiest.io._sources import find_sources as find_sources

__all__ = ["read_checkins", "read_pois", "read_positions"]
