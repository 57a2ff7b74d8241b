"""The errors that the readers share."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from poiest.exceptions import Argument, InputError, Text

DAMAGE = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
)
WHOLE_FILE = "Check that it is a whole file, of the kind that its extension says."
FIND_VISITS = (
    "read the fixes with read_positions and pass them to VisitFinder, or run "
    "`poiest visits`."
)


class MissingFileError(InputError, FileNotFoundError):
    """A path leads nowhere."""


class UnrelatedFileError(InputError):
    """A file is not of the kind being read. Among others, it is passed over."""


class DamagedFileError(InputError):
    """A file cannot be parsed. Among others, it is skipped if bad rows are."""


@contextmanager
def unreadable(
    source: str,
    errors: tuple[type[Exception], ...],
    cure: Text = WHOLE_FILE,
    parameter: str | None = None,
) -> Iterator[None]:
    """Turn a library's ``errors`` into one that names the file and the cure."""
    try:
        yield
    except InputError:
        raise
    except errors as error:
        detail = " ".join(str(error).partition("\n")[0].split())[:200]
        raise DamagedFileError(
            f"Cannot read {source} ({detail}).", cure, parameter=parameter
        ) from error


def mention(words: str, *arguments: Argument) -> list[str | Argument]:
    """Return a message with an argument in place of each ``{}``."""
    first, *pieces = words.split("{}")
    parts: list[str | Argument] = [first]
    for argument, piece in zip(arguments, pieces, strict=True):
        parts += [argument, piece]
    return parts


def counted(count: int, one: str, many: str | None = None) -> str:
    """Return a count with its noun."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"
