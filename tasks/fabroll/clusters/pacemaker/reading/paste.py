"""Lines as people paste them: indented, quoted, coloured, respaced, and between shell prompts."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_MARGIN = re.compile(r"(?P<indent>[\s>\ufeff]*)(?P<bullet>[*•]\s)?")
_PROMPT = re.compile(
    r"""(?:\(\S+\)\ )?(?:                                 # (venv)
        \[[^\]]*\]\ ?[#$]                                 # [root@a ~]#
      | [\w.-]+(?:@|:[~/])\S*(?:\ \S+)?\ ?[#$%>](?:\ |$)  # root@a:~#, a:~ #, me@mac ~ %
      | [\w.()/-]*[#$](?:\ |$)                            # $, sh-5.2#, crm(live/a)#
      | PS\ \S+> | [\u276f\u279c]                         # PowerShell, and the arrows of zsh themes
    )""",
    re.VERBOSE,
)
_MARKUP = re.compile(r"```|~~~|\{(?:code|noformat)|</?(?:pre|code)>|\[/?code\]|[-=]{4}")


class Line(NamedTuple):
    text: str  # Without its margin and bullet, and with single spaces.
    indent: int = 0
    bulleted: bool = False

    @property
    def heading(self) -> str | None:
        """In lower case, since versions capitalise their headings differently."""
        return self.text[:-1].lower() if self.text.endswith(":") else None

    @property
    def ends_output(self) -> bool:
        """Whether it is a shell prompt, or the markup that a ticket puts around a paste."""
        return not self.bulleted and bool(_PROMPT.match(self.text) or _MARKUP.match(self.text))

    @property
    def excerpt(self) -> str:
        """Short and printable enough for a message."""
        shown = "".join(character if character.isprintable() else "?" for character in self.text[:160])
        return shown if len(self.text) <= 160 else f"{shown}..."


def lines_of(text: str) -> Iterator[Line]:
    for raw in _COLOUR.sub("", text).splitlines():
        margin = _MARGIN.match(raw)
        assert margin  # It matches the empty string.
        words = raw[margin.end() :].split()
        yield Line(" ".join(words), len(margin["indent"].expandtabs()), bool(margin["bullet"]))
