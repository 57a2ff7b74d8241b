"""The kinds of file that are not read, and what to do with each."""

import re
from typing import NamedTuple

from poiest.io._errors import UnrelatedFileError
from poiest.io._sources import Source

_OGR = "Convert it with GDAL: ogr2ogr out.geojson FILE"
_OSMIUM = "Extract its venues: osmium tags-filter FILE amenity shop tourism -o out.osm"
_PARQUET = "Load it with pandas, and save it as Parquet or CSV."
_FROM_THE_PHONE = (
    "Google keeps Timeline on the phone now, so export it from the phone: look for "
    "'Export Timeline data' in Timeline's settings."
)
_CONTROL = rb"\x01-\x08\x0e-\x19\x1c-\x1f"


class _Kind(NamedTuple):
    what: str
    suffixes: str
    sign: bytes | None  # a pattern at the start of `Source.head`
    cure: str


def _gpsbabel(code: str) -> str:
    return f"Convert it with GPSBabel: gpsbabel -i {code} -f FILE -o gpx -F out.gpx"


_KINDS = [
    _Kind("a FIT file", ".fit", rb"(?s).{1,8}\.FIT", _gpsbabel("garmin_fit")),
    _Kind("an NMEA log", ".nmea", rb"\s*\$G[A-Z]{4},", _gpsbabel("nmea")),
    _Kind("a flight log", ".igc", None, _gpsbabel("igc")),
    _Kind("OpenStreetMap's PBF", ".pbf", None, _OSMIUM),
    _Kind("a GIS layer", ".gpkg .fgb .gml", None, _OGR),
    _Kind("an SQLite database", ".sqlite", rb"SQLite format 3", _PARQUET),
    _Kind("a stored table", ".feather .arrow .orc .avro .pkl .h5", None, _PARQUET),
    _Kind("an archive other than zip or tar", ".7z .rar", None, "Unpack it first."),
    _Kind("a document", ".pdf .html .htm .docx", rb"%PDF-", "Save its table as CSV."),
    _Kind(
        "XML of an unknown kind",
        ".xml",
        rb"(\xef\xbb\xbf)?\s*<([?!]|gpx|kml|osm)",
        "If it is GPX, KML, TCX or OpenStreetMap's, give it that extension.",
    ),
    _Kind(
        "not text",
        "",
        rb"(?!\xff\xfe|\xfe\xff)([^%b]{0,60}[%b]){3}" % (_CONTROL, _CONTROL),
        "A compressed, Parquet or Excel file needs its usual extension.",
    ),
]


def refusal(source: Source, *, by_content: bool = True) -> UnrelatedFileError | None:
    """Return the error that names a file's kind, if it is one that is not read."""
    for kind in _KINDS:
        shown = by_content and kind.sign and re.match(kind.sign, source.head)
        if shown or source.suffix in kind.suffixes.split():
            return UnrelatedFileError(f"{source.name} is {kind.what}.", kind.cure)
    return None


def check_has_timeline(source: Source) -> None:
    """Refuse what is all that a recent Takeout holds of Timeline."""
    is_settings = source.suffix == ".json" and b'"timelineEnabled"' in source.head
    if is_settings or source.path.name == "Encrypted Backups.txt":
        problem = f"This Takeout has no Timeline, only files such as {source.name}."
        raise UnrelatedFileError(problem, _FROM_THE_PHONE)
