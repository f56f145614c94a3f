"""Text from hosts is shown, and never obeyed."""

import re

_COLOUR_OR_CURSOR_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_LINE_END = re.compile(r"\r+\n?")


def printable(text: str) -> str:
    """Leave only visible characters, spaces and newlines.

    Colour codes, which commands print in good faith, are dropped. Every other control, direction
    override or invisible character is spelt out, so that the operator sees that it was there.
    """
    if text.isprintable():
        return text
    text = _LINE_END.sub("\n", _COLOUR_OR_CURSOR_CODE.sub("", text)).expandtabs()
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)
