"""Which of a unit's processes a restart has to end, among real ones that the test starts."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from fabroll.extension.old_processes import processes_to_end
from fabroll.hosts.systemd import parse_units
from fabroll.model.commands import Output
from tests.unit.stand_ins import Machine, survey_of, unit

LISTEN = "import os, socket; s = socket.create_server(('127.0.0.1', 0)); print(os.getpid(), flush=True); "
SERVER = shlex.join(["setsid", sys.executable, "-c", LISTEN + "import time; time.sleep(60)"])


def read_here(command):
    done = subprocess.run(command, capture_output=True, text=True)
    return Output(done.returncode, done.stdout, done.stderr)


@pytest.mark.parametrize(
    ("script", "is_the_service"),
    [
        (f"{SERVER} & wait", True),
        (f"({SERVER} & wait) & wait", True),
        (f"{SERVER} & exec sleep 60", False),  # As cron and its job.
        (f"({SERVER} & exec sleep 60) & wait", False),  # As cron behind a wrapper.
    ],
)
def test_a_listener_in_its_own_process_group(tmp_path, script, is_the_service):
    (wrapper := tmp_path / "start-app").write_text(f"#!/bin/sh\n{script}\n")
    wrapper.chmod(0o755)
    cgroup = Path("/proc/self/cgroup").read_text().splitlines()[-1].split(":", 2)[2]
    host = survey_of([Machine("w1", (), read_here)], units=("app",)).hosts["w1"]
    with subprocess.Popen([wrapper], stdout=subprocess.PIPE, start_new_session=True) as main:
        server = int(main.stdout.readline())
        try:
            (app,) = parse_units(unit("app", MainPID=main.pid, KillMode="process", ControlGroup=cgroup))
            found = {int(it.partition(":")[0]) for it in processes_to_end(host, app)}
        finally:
            os.kill(server, signal.SIGKILL)
            os.killpg(main.pid, signal.SIGKILL)

    assert found == ({main.pid, server} if is_the_service else {main.pid})
