"""Ctrl-C, SIGTERM and SIGHUP stop a run at its next safe point. A second Ctrl-C stops it at once."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fabroll.roll.request import StopSwitch

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def stopping_safely(stop: StopSwitch, say: Callable[[str], None]) -> Iterator[None]:
    def on_signal(number: int, frame: object) -> None:
        insists = stop.pressed and number == signal.SIGINT  # A hang-up often arrives twice.
        first, stop.pressed = not stop.pressed, True
        if insists or (first and not stop.must_wait):
            raise KeyboardInterrupt
        if first:  # From a thread, since the signal may have come in the middle of a write.
            notice = "Stopping at the next safe point. Ctrl-C again stops at once."
            threading.Thread(target=say, args=(notice,), daemon=True).start()

    # nohup means that a hang-up is to be ignored, and only the main thread may set handlers.
    ignored = {signal.SIGHUP} if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else set()
    handled = set(_SIGNALS) - ignored if threading.current_thread() is threading.main_thread() else set()
    previous = {number: signal.signal(number, on_signal) for number in handled}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
