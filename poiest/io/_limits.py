"""Sizes past which a file is refused, before it is turned into a table."""

import numpy as np

from poiest.exceptions import InputError

MAX_BYTES = 4 * 2**30  # of one file, unpacked
MAX_DOCUMENT_BYTES = 2**30  # of a workbook, or of JSON that is parsed in one piece
MAX_EXPANSION = 250  # unpacked bytes for each packed one; real exports reach 50
FREE_BYTES = 16 * 2**20  # that anything may unpack to
MAX_FILES = 200_000  # in a folder or an archive
MAX_ROWS = 100_000_000
MAX_COLUMNS = 2_000
MAX_LINE_BYTES = 4 * 2**20
MAX_DEPTH = 1_000  # of nested JSON
FREE_CELLS = 5_000_000  # beyond these, a table has at most a cell for each byte

_SPLIT = "If that is right, split it into smaller files."


def check_limit(source: str, count: int, limit: int, what: str) -> None:
    """Refuse a count above its limit."""
    if count > limit:
        raise InputError(f"{source} has more than {limit:,} {what}.", _SPLIT)


def check_shape(source: str, n_rows: int, n_columns: int, n_bytes: int) -> None:
    """Refuse a table that is too long, too wide, or far larger than its text."""
    check_limit(source, n_rows, MAX_ROWS, "rows")
    check_limit(source, n_columns, MAX_COLUMNS, "columns")
    if n_rows * n_columns > n_bytes + FREE_CELLS:
        raise InputError(
            f"{source} has {n_rows:,} rows of {n_columns:,} columns, but is almost "
            "all blank.",
            "Delete its blank rows and stray cells.",
        )


def check_lines(source: str, data: bytes) -> None:
    """Refuse text with a very long line."""
    start = 0
    while len(data) - start > MAX_LINE_BYTES:
        start = data.rfind(b"\n", start, start + MAX_LINE_BYTES + 1) + 1
        if not start:
            raise InputError(
                f"{source} has a line of more than {MAX_LINE_BYTES:,} bytes.",
                "Check that it is a table with a row on each line.",
            )


def check_depth(source: str, data: bytes) -> None:
    """Refuse deep JSON, for which the streaming parser needs quadratic memory."""
    others = bytes(set(range(256)) - set(b"[{]}"))
    steps = data.translate(bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff"), others)
    depth = np.frombuffer(steps, np.int8).cumsum(dtype=np.int32).max(initial=0)
    check_limit(source, int(depth), MAX_DEPTH, "levels of nesting")


def count_byte(data: bytes, byte: bytes) -> int:
    """Count a byte, several times as fast as `bytes.count` does."""
    codes, step = np.frombuffer(data, np.uint8), 2**18
    pieces = (codes[start : start + step] for start in range(0, len(codes), step))
    return sum(int(np.count_nonzero(piece == byte[0])) for piece in pieces)


class Allowance:
    """The bytes that one file on disk may still unpack to, with all that it holds."""

    def __init__(self, source: str, packed: int) -> None:
        self.source = source
        self.left = max(FREE_BYTES, MAX_EXPANSION * packed)

    def spend(self, n_bytes: int) -> None:
        """Count unpacked bytes, and refuse a decompression bomb."""
        self.left -= n_bytes
        if self.left < 0:
            raise InputError(
                f"{self.source} unpacks to more than {MAX_EXPANSION} times its size.",
                "If you trust it, unpack it first.",
            )
