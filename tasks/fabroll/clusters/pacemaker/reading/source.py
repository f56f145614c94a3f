"""Fetch saved output, up to a size that no real cluster reaches."""

import sys
from pathlib import Path

from fabroll.extension import UsageError

MAX_MIB = 64
MAX_SIZE = MAX_MIB * 1024 * 1024


def refuse_oversized(size: int, name: str = "the input") -> None:
    if size > MAX_SIZE:
        raise UsageError(f"{name} is larger than {MAX_MIB} MiB, too large to be a cluster's status")


def read_file(path: str) -> str:
    """The text of a UTF-8 file, or of standard input for `-`."""
    name = "standard input" if path == "-" else path
    try:
        content = _read_at_most(path, MAX_SIZE + 1)
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror or error}") from error
    refuse_oversized(len(content), name)
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{name} is not UTF-8 text (line {line}); save it as UTF-8") from error


def _read_at_most(path: str, size: int) -> bytes:
    if path == "-":
        return sys.stdin.buffer.read(size)
    with Path(path).open("rb") as file:
        return file.read(size)
