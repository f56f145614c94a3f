import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def command(tmp_path):
    """Run the real `fab`, `invoke` or `fabroll`, by default in a folder with a one-line fabfile."""
    for name in ("fabfile.py", "tasks.py"):
        (tmp_path / name).write_text("from fabroll import ns\n")

    def run(program, *arguments, cwd=tmp_path, stdin="", env=None):
        done = subprocess.run(
            [Path(sys.executable).with_name(program), *map(str, arguments)],
            cwd=cwd,
            input=stdin,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run
