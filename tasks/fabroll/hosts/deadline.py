"""Time limits for one command, including the many Paramiko calls that have none of their own."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._end = time.monotonic() + seconds

    def __str__(self) -> str:
        return f"{self._seconds:.3g}s"

    @property
    def remaining(self) -> float:
        return min(max(0.0, self._end - time.monotonic()), threading.TIMEOUT_MAX)

    @property
    def passed(self) -> bool:
        return self.remaining == 0

    def within(self, seconds: float) -> "Deadline":
        """The deadline for one phase: that long from now, or this one if it is sooner."""
        return Deadline(seconds) if seconds < self.remaining else self

    @contextmanager
    def holding(self, lock: "threading.Lock | threading.Semaphore", otherwise: Exception) -> Iterator[None]:
        if not lock.acquire(timeout=self.remaining):
            raise otherwise
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def enforced_by(self, abort: Callable[[], None]) -> Iterator[None]:
        """Call `abort` from another thread if the block is still running at the deadline."""
        timer = threading.Timer(self.remaining, abort)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
