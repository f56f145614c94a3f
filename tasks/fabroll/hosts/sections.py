"""Several questions in one round trip."""

import re
from collections.abc import Mapping

from fabroll.model.commands import Command, script

_HEADING = "==fabroll== "
_AT_ONCE = 'printf %s "$(ask "$@")"'  # Or each heading and answer would be a packet of its own.


def ask_all(name: str, fragments: Mapping[str, str], *arguments: str) -> Command:
    """One script that prints each fragment's output under its key. One that fails prints nothing."""
    parts = (f"printf '\\n{_HEADING}{key}\\n'\n({code}\n) 2>/dev/null" for key, code in fragments.items())
    return script(name, "\n".join(("ask() {", *parts, "}", _AT_ONCE)), *arguments)


def answers(output: str) -> dict[str, str]:
    _, *parts = re.split(rf"^{_HEADING}(\S+)$", output, flags=re.MULTILINE)
    return {key: text.strip() for key, text in zip(parts[::2], parts[1::2], strict=True)}
