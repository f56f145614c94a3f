"""A command as a line that any login shell reads alike: sh, bash, zsh, csh, tcsh or fish.

Sshd gives the line to the user's own shell. These agree on single quotes, but not on a line break, `!` or
a doubled backslash between them. So such bytes travel as printf's escapes, and `sh` reads the real command.
"""

import os
import re
import shlex

from fabroll.model.commands import Command

_DECODER = b"""exec sh -c 'eval "$(printf %b "$@")"' fabroll"""
_RARE = re.compile(rb"[!\x01-\x1f\x7f-\xff]")
_WORD_LENGTH = 500  # Before escaping. The original csh refuses a long word.


def login_line(command: Command) -> bytes:
    text = os.fsencode(f"exec {shlex.join(command)}")
    pieces = (text[start : start + _WORD_LENGTH] for start in range(0, len(text), _WORD_LENGTH))
    return b" ".join((_DECODER, *(b"'%s'" % _escaped(piece) for piece in pieces)))


def _escaped(piece: bytes) -> bytes:
    """A survey has thousands of the first three, for which a regular expression is slow."""
    piece = piece.replace(b"\\", rb"\0134").replace(b"'", rb"\0047").replace(b"\n", rb"\n")
    return _RARE.sub(lambda byte: rb"\0%03o" % ord(byte[0]), piece)
