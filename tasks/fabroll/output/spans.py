"""Lines of styled text, which either screen can show."""

from collections.abc import Sequence

from fabroll.output.sanitise import printable

GOOD, BAD, CAUTION, BUSY, STRONG, QUIET = "green", "bold red", "yellow", "cyan", "bold", "dim"


class Span:
    """Text in one style. Screens show nothing but spans, so nothing reaches them unsanitised."""

    __slots__ = ("style", "text")

    def __init__(self, text: str, style: str = "") -> None:
        self.text = printable(text)
        self.style = style


Line = Sequence[Span]
BLANK: Line = ()


def word(text: str, style: str = "") -> Span:
    """A span that is sure to stay on its line."""
    return Span(printable(text).replace("\n", " "), style)


def spaces(count: int) -> Span:
    return Span(" " * count)


def length(line: Line) -> int:
    return sum(len(span.text) for span in line)
