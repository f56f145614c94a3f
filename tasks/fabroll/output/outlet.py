"""A stream that cannot fail, because losing the display is no reason to leave a host drained."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TextIO


class Outlet:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.encoding: str = getattr(stream, "encoding", None) or "utf-8"

    def isatty(self) -> bool:
        try:
            return self._stream.isatty()
        except ValueError:  # Closed.
            return False

    def write(self, text: str) -> None:
        try:
            self._stream.write(text.encode(self.encoding, "backslashreplace").decode(self.encoding))
            self._stream.flush()
        except BlockingIOError:
            pass  # A slow reader, which may yet catch up.
        except (OSError, ValueError):
            self._discard()

    def flush(self) -> None:
        """Every write is already flushed."""

    def _discard(self) -> None:
        # Otherwise Python fails on the same bytes as it exits, and replaces our exit status with 120.
        with suppress(OSError, ValueError), Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), self._stream.fileno())
