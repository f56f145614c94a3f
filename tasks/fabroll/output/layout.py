"""Paragraphs and tables, for a terminal of some width or for a pipe, which has none.

Lines break only at spaces, so a host name is never split or cropped.
"""

import textwrap
from collections.abc import Sequence
from itertools import zip_longest

from fabroll.output.spans import QUIET, Line, Span, length, spaces, word

Width = int | None

_GAP = 2
_NARROWEST = 20  # Text wrapped any tighter is harder to read than text that overflows.


def paragraph(lead: Line, body: Span, width: Width, *, under: int = 2) -> list[Line]:
    """`body` after `lead`, or, where that leaves it too little room, below it and indented by `under`."""
    indent = length(lead)
    if width is not None and indent > width / 2 and indent + len(body.text) > width:
        return [lead, *_hanging([spaces(under)], body, width)]
    return _hanging(lead, body, width)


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


def _hanging(lead: Line, body: Span, width: Width) -> list[Line]:
    indent = length(lead)
    first, *rest = _wrapped(body, None if width is None else width - indent)
    return [[*lead, first], *([spaces(indent), part] for part in rest)]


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
