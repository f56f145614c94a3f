"""Lines of styled text, laid out for a terminal of some width or for a pipe, which has none.

Lines break only at spaces, so a host name is never split or cropped.
"""

import re
import textwrap
from collections.abc import Sequence
from itertools import zip_longest

GOOD, BAD, CAUTION, BUSY, STRONG, QUIET = "green", "bold red", "yellow", "cyan", "bold", "dim"
STYLES = {"done": GOOD, "dry-run": GOOD, "failed": BAD, "refused": BAD, "skipped": QUIET, "untouched": QUIET}
STYLES["taken-out"] = GOOD

_GAP = 2
_NARROWEST = 20  # Text wrapped any tighter is harder to read than text that overflows.
_COLOUR_OR_CURSOR_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_LINE_END = re.compile(r"\r+\n?")


class Span:
    """Text in one style. Screens show nothing but spans, so nothing reaches them unsanitised."""

    __slots__ = ("style", "text")

    def __init__(self, text: str, style: str = "") -> None:
        self.text = printable(text)
        self.style = style


Line = Sequence[Span]
Width = int | None
BLANK: Line = ()


def word(text: str, style: str = "") -> Span:
    """A span that is sure to stay on its line."""
    return Span(printable(text).replace("\n", " "), style)


def spaces(count: int) -> Span:
    return Span(" " * count)


def length(line: Line) -> int:
    return sum(len(span.text) for span in line)


def printable(text: str) -> str:
    """Leave only visible characters, spaces and newlines, so that a host's text is shown and never obeyed.

    Colour codes, which commands print in good faith, are dropped. Every other control, direction
    override or invisible character is spelt out, so that the operator sees that it was there.
    """
    if text.isprintable():
        return text
    text = _LINE_END.sub("\n", _COLOUR_OR_CURSOR_CODE.sub("", text)).expandtabs()
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def paragraph(lead: Line, body: Span, width: Width, *, under: int = 2) -> list[Line]:
    """`body` after `lead`, or, where that leaves it too little room, below it and indented by `under`."""
    indent = length(lead)
    above: list[Line] = []
    if width is not None and indent > width / 2 and indent + len(body.text) > width:
        above, lead, indent = [lead], [spaces(under)], under
    first, *rest = _wrapped(body, None if width is None else width - indent)
    return [*above, [*lead, first], *([spaces(indent), part] for part in rest)]


def table(headers: Sequence[str], rows: Sequence[Sequence[Span]], width: Width) -> list[Line]:
    """Empty columns are left out, and those that do not fit go under their row, each with its header."""
    columns = [
        column
        for column in zip_longest([word(header, QUIET) for header in headers], *rows, fillvalue=Span(""))
        if any(cell.text.strip() for cell in column[1:])
    ]
    if not columns:
        return []
    widths = _column_widths(columns, width)
    heading, *body = zip(*columns, strict=True)
    lines = _side_by_side(heading, widths) if any(header.text for header in heading) else []
    for row in body:
        lines += _side_by_side(row, widths)
        for header, cell in list(zip(heading, row, strict=True))[len(widths) :]:
            if cell.text:
                label = Span(f"{header.text}: " if header.text else "", QUIET)
                lines += paragraph([spaces(5), label], cell, width)
    return lines


def _column_widths(columns: Sequence[Sequence[Span]], width: Width) -> list[int]:
    """The widths of as many columns as fit. Only the last of them may have to wrap."""
    widths = [max(len(part) for cell in column for part in cell.text.split("\n")) for column in columns]
    if width is None:
        return widths
    while True:
        last = widths.pop()
        room = width - sum(widths) - _GAP * len(widths)
        longest_word = max(len(part) for cell in columns[len(widths)] for part in cell.text.split())
        if not widths or room >= min(last, max(_NARROWEST, longest_word)):
            return [*widths, min(last, room)]


def _side_by_side(row: Sequence[Span], widths: Sequence[int]) -> list[Line]:
    cells = [_wrapped(cell, width) for cell, width in zip(row, widths, strict=False)]
    return [
        [span for part, width in zip(parts, widths, strict=True) for span in _padded(part, width)]
        for parts in zip_longest(*cells, fillvalue=Span(""))
    ]


def _padded(span: Span, width: int) -> Line:
    return [span, spaces(width + _GAP - len(span.text))]


def _wrapped(span: Span, width: Width) -> list[Span]:
    parts = []
    for line in span.text.split("\n"):
        if width is None or len(line) <= width:
            parts.append(line)
        else:
            room = max(width, _NARROWEST)
            parts += textwrap.wrap(line, room, break_long_words=False, break_on_hyphens=False) or [""]
    return [Span(part, span.style) for part in parts]
