"""Download the public check-in sets from their publishers."""

import gzip
import os
import tempfile
import zipfile
from pathlib import Path
from typing import Literal

import pandas as pd
import pooch

from poiest._primitives.parameters import BOOLEAN, check_parameter
from poiest.exceptions import Argument, InputError, Text
from poiest.io import DAMAGE, Allowance, find_files, read_checkins


class DownloadError(InputError, OSError):
    """A data set could not be fetched."""


_GOWALLA = "https://snap.stanford.edu/data/loc-gowalla_totalCheckins.txt.gz"
_BRIGHTKITE = "https://snap.stanford.edu/data/loc-brightkite_totalCheckins.txt.gz"
_FOURSQUARE = "http://www-public.imtbs-tsp.eu/~zhang_da/pub/dataset_tsmc2014.zip"
_CHO = (
    "E. Cho, S. A. Myers and J. Leskovec. Friendship and Mobility: User Movement in "
    "Location-Based Social Networks. KDD, 2011."
)
_YANG = (
    "D. Yang, D. Zhang, V. W. Zheng and Z. Yu. Modeling User Activity Preference by "
    "Leveraging User Spatial Temporal Characteristics in LBSNs. IEEE Transactions on "
    "Systems, Man, and Cybernetics: Systems, 45(1), 2015."
)
_CITIES = {"nyc": "dataset_TSMC2014_NYC.txt", "tokyo": "dataset_TSMC2014_TKY.txt"}


def fetch_gowalla(
    *,
    data_home: str | os.PathLike[str] | None = None,
    url: str | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Load the worldwide Gowalla set, of about 6.4 million check-ins.

    Parameters
    ----------
    data_home : str or path-like, default=None
        The folder that keeps the download. By default, ``$POIEST_DATA`` or else
        ``poiest`` in the user's cache folder.
    url : str, default=None
        A mirror of the file, to use in place of the publisher's address.
    progress : bool, default=True
        Whether to show a progress bar on stderr while downloading.

    Returns
    -------
    checkins : DataFrame
        As from :func:`read_checkins` with ``on_bad_rows="skip"``.
        ``attrs["citation"]`` is the paper to cite.

    Raises
    ------
    InputError
        If the download fails; it is then also an ``OSError``. Nothing of it is kept.

    Examples
    --------
    >>> checkins = fetch_gowalla()  # doctest: +SKIP
    >>> checkins.attrs["citation"]  # doctest: +SKIP
    'E. Cho, S. A. Myers and J. Leskovec. Friendship and Mobility: ...'
    """
    return _read(_download(_GOWALLA, data_home, url, progress), "snap", _CHO)


def fetch_brightkite(
    *,
    data_home: str | os.PathLike[str] | None = None,
    url: str | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Load the worldwide Brightkite set.

    Check-ins at its placeholder POI, whose id is all zeros, are left out and counted
    in ``attrs["n_without_place"]``.

    Parameters
    ----------
    data_home, url, progress
        As in :func:`fetch_gowalla`.

    Returns
    -------
    checkins : DataFrame
        As from :func:`read_checkins` with ``on_bad_rows="skip"``.
        ``attrs["citation"]`` is the paper to cite.

    Examples
    --------
    >>> list(fetch_brightkite())  # doctest: +SKIP
    ['user', 'poi', 'time', 'lat', 'lon']
    """
    return _read(_download(_BRIGHTKITE, data_home, url, progress), "snap", _CHO)


def fetch_foursquare(
    city: Literal["nyc", "tokyo"] = "nyc",
    *,
    data_home: str | os.PathLike[str] | None = None,
    url: str | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Load the Foursquare check-ins of New York (227,428) or Tokyo (573,703).

    Parameters
    ----------
    city : {"nyc", "tokyo"}, default="nyc"
        The city. One download holds both.
    data_home, url, progress
        As in :func:`fetch_gowalla`.

    Returns
    -------
    checkins : DataFrame
        As from :func:`read_checkins` with ``on_bad_rows="skip"``.
        ``attrs["citation"]`` is the paper to cite.

    Examples
    --------
    >>> list(fetch_foursquare("tokyo"))  # doctest: +SKIP
    ['user', 'poi', 'time', 'lat', 'lon', 'category']
    """
    check_parameter("city", city, [set(_CITIES)])
    path = _download(_FOURSQUARE, data_home, url, progress)
    cure = "Delete it and fetch again."
    with tempfile.TemporaryDirectory() as folder:
        with find_files(path) as members:
            found = [m for m in members if m.path.name == _CITIES[city]]
            if not found:
                raise DownloadError(f"{path} lacks {_CITIES[city]}.", cure)
            file = Path(folder, _CITIES[city])
            file.write_bytes(found[0].read())
        return _read(file, "tsmc2014", _YANG, encoding="latin-1")


def _read(
    path: Path, format: str, citation: str, encoding: str = "utf-8"
) -> pd.DataFrame:
    checkins = read_checkins(path, format=format, encoding=encoding, on_bad_rows="skip")
    checkins.attrs["citation"] = citation
    return checkins


def _download(
    source: str,
    data_home: str | os.PathLike[str] | None,
    url: str | None,
    progress: bool,
) -> Path:
    """Return the path of the cached archive, downloading it if it is not there."""
    check_parameter("progress", progress, BOOLEAN)
    home = data_home or os.environ.get("POIEST_DATA") or pooch.os_cache("poiest")
    path = Path(home).expanduser() / source.rpartition("/")[2]
    url = url or source

    # Pooch moves the temporary file into the cache only if this returns. The
    # publishers give no checksums, so the archive's own CRCs vouch for it.
    def download(url: str, temporary: str, cache: pooch.Pooch) -> None:
        pooch.HTTPDownloader(progress, chunk_size=2**16)(url, temporary, cache)
        _check_archive(temporary, path.suffix)

    cache = pooch.Pooch(path.parent, "", {path.name: None}, urls={path.name: url})
    try:
        return Path(cache.fetch(path.name, downloader=download))
    except DAMAGE as error:
        mirror: Text = ["Try again, name a mirror with ", Argument("url")]
        cure = [*mirror, f", or save the file as {path}."]
        problem = f"Could not download {url} ({error})."
        raise DownloadError(problem, cure, parameter="url") from error


def _check_archive(path: str, suffix: str) -> None:
    allowance = Allowance("The download", os.path.getsize(path))
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            allowance.spend(sum(member.file_size for member in archive.infolist()))
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged} is damaged")
    else:
        with gzip.open(path) as file:
            while chunk := file.read(2**22):
                allowance.spend(len(chunk))
            if not file.tell():
                raise EOFError("the file is empty")
