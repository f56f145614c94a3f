"""On the PYTHONPATH, it makes a program send itself $SIGNAL the first time that it prints $SIGNAL_AT.

A signal from the test would come some time after the line, and many phases are shorter than that.
"""

import os
import signal
import sys


def _signal_after(stream, text, number):
    write = stream.write

    def write_and_look(said):
        written = write(said)
        if text in said:
            stream.flush()
            stream.write = write
            signal.raise_signal(number)
        return written

    stream.write = write_and_look


if _text := os.environ.pop("SIGNAL_AT", ""):
    _signal_after(sys.stdout, _text, int(os.environ["SIGNAL"]))
