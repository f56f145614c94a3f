"""A simulated cluster whose hosts have packages, and know --prepare from a patch."""

import pytest

from fabroll.model.commands import Output
from tests.simulation import World
from tests.simulation.machine import Job
from tests.simulation.shell import Shell

_HOSTS = ["m1", "m2", "m3"]


class _PatchableShell(Shell):
    def _packages(self):
        """Each patch raises the version."""
        state = self._world.state_after_patch if self._machine.patches else "installed"
        return f"native dpkg amd64\ndpkg app amd64 {1 + self._machine.patches} install ok {state}\n"

    def _job_start(self, name, body):
        machine = self._machine
        if name != "fabroll-prepare":
            super()._job_start(name, body)
        elif name not in machine.jobs:
            job = machine.jobs[name] = Job()
            self._world.prepared.append(machine.name)
            outcome = self._world.prepare_outcomes.get(machine.name, Output(0))
            machine.clock.after(5, lambda: setattr(job, "outcome", job.outcome or outcome))

    def _job_stop(self, name):
        job = self._machine.jobs[name]
        job.outcome = job.outcome or Output(143)


@pytest.fixture
def new_world(tmp_path_factory, monkeypatch):
    monkeypatch.setattr("tests.simulation.world.Shell", _PatchableShell)

    def make():
        world = World(tmp_path_factory.mktemp("state"), _HOSTS)
        world.add_quorum(_HOSTS).leader = "m3"
        world.add_pool(_HOSTS)
        world.prepared, world.prepare_outcomes, world.state_after_patch = [], {}, "installed"
        return world

    return make


@pytest.fixture
def world(new_world):
    return new_world()
