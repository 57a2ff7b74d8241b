"""Read files of check-ins, GPS fixes and POIs.

Each file becomes a table of cells, whose columns are given roles and parsed. The parts
are then joined, and whatever depends on all the rows is settled last.
"""

from poiest.io._options import CHECKINS as CHECKINS
from poiest.io._options import FIXES as FIXES
from poiest.io._options import POIS as POIS
from poiest.io._options import ReadOptions as ReadOptions
from poiest.io._parts import read_table as read_table
from poiest.io._readers import checkins_in as checkins_in
from poiest.io._readers import fixes_in as fixes_in
from poiest.io._readers import pois_in as pois_in
from poiest.io._readers import read_checkins, read_pois, read_positions
from poiest.io._sources import DAMAGE as DAMAGE
from poiest.io._sources import Allowance as Allowance
from poiest.io._sources import UnrelatedFileError as UnrelatedFileError
from poiest.io._sources import find_files as find_files
from poiest.io._table import counted as counted

__all__ = ["read_checkins", "read_pois", "read_positions"]
