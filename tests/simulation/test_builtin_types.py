"""The built-in cluster types, killed just before and after each change and journal write, and resumed."""

import random
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest

from fabroll.clusters.etcd import Etcd
from fabroll.clusters.haproxy import HAProxy
from fabroll.clusters.openshift import Masters
from fabroll.clusters.pacemaker.cluster import Pacemaker
from fabroll.model import events
from fabroll.model.commands import command_name
from fabroll.model.errors import UsageError
from fabroll.roll.journal import Journal
from tests.simulation import Killed, World, software
from tests.simulation.observer import Observer
from tests.simulation.shell import Shell
from tests.simulation.software import ADDRESSES, HOSTS
from tests.unit.haproxy.conftest import Pool
from tests.unit.pacemaker.acting.conftest import require_tools

_SECONDS_BEFORE_RESUMING = (0, 1.5, 30)  # So a reboot is found just begun, half done, and over.
_KILLS_UNLESS_SLOW = 20


@dataclass(frozen=True)
class Case:
    installed: tuple
    flags: dict
    restarted: tuple = ("system",)
    targets: tuple = HOSTS
    passed_by: tuple = ()

    @property
    def done(self):
        return [host for host in self.targets if host not in self.passed_by]

    def start(self, world, kill_at=None):
        return world.roll(self.targets, kill_at=kill_at, timeout=20, yes=True, **self.flags)


REBOOT = {"mode": "system"}
BALANCED = {"load_balancer": "lb"}
GENERIC = {"health_command": "check-health", "drain_command": "drain", "restore_command": "restore"}
MASTER_UNITS = software.ScriptedMasters.units
CASES = {
    "generic, patched and rebooted": Case((), {**REBOOT, **GENERIC, "while_drained": "upgrade"}),
    "generic, two units": Case((), {"units": "app,sidecar", **GENERIC}, ("app", "sidecar")),
    "etcd, rebooted": Case(("etcd",), REBOOT),
    "etcd, its unit": Case(("etcd",), {"units": "etcd"}, ("etcd",)),
    "etcd, its leader alone": Case(("etcd",), {**REBOOT, "allow": "no-peers"}, targets=("m3",)),
    "haproxy, rebooted": Case(("haproxy",), {**REBOOT, **BALANCED}),
    "haproxy, one unit": Case(("haproxy",), {"units": "app", **BALANCED}, ("app",)),
    "pacemaker, rebooted": Case(("site",), REBOOT),
    "pacemaker, a clone": Case(("web",), {"resource": "web"}, ("web",)),
    "native masters, rebooted": Case(("etcd", "haproxy", "masters"), {**REBOOT, **BALANCED}),
    "native masters, their units": Case(("etcd", "haproxy", "masters"), BALANCED, MASTER_UNITS),
    "active-passive masters, rebooted": Case(("master", "etcd"), REBOOT),
    "active-passive masters, the resource": Case(("master",), {}, ("master",), passed_by=("m2", "m3")),
}


class Programs:
    """What is too dear to set up for each kill."""

    def __init__(self, folder):
        self._folder, self._pacemakers = folder, {}
        self._haproxy = software.HAProxyPrograms(Pool(folder))

    def install(self, name, world):
        match name:
            case "etcd":
                return [software.ScriptedEtcd(world)]
            case "haproxy":
                return [software.ScriptedHAProxy(world, self._haproxy)]
            case "masters":
                return [software.ScriptedMasters(world)]
        pacemaker = software.ScriptedPacemaker(world, self._pacemaker_running(name))
        return [pacemaker, *([software.ScriptedPassiveMasters(world, pacemaker)] if name == "master" else [])]

    def close(self):
        self._haproxy.pool.close()

    def _pacemaker_running(self, resource):
        require_tools()
        if resource not in self._pacemakers:
            (folder := self._folder / resource).mkdir()
            self._pacemakers[resource] = software.PacemakerPrograms(folder, software.RESOURCES[resource]())
        return self._pacemakers[resource]


class SoftwareShell(Shell):
    def run(self, command, **options):
        world, host, name = self._world, self._machine.name, command_name(command)
        if not (installed := next((it for it in world.software if it.answers(name, command)), None)):
            return super().run(command, **options)
        super().run(("true",), **options)  # Takes the time, and fails where the host is away.
        world.look()
        if not installed.is_change(name, command):
            return installed.answer(host, name, command)
        world.process.reach(f"before {name} on {host}")
        output = installed.answer(host, name, command)
        world.changes.append((host, name))
        world.look()
        world.process.reach(f"after {name} on {host}")
        return output


class SoftwareObserver(Observer):
    def going_down(self, machine, what):
        super().going_down(machine, what)
        reasons = [it.relies_on(machine.name, what) for it in self._world.software]
        if self._world.drains_by_command and not machine.self_drained:
            reasons.append("--drain-command has not drained it")
        for reason in filter(None, reasons):
            self._broke(1, f"{what} on {machine.name} went down though {reason}")

    def look(self):
        harms = [it.harm() for it in self._world.software]
        if sum(not self._world[host].is_healthy or self._world[host].self_drained for host in HOSTS) > 1:
            harms.append("two hosts are away")
        if any(harms) and not self.broken_promises:
            self._broke(1, "; ".join(filter(None, harms)))


class SoftwareWorld(World):
    def __init__(self, state_home, case, programs):
        super().__init__(state_home, HOSTS)
        self.observer, self.drains_by_command = SoftwareObserver(self), "drain_command" in case.flags
        self.reboots, self._written_at = case.flags.get("mode") == "system", None
        self.software = [it for name in case.installed for it in programs.install(name, self)]
        self._keep_looking()

    def look(self):
        for installed in self.software:
            installed.follow_hosts()
        self.observer.look()

    def request(self, hosts=None, **options):
        request = super().request(hosts, cluster_types=(Pacemaker, HAProxy, Etcd, Masters), **options)
        return replace(request, connect=lambda name, login: SoftwareShell(self, login.address))

    @contextmanager
    def command(self, kill_at=None):
        really_write = Journal.write

        def write(journal, event, **options):
            self.process.check_alive()
            if self.clock.now != self._written_at:  # Or this is the moment after the last write.
                self.process.reach(f"before journalling {type(event).__name__}")
            really_write(journal, event, **options)
            self._written_at = self.clock.now
            self.process.reach(f"after journalling {type(event).__name__}")

        with super().command(kill_at), patch.object(Journal, "write", write), patch("os.fsync"):
            yield

    def memberships(self, host):
        found = {key: text for it in self.software for key, text in it.probed(host).items()}
        return {**found, "addresses": ADDRESSES.get(host, "192.0.2.20")}

    @property
    def hosts(self):
        return list(HOSTS)

    def out_of_service(self):
        return sorted(set(super().out_of_service()).union(*(it.withdrawn() for it in self.software)))

    def configuration(self):
        return [it.configuration() for it in self.software]

    def _keep_looking(self):
        self.look()
        self.clock.after(0.1, self._keep_looking)


@pytest.fixture(scope="module")
def programs():
    with TemporaryDirectory() as folder:  # pytest's own can be too long for a socket's path.
        programs = Programs(Path(folder))
        yield programs
        programs.close()


def finish(world, case):
    """One command has to be enough, since nothing is wrong but the kill."""
    try:
        result = world.roll(case.targets, resume=True)
    except UsageError as error:
        if "nothing to resume" not in str(error):
            raise
        if any(world[host].restarts for host in HOSTS):
            return  # It was killed with nothing left to do, which the caller checks.
        result = case.start(world)
    assert (result.outcome, sorted(result.done)) == ("done", case.done), result.reason


def from_elsewhere(world, case):
    world.move_to_another_machine()
    if len(case.targets) == 1:  # The lock cannot be read while the only host is down.
        world.clock.advance(30)


def take_over(world, case):
    from_elsewhere(world, case)
    with suppress(UsageError):  # There is nothing to take over, which the caller checks.
        result = world.roll(case.targets, resume=True, take_over=True, timeout=20, yes=True, **case.flags)
        if " abort " not in (result.next_command or ""):
            assert (result.outcome, sorted(result.done)) == ("done", case.done), result.reason
            return
        end_it(world, case)  # It was killed while it took its lock, or gave it back.
    if not any(world[host].restarts for host in HOSTS):
        case.start(world)


def end_it(world, case):
    from_elsewhere(world, case)
    checks = {name: value for name, value in case.flags.items() if name in (*GENERIC, *BALANCED)}
    result = world.abort(case.targets, **checks)
    assert result.exit_status == 0, (result.reason, result.findings)


def check(case, programs, kill_at=None, seconds_later=0, finish=finish):
    """Returns the moments of the first command."""
    with TemporaryDirectory() as state_home:
        world = SoftwareWorld(state_home, case, programs)
        before = world.configuration()
        with suppress(Killed):
            result = case.start(world, kill_at)
            assert (kill_at, result.outcome) == (None, "done"), (result.reason, result.findings)
        moments = world.process.moments
        if kill_at is not None:
            world.clock.advance(seconds_later)
            finish(world, case)
        world.clock.advance(5)  # For whatever a host has been told and has yet to do.

    assert world.observer.broken_promises == []
    assert all(world[host].is_healthy and set(world[host].restarts.values()) <= {1} for host in HOSTS)
    for host in HOSTS if finish is not end_it else ():
        assert world[host].restarts == Counter(case.restarted if host in case.done else ()), host
        assert world[host].patches == int("while_drained" in case.flags), host
    assert (world.locks(), world.out_of_service(), world.with_jobs()) == ({}, [], [])
    assert world.configuration() == before
    return moments


def kills(case, programs):
    moments = check(case, programs)
    wanted = [(at, it) for at, it in enumerate(moments) if " on " in it or "journalling" in it]
    return [(at, moment, later) for at, moment in wanted for later in _SECONDS_BEFORE_RESUMING]


def check_each(case, programs, chosen, finish=finish):
    for at, moment, later in chosen:
        try:
            check(case, programs, at, later, finish)
        except AssertionError as error:
            raise AssertionError(f"killed at {at}, {moment}, and resumed {later}s later: {error}") from error


@pytest.mark.parametrize("name", CASES)
def test_killed_at_some_moments(name, programs):
    chosen = random.Random(name).sample(kills(CASES[name], programs), _KILLS_UNLESS_SLOW)
    check_each(CASES[name], programs, chosen)


@pytest.mark.parametrize("way", [take_over, end_it])
@pytest.mark.parametrize("name", CASES)
def test_killed_and_finished_from_another_machine(name, way, programs, pytestconfig):
    count = 40 if pytestconfig.getoption("--slow") else 5
    check_each(CASES[name], programs, random.Random(name).sample(kills(CASES[name], programs), count), way)


def test_a_skip_does_not_leave_a_resource_disabled(tmp_path, programs):
    case = CASES["active-passive masters, the resource"]
    world = SoftwareWorld(tmp_path, case, programs)
    world.when(events.StepStarted, lambda: setattr(world.process, "dead", True), step="prove")
    with pytest.raises(Killed):
        case.start(world)
    world.clock.advance(30)

    result = world.roll(resume=True, skip=["m1"])

    assert [it.change.summary for it in result.left_changed] == ["master is being stopped and started"]


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_killed_at_every_moment(name, programs):
    check_each(CASES[name], programs, kills(CASES[name], programs))
