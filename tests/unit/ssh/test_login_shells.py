"""A command reaches `sh` unchanged, whichever shell sshd gives it to."""

import os
import shutil
import subprocess

import pytest

from fabroll.hosts.ssh.login_shell import login_line

EVERY_BYTE = os.fsdecode(bytes(range(1, 256)))
WORDS = (
    EVERY_BYTE,
    "",
    "\\0041",
    "\\c",
    "a\\\\",
    "!!",
    "'1",
    "%s",
    "\n\n",
    "\u00e9" * 3000,
    "'" * 2000,
    "\n",
)


@pytest.mark.parametrize("shell", ["sh", "bash", "zsh", "ksh", "tcsh", "bsd-csh", "fish"])
def test_every_byte_arrives(shell, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    line = login_line(("printf", "%s|", *WORDS))

    done = subprocess.run([shell, "-c", line], capture_output=True, env={**os.environ, "HOME": str(tmp_path)})

    assert (done.stdout, done.stderr) == (os.fsencode("|".join(WORDS) + "|"), b"")


def test_the_line_holds_nothing_on_which_shells_disagree():
    line = login_line(("echo", *WORDS)).decode("ascii")

    assert line.isprintable()
    assert not any(disputed in line for disputed in ("!", "\\\\", "\\'"))
