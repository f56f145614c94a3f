"""Regenerate the README's picture from a real reboot of the lab: `python -m tests.lab.picture`.

It needs tmux, which plays the operator's terminal.
"""

import io
import re

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from tests.lab.rig import running_lab
from tests.lab.rig.machine import CHECKOUT

_COLUMNS, _LINES = 80, 60
_THEME = TerminalTheme(
    background=(27, 32, 40),
    foreground=(222, 227, 234),
    normal=[
        (27, 32, 40),
        (240, 113, 120),
        (126, 208, 150),
        (232, 196, 120),
        (122, 162, 247),
        (195, 166, 230),
        (110, 200, 224),
        (222, 227, 234),
    ],
)
# Rich's own frame loads a font from the web.
_FRAME = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
text {{ font: {char_height}px ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}{matrix}</g>
</svg>
"""


class Window:
    """A shell on the operator's workstation. It ends with the lab."""

    def __init__(self, lab):
        self._lab = lab
        self._tmux("new-session", "-d", "-x", _COLUMNS, "-y", _LINES, "env", "PS1=$ ", "bash", "--norc")

    def type(self, line):
        self._tmux("send-keys", line, "Enter")

    def once_it_shows(self, pattern):
        def look():
            screen = Text.from_ansi(self._tmux("capture-pane", "-p", "-e").rstrip())
            return screen if re.search(pattern, screen.plain, re.MULTILINE) else None

        return self._lab.eventually(look, f"the screen to show {pattern!r}", timeout=90, interval=0.1)

    def _tmux(self, *arguments):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self._lab.home / "tmux", *arguments]
        done = self._lab.run(command, env={"LANG": "C.UTF-8", "NO_COLOR": ""})
        done.check_returncode()
        return done.stdout


def as_svg(screen):
    console = Console(file=io.StringIO(), record=True, width=_COLUMNS)
    console.print(screen)
    return console.export_svg(title="", theme=_THEME, code_format=_FRAME, unique_id="roll")


def main():
    with running_lab("pacemaker") as lab:
        window = Window(lab)
        window.once_it_shows(r"^\$")
        window.type(f"fab -H {','.join(lab.kind.masters)} rolling-restart --mode system")
        window.once_it_shows(r"\[y/N\]")
        window.type("y")
        midway = window.once_it_shows(r"✓.*\n +[1-9]\d*s ▸.*\n +waiting for")
        window.once_it_shows(r"^Done\.")  # Only a roll that succeeds gets its picture taken.
    (CHECKOUT / "docs/roll.svg").write_text(as_svg(midway), encoding="utf-8")


if __name__ == "__main__":
    main()
