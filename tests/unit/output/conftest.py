import io
import time

import pyte
import pytest

from fabroll.output.terminal import Terminal


class Tty(io.TextIOWrapper):
    """A terminal of 80 columns, emulated."""

    def __init__(self, encoding="utf-8"):
        super().__init__(io.BytesIO(), encoding=encoding)

    def isatty(self):
        return True

    @property
    def sent(self):
        return self.buffer.getvalue().decode()

    @property
    def screen(self):
        screen = pyte.Screen(80, 80)  # Tall enough that nothing scrolls out of sight.
        pyte.Stream(screen).feed(self.sent.replace("\n", "\r\n"))
        return screen

    @property
    def lines(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip().split("\n")

    def once_it_shows(self, text):
        deadline = time.monotonic() + 30
        while text not in "\n".join(lines := self.lines):
            assert time.monotonic() < deadline, f"never saw {text!r} in {lines}"
            time.sleep(0.01)
        return lines


@pytest.fixture(autouse=True)
def _surroundings():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"TZ": "UTC", "TERM": "xterm", "COLUMNS": "80", "LINES": "24"}.items():
            patch.setenv(name, value)
        for name in ("NO_COLOR", "FORCE_COLOR", "TTY_INTERACTIVE", "PYTHONUNBUFFERED"):
            patch.delenv(name, raising=False)
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def tty(request):
    return Tty(getattr(request, "param", "utf-8"))


@pytest.fixture
def live(tty):
    with Terminal(tty) as terminal:
        yield terminal


@pytest.fixture
def pipe():
    return io.StringIO()


@pytest.fixture
def log(pipe):
    with Terminal(pipe) as terminal:
        yield terminal
