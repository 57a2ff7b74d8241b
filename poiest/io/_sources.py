"""Find the files behind a path, a list, a folder or an archive, and read their bytes.

The limits past which a file is refused are here too, with the errors about whole files.
"""

import codecs
import io
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path, PurePath
from typing import Any

import chardet
import fsspec

from poiest.exceptions import Argument, InputError, InputWarning, Text

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]

LIMITS = {
    "bytes": 4 * 2**30,  # of one file, unpacked
    "bytes in one document": 2**30,  # a workbook, or JSON that is parsed in one piece
    "bytes in a line": 4 * 2**20,
    "files": 200_000,  # in a folder or an archive
    "rows": 100_000_000,
    "columns": 2_000,
    "levels of nesting": 1_000,
}
_MAX_EXPANSION = 250  # unpacked bytes for each packed one; real exports reach 50
_FREE_BYTES = 16 * 2**20  # that anything may unpack to
_FREE_CELLS = 5_000_000  # beyond these, a table has at most a cell for each byte

DAMAGE = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
)
# zipfile raises RuntimeError for a password or an unknown compression.
_UNREADABLE = (*DAMAGE, RuntimeError, ValueError)
_WHOLE_FILE = "Check that it is a whole file, of the kind that its extension says."
_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz)$", re.IGNORECASE)
_ZIP = (".zip", ".kmz")
_HEAD_BYTES = 2**16
_BLOCK_BYTES = 2**13
_CHUNK_BYTES = 2**22
_NOT_ASCII = re.compile(rb"[A-Za-z' ]{0,20}[\x1b\x80-\xff][^,;\t\n]*")
_NOISE = [(b"\r\n", b"\n"), (b"\r", b"\n"), (b"\0", b""), (codecs.BOM_UTF8, b"")]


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
    cure: Text = _WHOLE_FILE,
    parameter: str | None = None,
) -> Iterator[None]:
    """Turn a library's ``errors`` into one that names the file and the cure."""
    try:
        yield
    except InputError:
        raise
    except errors as error:
        detail = " ".join(str(error).partition("\n")[0].split())[:200]
        problem = f"Cannot read {source} ({detail})."
        raise DamagedFileError(problem, cure, parameter=parameter) from error


def check_limit(source: str, count: int, what: str) -> None:
    """Refuse a count above the limit for ``what`` it counts."""
    if count > LIMITS[what]:
        cure = "If that is right, split it into smaller parts."
        raise InputError(f"{source} has more than {LIMITS[what]:,} {what}.", cure)


class Allowance:
    """The bytes that one file on disk may still unpack to, with all that it holds."""

    def __init__(self, source: str, packed: int) -> None:
        self.source = source
        self.left = max(_FREE_BYTES, _MAX_EXPANSION * packed)

    def spend(self, n_bytes: int) -> None:
        """Count unpacked bytes, and refuse a decompression bomb."""
        self.left -= n_bytes
        if self.left < 0:
            size = f"more than {_MAX_EXPANSION} times its size"
            cure = "If you trust it, unpack it first."
            raise InputError(f"{self.source} unpacks to {size}.", cure)


@dataclass(eq=False)
class File:
    """One file, on disk or in an archive."""

    name: str  # for messages
    path: PurePath  # an archive counts as a folder
    opener: Callable[[], Any]
    allowance: Allowance
    size: int
    named: bool  # by the caller, so that it must be read
    archive: dict[PurePath, "File"] | None = field(default=None, repr=False)
    number: int = 0  # its place in the order of the rows
    warnings: list[InputWarning] = field(default_factory=list)

    @cached_property
    def compression(self) -> str | None:
        """The codec that the extension names."""
        codec = fsspec.utils.infer_compression(self.path.name)
        return None if codec == "zip" else codec

    @cached_property
    def suffix(self) -> str:
        """The extension that tells the format."""
        path = self.path.with_suffix("") if self.compression else self.path
        return path.suffix.lower()

    @cached_property
    def head(self) -> bytes:
        """The first bytes, in which ASCII reads the same for UTF-8 and UTF-16."""
        with self._open() as file:
            return file.read(_HEAD_BYTES).replace(b"\0", b"")

    def read(self, limit: str = "bytes") -> bytes:
        """Return all the bytes, unpacked."""
        check_limit(self.name, self.size, limit)
        data = io.BytesIO()
        with self._open() as file:
            if self.size and not self.compression:  # in one piece, which saves a copy
                return file.read(self.size)
            while chunk := file.read(_CHUNK_BYTES):
                self.allowance.spend(len(chunk) if self.compression else 0)
                data.write(chunk)
                check_limit(self.name, data.tell(), limit)
        return data.getvalue()

    def read_utf8(self, encoding: str | None) -> bytes:
        """Return the text with Unix line ends. Its parser checks that it is UTF-8."""
        data = self.read()
        codec = encoding or _detect_encoding(data)
        if encoding or codec != "utf-8":
            data = (text := self.decode(data, codec)).encode()
            if not (encoding or codec.startswith("utf")):
                self.warnings.append(self._guess(codec, text))
        for old, new in _NOISE:
            if old[:1] in data:
                data = data.replace(old, new)
        if not data or data.isspace():
            raise UnrelatedFileError(f"{self.name} is empty.", "Export it again.")
        return data

    def decode(self, data: bytes, encoding: str) -> str:
        """Return bytes as text, or refuse an encoding that does not fit them."""
        cure: Text = ["Name its encoding with ", Argument("encoding"), "."]
        with unreadable(self.name, (UnicodeError,), cure, "encoding"):
            return data.decode(encoding)

    def check_lines(self, data: bytes) -> None:
        """Refuse text with a very long line."""
        start, limit = 0, LIMITS["bytes in a line"]
        while len(data) - start > limit:
            start = data.rfind(b"\n", start, start + limit + 1) + 1
            check_limit(self.name, 0 if start else len(data), "bytes in a line")

    def check_shape(self, n_rows: int, n_columns: int, n_bytes: int) -> None:
        """Refuse a table that is too long, too wide, or far larger than its text."""
        check_limit(self.name, n_rows, "rows")
        check_limit(self.name, n_columns, "columns")
        if n_rows * n_columns > n_bytes + _FREE_CELLS:
            shape = f"{n_rows:,} rows of {n_columns:,} columns"
            problem = f"{self.name} has {shape}, but is almost all blank."
            raise InputError(problem, "Delete its blank rows and stray cells.")

    def _guess(self, codec: str, text: str) -> InputWarning:
        accent = found.start() if (found := re.search("[^\0-\x7f]", text)) else 0
        example = " ".join(text[max(accent - 10, 0) : accent + 10].split())
        return InputWarning(
            f"{self.name} is not Unicode. It seems to be {codec}, which gives {example!r}.",
            ["Confirm this, or name another, with ", Argument("encoding", codec), "."],
            parameter="encoding",
        )

    def beside(self, suffix: str) -> "File | None":
        """Return the file of the same name with another extension, if there is one."""
        stem, found, rest = self.path.name.rpartition(self.suffix or ".")
        path = self.path.with_name(stem + suffix + rest)
        if not (stem and found) or path == self.path:
            return None
        if self.archive is not None:
            return self.archive.get(path)
        return _on_disk(Path(path), path.name, True) if Path(path).is_file() else None

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with unreadable(self.name, _UNREADABLE), self.opener() as file:
            yield fsspec.compression.compr[self.compression](file, mode="rb")


def _detect_encoding(data: bytes) -> str:
    """Ask chardet about the first cells that are not ASCII, as digits mislead it."""
    first = data.find(b"\x1b")  # the escape with which ISO 2022 leaves ASCII
    if not data.isascii():
        blocks = range(0, len(data), _BLOCK_BYTES)
        first = next(i for i in blocks if not data[i : i + _BLOCK_BYTES].isascii())
    end = data.find(b"\n", first + 4 * _BLOCK_BYTES) + 1 or len(data)
    cells = _NOT_ASCII.findall(data, max(first - 20, 0), end) if first >= 0 else []
    found = chardet.detect(
        b"\n".join(dict.fromkeys(cells)),
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        prefer_superset=True,
        compat_names=False,
    )
    return found["encoding"] or "utf-8"


@contextmanager
def find_files(paths: Paths, parameter: str = "path") -> Iterator[list[File]]:
    """Yield every file in the order that is quickest to read, numbered by name."""
    given = _checked(paths, parameter)
    root = _common_folder(given)
    with ExitStack() as archives:
        files: list[File] = []
        for path in given:
            found = []
            for inner in _walk(path):
                name = (inner.relative_to(root) if root else inner).as_posix()
                found += _unpack(_on_disk(inner, name, inner == path), archives)
            for number, file in enumerate(sorted(found, key=_by_name), len(files)):
                file.number = number
            files += found
        yield files


def _checked(paths: Paths, parameter: str) -> list[Path]:
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    listed = list(listed) if isinstance(listed, Sequence | Iterator) else []
    if not listed or not all(isinstance(p, str | os.PathLike) for p in listed):
        raise InputError(
            [Argument(parameter), " names no file."],
            "Give the path of a file, a folder or an archive, or a list of such paths.",
            parameter=parameter,
        )
    for path in listed:
        if not Path(path).expanduser().exists():
            raise MissingFileError(f"No such file: {path}.", parameter=parameter)
    whole = (Path(os.path.abspath(Path(path).expanduser())) for path in listed)
    return list(dict.fromkeys(whole))


def _common_folder(paths: list[Path]) -> Path | None:
    if len({path.drive for path in paths}) > 1:
        return None
    return Path(os.path.commonpath([p if p.is_dir() else p.parent for p in paths]))


def _by_name(file: File) -> list[Any]:
    """Sort ``checkins2`` before ``checkins10``."""
    pieces = re.split(r"([0-9]{1,18})", file.name)
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)]


def _is_hidden(parts: Iterable[str]) -> bool:
    """Tell the bookkeeping of macOS, Office and Spark from a user's files."""
    hidden = r"\.(?!\.$)|~\$|__MACOSX$|_(SUCCESS|temporary|(common_)?metadata)$"
    return any(re.match(hidden, part) for part in parts)


def _walk(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]

    def refuse(error: OSError) -> None:
        raise error

    files: list[Path] = []
    with unreadable(str(path), (OSError,), "Check the folder's permissions."):
        for folder, folders, names in os.walk(path, onerror=refuse):
            folders[:] = [name for name in folders if not _is_hidden([name])]
            files += (Path(folder, name) for name in names if not _is_hidden([name]))
            check_limit(str(path), len(files), "files")
    return [file for file in files if file.is_file()]


def _on_disk(path: Path, name: str, named: bool) -> File:
    size = path.stat().st_size
    opener = partial(path.open, "rb")
    return File(name, path, opener, Allowance(name, size), size, named)


def _unpack(file: File, stack: ExitStack) -> list[File]:
    """Return the members of an archive, or else the file itself."""
    path = Path(file.path)
    if path.suffix.lower() not in _ZIP and not _TAR.search(path.name):
        return [file]
    members: dict[PurePath, File] = {}
    with unreadable(file.name, _UNREADABLE):
        for count, (inner, size, opener) in enumerate(_members(path, stack), 1):
            check_limit(file.name, count, "files")
            file.allowance.spend(size)
            inside = PurePath(inner.lstrip("/"))
            if opener and not _is_hidden(inside.parts):
                name, where = f"{file.name}/{inside.as_posix()}", path / inside
                member = File(name, where, opener, file.allowance, size, False, members)
                members[where] = member
    found = list(members.values())
    if len(found) == 1:
        found[0].named = file.named
        if not found[0].path.suffix:  # the archive's name tells, as in visits.jsonl.zip
            found[0].path = path.with_suffix("")
    return found


def _members(path: Path, stack: ExitStack) -> Iterator[tuple[str, int, Any]]:
    """Yield each entry's name and size, and a way to open it if it is a file."""
    if path.suffix.lower() in _ZIP:
        archive = stack.enter_context(zipfile.ZipFile(path))
        for info in archive.infolist():
            opener = None if info.is_dir() else partial(archive.open, info)
            yield info.filename, info.file_size, opener
    else:
        tar = stack.enter_context(tarfile.open(path))  # noqa: SIM115
        for entry in tar:
            extract = partial(tar.extractfile, entry) if entry.isfile() else None
            yield entry.name, entry.size, extract
