"""Turn a file's bytes into UTF-8."""

import codecs

import chardetng_py
import numpy as np
import webencodings

from poiest.exceptions import Argument, InputWarning
from poiest.io._errors import UnrelatedFileError, mention, unreadable
from poiest.io._limits import MAX_BYTES
from poiest.io._sources import Source

_NAME_IT = mention("Name its encoding with {}.", Argument("encoding"))
_SAMPLE_BYTES = 2**18  # the detector reads 10 MB a second
_NOISE = [(b"\r\n", b"\n"), (b"\r", b"\n"), (b"\0", b""), (codecs.BOM_UTF8, b"")]


def read_utf8(
    source: Source, encoding: str | None, limit: int = MAX_BYTES
) -> tuple[bytes, list[InputWarning]]:
    """Return text with Unix line ends, and a warning if its code page was guessed."""
    data, warnings = source.read(limit), []
    if encoding is not None:
        data = decode(source, data, encoding).encode()
    elif not data.isascii():
        data, warnings = _detected(source, data)
    for old, new in _NOISE:
        if old[:1] in data:
            data = data.replace(old, new)
    if not data or data.isspace():
        raise UnrelatedFileError(f"{source.name} is empty.", "Export it again.")
    return data, warnings


def decode(source: Source, data: bytes, encoding: str) -> str:
    """Return bytes as text, or refuse an encoding that does not fit them."""
    with unreadable(source.name, (UnicodeError,), _NAME_IT, "encoding"):
        return data.decode(encoding)


def _detected(source: Source, data: bytes) -> tuple[bytes, list[InputWarning]]:
    """Decode as a browser does, judging by the lines from the first accent on."""
    first = int(np.argmax(np.frombuffer(data, np.uint8) > 127))
    end = data.find(b"\n", first + _SAMPLE_BYTES) + 1 or len(data)
    label = chardetng_py.detect(data[max(first - 100, 0) : end], allow_utf8=True)
    with unreadable(source.name, (UnicodeError, LookupError), _NAME_IT, "encoding"):
        text, found = webencodings.decode(data, label, "strict")
    codec = found.codec_info.name
    if codec.startswith("utf"):
        return data if codec == "utf-8" else text.encode(), []
    example = " ".join(text[max(first - 10, 0) : first + 10].split())
    warning = InputWarning(
        f"{source.name} is not Unicode. It seems to be {codec}, which gives {example!r}.",
        ["Confirm this, or name another, with ", Argument("encoding", codec), "."],
        parameter="encoding",
    )
    return text.encode(), [warning]
