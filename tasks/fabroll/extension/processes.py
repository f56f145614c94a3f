"""Finding a program's running processes, and reading what they were started with.

These functions build shell code, for `ClusterType.probes` or for `script`. `program` is an extended regular
expression for the whole of a process's name, which Linux cuts to 15 characters.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from shlex import quote

_HEADING, _DETAILS = "==process== ", "==details=="

# A path that the process's own root lacks is taken as the host's: it may have read it before a chroot.
_FUNCTIONS = r"""
arguments() { tr '\n\0' ' \n' <"$process/cmdline"; }
environment() { tr '\n\0' ' \n' <"$process/environ"; }
path_in_process() {
  case $1 in /*) set -- "$1" "$process/root$1" ;; *) set -- "$1" "$process/cwd/$1" ;; esac
  if [ -e "$2" ]; then printf '%s\n' "$2"; else printf '%s\n' "$1"; fi
}"""

_DESCRIBE = rf"""
echo "{_HEADING}${{process##*/}}"
sed -n 's/^PPid:[[:space:]]*/parent /p' "$process/status"
echo "cgroup $(grep -E '^0::|name=systemd' "$process/cgroup" | tail -n 1)"
echo "directory $(readlink "$process/cwd")"
arguments | wanted="^($wanted_arguments)$" awk '{{
  is_wanted = $0 ~ ENVIRON["wanted"]
  print "argument " (is_wanted || (takes_value && !/^-/) ? $0 : "")
  takes_value = is_wanted && /^-[^=]*$/
}}'
environment | grep -E "^($wanted_variables)=" | sed 's/^/variable /'
echo {_DETAILS}"""


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int | None
    cgroup: str  # The line that names its systemd unit or its container.
    directory: str  # Where it works, as it sees that.
    arguments: tuple[str, ...]  # The program first. Those that were not asked for are empty.
    environment: Mapping[str, str] = field(hash=False)
    details: str  # What the probe's `details` printed.


def is_running(program: str) -> str:
    """A command that succeeds if the program runs."""
    return f"grep -Eqsx {quote(program)} /proc/[0-9]*/comm"


def for_each_process(program: str, code: str, *, host_network: bool = False) -> str:
    """A loop that runs `code` with $process set to each one's folder under /proc.

    `host_network` leaves out those in a container that has a network of its own.
    """
    guard = '[ "$process/ns/net" -ef /proc/self/ns/net ] || continue\n' if host_network else ""
    found = f"$(grep -Elsx {quote(program)} /proc/[0-9]*/comm)"
    return f"for process in {found}; do\nprocess=${{process%/comm}}\n{guard}{code}\ndone"


def process_probe(
    program: str, *, arguments: str = "", variables: str = "", details: str = "", host_network: bool = False
) -> str:
    """A probe for `parse_processes`. Only what is asked for leaves the host, since the rest may be secret.

    `arguments` and `variables` are extended regular expressions, for whole arguments and for names.
    A flag that matches brings the value that follows it.

    `details` is shell code to run for each process. It can call `arguments` and `environment`, which print
    all of them, one to a line, and `path_in_process PATH`, which prints where the host finds that file.
    """
    wanted = f"wanted_arguments={quote(arguments or '^$')} wanted_variables={quote(variables or '^$')}"
    loop = for_each_process(program, f"{_DESCRIBE}\n{details}\necho", host_network=host_network)
    return f"{_FUNCTIONS}\n{wanted}\n{loop}"


def parse_processes(probed: str) -> list[Process]:
    _, *parts = re.split(rf"^{_HEADING}(\d+)$", probed, flags=re.MULTILINE)
    return [_process(int(pid), text) for pid, text in zip(parts[::2], parts[1::2], strict=True)]


def _process(pid: int, text: str) -> Process:
    """One that ended while it was being read has empty fields."""
    described, _, details = text.partition(f"\n{_DETAILS}")

    def said(label: str) -> list[str]:
        return re.findall(rf"^{label} (.*)$", described, re.MULTILINE)

    return Process(
        pid=pid,
        parent=next(map(int, said("parent")), None),
        cgroup="".join(said("cgroup")),
        directory="".join(said("directory")),
        arguments=tuple(said("argument")),
        environment=dict(line.partition("=")[::2] for line in said("variable")),
        details=details.strip("\n"),
    )
