"""Turn a file's bytes into UTF-8."""

import codecs
import re

import chardet

from poiest.exceptions import Argument, InputWarning
from poiest.io._errors import UnrelatedFileError, mention, unreadable
from poiest.io._limits import MAX_BYTES
from poiest.io._sources import Source

_NAME_IT = mention("Name its encoding with {}.", Argument("encoding"))


def read_utf8(
    source: Source, encoding: str | None, limit: int = MAX_BYTES
) -> tuple[bytes, list[InputWarning]]:
    """Return text with Unix line ends, and a warning if its code page was guessed."""
    data = source.read(limit)
    codec = (
        encoding
        or chardet.detect(
            data,
            encoding_era=chardet.EncodingEra.MODERN_WEB,
            max_bytes=len(data) or 1,
            prefer_superset=False,
        )["encoding"]
    )
    if codec is None:
        raise UnrelatedFileError(
            f"{source.name} is not text.",
            "A compressed, Parquet or Excel file needs its usual extension.",
        )
    warnings = []
    if not (codec in ("ascii", "utf-8") and data.isascii()):  # which needs no copy
        text = decode(source, data, codec)
        if not (encoding or text.isascii() or codec.lower().startswith("utf")):
            warnings.append(_guessed(source, codec, text))
        data = text.encode()
    for old, new in [
        (b"\r\n", b"\n"),
        (b"\r", b"\n"),
        (b"\0", b""),
        (codecs.BOM_UTF8, b""),
    ]:
        if old[:1] in data:
            data = data.replace(old, new)
    if not data or data.isspace():
        raise UnrelatedFileError(f"{source.name} is empty.", "Export it again.")
    return data, warnings


def decode(source: Source, data: bytes, encoding: str) -> str:
    """Return bytes as text, or refuse an encoding that does not fit them."""
    with unreadable(source.name, (UnicodeError,), _NAME_IT, "encoding"):
        return data.decode(encoding)


def _guessed(source: Source, codec: str, text: str) -> InputWarning:
    accent = re.search(r"[^\x00-\x7f]", text)
    at = accent.start() if accent else 0
    example = " ".join(text[max(at - 10, 0) : at + 10].split())
    return InputWarning(
        f"{source.name} is not Unicode. It seems to be {codec}, which gives {example!r}.",
        ["Confirm this, or name another, with ", Argument("encoding", codec), "."],
        parameter="encoding",
    )
