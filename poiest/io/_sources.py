"""Find the files behind a path, a list, a folder or an archive, and read them."""

import codecs
import io
import os
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path, PurePath
from typing import Any

import chardetng_py
import fsspec
import numpy as np
import pyarrow as pa
import webencodings

from poiest.exceptions import Argument, InputError, InputWarning
from poiest.io._errors import (
    DAMAGE,
    MissingFileError,
    UnrelatedFileError,
    mention,
    unreadable,
)
from poiest.io._limits import MAX_BYTES, MAX_FILES, Allowance, check_limit

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]

_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz)$", re.IGNORECASE)
_ZIP = (".zip", ".kmz")
_HEAD_BYTES = 2**16
_CHUNK_BYTES = 2**22
# zipfile raises RuntimeError for a password or an unknown compression.
_UNREADABLE = (*DAMAGE, RuntimeError, ValueError)
_NAME_IT = mention("Name its encoding with {}.", Argument("encoding"))
_SAMPLE_BYTES = 2**16  # the detector reads 10 MB a second
_FENCE = re.compile(rb"(?m)^ *```\w* *$")  # around text that is pasted from Markdown
_NOISE = [(b"\r\n", b"\n"), (b"\r", b"\n"), (b"\0", b""), (codecs.BOM_UTF8, b"")]


@dataclass(eq=False)
class Source:
    """One file, on disk or in an archive."""

    name: str  # for messages
    path: PurePath  # an archive counts as a folder
    opener: Callable[[], Any]
    allowance: Allowance
    size: int
    named: bool  # by the caller, so that it must be read
    archive: dict[PurePath, "Source"] | None = field(default=None, repr=False)
    number: int = 0  # its place in the order of the rows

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

    def read(self, limit: int = MAX_BYTES) -> bytes:
        """Return all the bytes, unpacked."""
        check_limit(self.name, self.size, limit, "bytes")
        data = io.BytesIO()
        with self._open() as file:
            if self.size and not self.compression:  # in one piece, which saves a copy
                return file.read(self.size)
            while chunk := file.read(_CHUNK_BYTES):
                self.allowance.spend(len(chunk) if self.compression else 0)
                data.write(chunk)
                check_limit(self.name, data.tell(), limit, "bytes")
        return data.getvalue()

    def read_utf8(self, encoding: str | None) -> tuple[bytes, list[InputWarning]]:
        """Return text with Unix line ends, and a warning if its code page was guessed."""
        data, warnings = self.read(), list[InputWarning]()
        if encoding is not None:
            data = self.decode(data, encoding).encode()
        elif not data.isascii():
            data, warnings = self._detected(data)
        for old, new in _NOISE:
            if old[:1] in data:
                data = data.replace(old, new)
        data = _FENCE.sub(b"", data) if b"```" in data[:999] + data[-999:] else data
        if not data or data.isspace():
            raise UnrelatedFileError(f"{self.name} is empty.", "Export it again.")
        return data, warnings

    def decode(self, data: bytes, encoding: str) -> str:
        """Return bytes as text, or refuse an encoding that does not fit them."""
        with unreadable(self.name, (UnicodeError,), _NAME_IT, "encoding"):
            return data.decode(encoding)

    def _detected(self, data: bytes) -> tuple[bytes, list[InputWarning]]:
        """Decode as a browser does, judging by the lines from the first accent on."""
        starts = range(0, len(data), _SAMPLE_BYTES)
        block = next(at for at in starts if not data[at : at + _SAMPLE_BYTES].isascii())
        first = next(at for at in range(block, len(data)) if data[at] > 127)
        end = data.find(b"\n", first + _SAMPLE_BYTES) + 1 or len(data)
        label = chardetng_py.detect(data[max(first - 100, 0) : end], allow_utf8=True)
        with unreadable(self.name, (ValueError, LookupError), _NAME_IT, "encoding"):
            if label == "UTF-8":  # Arrow checks the rest without a copy
                ends = pa.py_buffer(np.array([0, len(data)]))
                whole = pa.LargeStringArray.from_buffers(1, ends, pa.py_buffer(data))
                whole.validate(full=True)
                return data, []
            text, found = webencodings.decode(data, label, "strict")
        if (codec := found.codec_info.name).startswith("utf"):
            return text.encode(), []
        example = " ".join(text[max(first - 10, 0) : first + 10].split())
        warning = InputWarning(
            f"{self.name} is not Unicode. It seems to be {codec}, which gives {example!r}.",
            ["Confirm this, or name another, with ", Argument("encoding", codec), "."],
            parameter="encoding",
        )
        return text.encode(), [warning]

    def beside(self, suffix: str) -> "Source | None":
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


@contextmanager
def find_sources(paths: Paths, parameter: str = "path") -> Iterator[list[Source]]:
    """Yield every file in the order that is quickest to read, numbered by name."""
    given = _checked(paths, parameter)
    root = _common_folder(given)
    with ExitStack() as archives:
        sources: list[Source] = []
        for path in given:
            found = [
                source
                for file in _walk(path)
                for source in _unpack(file, _name(file, root), file == path, archives)
            ]
            for number, source in enumerate(sorted(found, key=_by_name), len(sources)):
                source.number = number
            sources += found
        yield sources


def is_paths(value: object) -> bool:
    """Tell a path, or a list of them, from a table in memory."""
    return isinstance(value, str | os.PathLike | list | tuple)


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


def _name(path: Path, root: Path | None) -> str:
    return (path.relative_to(root) if root else path).as_posix()


def _by_name(source: Source) -> list[Any]:
    """Sort ``checkins2`` before ``checkins10``."""
    pieces = re.split(r"([0-9]{1,18})", source.name)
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
            check_limit(str(path), len(files), MAX_FILES, "files")
    return [file for file in files if file.is_file()]


def _on_disk(path: Path, name: str, named: bool) -> Source:
    size = path.stat().st_size
    opener = partial(path.open, "rb")
    return Source(name, path, opener, Allowance(name, size), size, named)


def _unpack(path: Path, name: str, named: bool, stack: ExitStack) -> list[Source]:
    """Return the members of an archive, or else the file itself."""
    file = _on_disk(path, name, named)
    if path.suffix.lower() not in _ZIP and not _TAR.search(path.name):
        return [file]
    members: dict[PurePath, Source] = {}
    with unreadable(name, _UNREADABLE):
        for count, (inner, size, opener) in enumerate(_members(path, stack), 1):
            check_limit(name, count, MAX_FILES, "files")
            file.allowance.spend(size)
            inside = PurePath(inner.lstrip("/"))
            if opener and not _is_hidden(inside.parts):
                label, where = f"{name}/{inside.as_posix()}", path / inside
                members[where] = Source(
                    label, where, opener, file.allowance, size, False, members
                )
    found = list(members.values())
    if len(found) == 1:
        found[0].named = named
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
