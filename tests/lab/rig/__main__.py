"""Boot a lab, run a command (by default a shell) on its network, and take the lab down."""

import argparse
import signal
import sys
import time

from .kinds import KINDS
from .lifecycle import running_lab
from .machine import LabError, announce


def main(argv):
    separator = argv.index("--") if "--" in argv else len(argv)
    arguments = _parser().parse_args(argv[:separator])
    command = argv[separator + 1 :] or ["bash"]
    for fatal in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(fatal, lambda number, _frame: sys.exit(128 + number))
    start = time.monotonic()
    with running_lab(arguments.kind, **dict(arguments.options)) as lab:
        announce(f"up after {time.monotonic() - start:.0f} s: {' '.join(lab.hosts)}")
        signal.signal(signal.SIGINT, lambda *_: None)  # From here on, Ctrl-C is the command's to handle.
        if not arguments.observe:
            return _run_on_this_terminal(lab, command)
        with lab.watch() as seen:
            seen.returncode = _run_on_this_terminal(lab, command)
        announce(seen)
        return seen.returncode


def _run_on_this_terminal(lab, command):
    return lab.popen(command, stdin=None, stdout=None, stderr=None).wait()


def _parser():
    parser = argparse.ArgumentParser(
        prog="python -m tests.lab.rig",
        usage="%(prog)s [--observe] up KIND [OPTION=VALUE ...] [-- COMMAND ...]",
        description=__doc__,
    )
    parser.add_argument("--observe", action="store_true", help="report what the cluster's clients saw")
    parser.add_argument("action", choices=["up"])
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("options", nargs="*", type=_option, help="such as suite=trixie nodes=2 fencing=true")
    return parser


def _option(text):
    name, value = text.split("=", 1)
    return name, int(value) if value.isdigit() else {"true": True, "false": False}.get(value.lower(), value)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except LabError as error:
        sys.exit(f"lab: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
