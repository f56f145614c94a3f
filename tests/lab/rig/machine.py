"""What every part of the lab needs from the machine under it: a folder, commands, locks and waiting."""

import fcntl
import shlex
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

NAME = "fabroll-lab"
CACHE = Path("/var/tmp") / NAME
STATE = CACHE / "running"
CHECKOUT = Path(__file__).resolve().parents[3]
PROGRAMS = Path(__file__).with_name("programs")


class LabError(Exception):
    """The lab could not do what it was asked."""


def execute(*argv, check=True, timeout=120, input="", env=None):
    """Run a command to its end and return its output."""
    argv = [str(word) for word in argv]
    done = subprocess.run(argv, input=input, env=env, capture_output=True, text=True, timeout=timeout)
    if check and done.returncode:
        raise LabError(f"{shlex.join(argv)} exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def eventually(condition, what=None, *, timeout=90, interval=0.1):
    """Return the first true result of `condition`. A command that fails means "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := condition():
                return last
        except LabError as error:
            last = error
        if time.monotonic() > deadline:
            raise LabError(f"waited {timeout} s for {what or condition}; last saw: {last}")
        time.sleep(interval)


def write(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


def mounts():
    """The path and file system type of each mount, oldest first."""
    rows = map(str.split, Path("/proc/self/mounts").read_text().splitlines())
    return [(Path(row[1]), row[2]) for row in rows]


def announce(message):
    print(f"lab: {message}", file=sys.stderr, flush=True)


@contextmanager
def exclusive(name):
    """Hold a machine-wide lock, which the kernel frees if this process dies."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            announce(f"waiting for the process that holds {lock.name}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
