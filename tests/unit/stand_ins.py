"""A survey and a turn for testing one cluster type without the roll."""

from dataclasses import dataclass, field

from fabroll.clusters.registry import Registry
from fabroll.hosts.facts import Facts
from fabroll.hosts.host import Host
from fabroll.hosts.survey import Survey
from fabroll.hosts.waiting import glance
from fabroll.inventory import description
from fabroll.inventory.roster import Entry, Login, Roster
from fabroll.inventory.settings import CORE_SETTINGS, Settings
from fabroll.model.commands import Output
from fabroll.model.errors import Failed, Unreachable, WaitExpired

REGISTRY = Registry.with_types()

_LOOKS_PER_WAIT = 5


@dataclass
class Machine:
    """A host's facts, and its shell: `answer(command)` gives the output of each command."""

    name: str
    addresses: tuple
    answer: object
    probed: dict = field(default_factory=dict)
    tools: frozenset = frozenset({"curl"})
    settings: dict = field(default_factory=dict)
    system_state: str = "running"
    reachable: bool = True
    commands: list = field(default_factory=list)

    def run(self, command, *, timeout, root=True, manner="alone", stdin=None):
        if not self.reachable:
            raise Unreachable(self.name, "no route to host")
        self.commands.append(command)
        if "fabroll-system" in command:
            return Output(0, f"SystemState={self.system_state}\n")
        return self.answer(command)


def unit(name, state="active", enabled="enabled", **properties):
    """What `systemctl show` prints of a service."""
    shown = {"Id": f"{name}.service", "LoadState": "loaded", "ActiveState": state, "UnitFileState": enabled}
    return "".join(f"{key}={value}\n" for key, value in (shown | properties).items())


def settings_of(**given):
    """Taken as they are, unparsed. Those of the built-in types may be among them."""
    known = REGISTRY.reader.known
    of_types = {it: given.pop(name, it.default) for name, it in known.items() if name not in CORE_SETTINGS}
    return Settings(**given, of_types=of_types)


def describe(flags, config, named=()):
    return description.describe(lambda: REGISTRY.roster(named, flags, config), REGISTRY.reader)


def survey_of(targets, *, peers=(), balancers=(), **settings):
    common = settings_of(**settings)
    machines = {machine.name: machine for machine in (*targets, *peers, *balancers)}
    entries = {
        name: Entry(name, Login(name), settings_of(**settings | one.settings))
        for name, one in machines.items()
    }
    groups = (tuple(entries[machine.name] for machine in group) for group in (targets, peers, balancers))
    facts = {
        name: Facts(True, None, name, one.addresses, True, False, one.tools, one.probed)
        for name, one in machines.items()
    }
    hosts = {name: Host(entries[name], machine) for name, machine in machines.items()}
    return Survey(Roster(common, *groups), hosts, facts, {})


class Turn:
    """A wait looks a few times, calls `meanwhile` after each miss, and never sleeps."""

    def __init__(self, survey, host, *, pending=(), done=(), leaving=()):
        self.host, self.pending, self.done, self.leaving = host, pending, done, leaving or [host]
        self.meanwhile = lambda saw: None
        self.notes, self.applied, self._made = [], [], []
        self._hosts = survey.hosts

    def apply(self, change, *, check=True):
        self.applied.append(change)
        if change.undo and change not in self._made:
            self._made.append(change)
        return self._run(change, change.command, check)

    def undo(self, change):
        self._run(change, change.undo, check=True)
        self._made = [made for made in self._made if made != change]

    def undo_all(self):
        for change in reversed(self.made()):
            self.undo(change)

    def made(self):
        return list(self._made)

    def wait(self, what, look, *, at_least=0, limit=None):
        for _ in range(_LOOKS_PER_WAIT):
            if (saw := glance(look)) is None:
                return
            self.meanwhile(saw)
        raise WaitExpired(f"{what}: {saw}")

    def note(self, text):
        self.notes.append(text)

    def _run(self, change, command, check):
        output = self._hosts[change.via[0]].change(command)
        if check and not output.ok:
            raise Failed(output.complaint)
        return output


def bring_back(cluster, turn):
    cluster.await_ready(turn)
    cluster.restore(turn)
    cluster.settle(turn)
