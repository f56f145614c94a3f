"""Simulated hosts behind fabroll's public functions and its command line."""

from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import fabric
import pytest

import fabroll
from fabroll.cli.program import main
from fabroll.extension import THIS_MACHINE, Output, Unreachable
from fabroll.hosts.ssh import Connector
from tests.simulation import Killed, World
from tests.simulation.cluster_types import PoolType
from tests.simulation.shell import Shell

# No resolver knows these, should a command ever get past the simulation.
M1, M2, M3 = HOSTS = ["m1.invalid", "m2.invalid", "m3.invalid"]
BALANCER = "lb.invalid"
ONCE_EACH, NEVER = dict.fromkeys(HOSTS, 1), dict.fromkeys(HOSTS, 0)


class Pool(PoolType):
    """It knows its balancer, since one that is named with --load-balancer has to be an HAProxy."""

    @classmethod
    def discover(cls, survey, found):
        return [cls(survey.reach(BALANCER), "pool", HOSTS)]


@dataclass(frozen=True)
class Sent:
    host: str
    command: tuple
    stdin: str | None


class PublicWorld(World):
    """Only a change `via` THIS_MACHINE and the local hooks really run."""

    def __init__(self, state_home, hosts):
        super().__init__(state_home, hosts)
        self.sent, self.logins, self.open_connections = [], {}, []
        self.programs = {}  # A command's first word to a function of its `Sent` that gives the `Output`.

    @contextmanager
    def connected(self):
        real_shell = Connector.shell

        def shell(connector, name, login):
            self.logins[name] = login
            return real_shell(connector, name, login) if name == THIS_MACHINE else _Shell(self, login.address)

        with self.command(), patch.object(Connector, "shell", shell):
            self.observer.command_begins()
            yield

    def call(self, task=fabroll.rolling_restart, **options):
        """The task's result, also where an error carries it."""
        with self.connected():
            try:
                return task(**{"hosts": HOSTS, "on_event": self._hear, **options})
            except fabroll.FabrollError as error:
                if error.result is None:
                    raise
                return error.result

    def reboot(self, **options):
        return self.call(**{"mode": "system", "timeout": 30, **options})

    def resume(self, **options):
        return self.call(resume=True, **options)

    def command_line(self, *words):
        """The exit status of the `fabroll` command."""
        with self.connected(), patch("sys.argv", ["fabroll", *map(str, words)]), patch("gc.freeze"):
            try:
                main()
            except SystemExit as ended:
                return ended.code
        return 0

    def kill(self):
        self.process.dead = True

    def killed_at(self, kind, options, **fields):
        """Start a roll of reboots, and kill it at that event."""
        self.when(kind, self.kill, **fields)
        with pytest.raises(Killed):
            self.reboot(**options)

    def journals(self):
        return "".join(path.read_text() for path in sorted(self.state_home.glob("fabroll/*.jsonl")))


class _Shell(Shell):
    def __init__(self, world, name):
        self._world, self._machine, self._name = world, world.machines.get(name), name

    def run(self, command, *, stdin=None, **manner):
        self._world.check_alive()
        if not self._machine:
            raise Unreachable(self._name, "no such host is known")
        sent = Sent(self._name, command, stdin)
        self._world.sent.append(sent)
        if not (program := self._world.programs.get(command[0])) or not self._machine.answers:
            return super().run(command, stdin=stdin, **manner)
        output = program(sent) or Output(0)
        self._world.check_alive()
        return output

    @contextmanager
    def fabric_connection(self):
        connection = fabric.Connection(self._name)  # It is never opened.
        self._world.open_connections.append(connection)
        try:
            yield connection
        finally:
            self._world.open_connections.remove(connection)
