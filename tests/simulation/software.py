"""The unit tests' stand-ins for etcd, HAProxy, Pacemaker and OpenShift, installed on simulated hosts.

Each also says what its clients would see, from its own state and never from anything of fabroll's.
"""

import re
import shutil
from dataclasses import astuple, replace
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

from fabroll.model.commands import Output
from tests.lab.rig.software.cib import clone, primitive
from tests.unit.etcd.conftest import Site
from tests.unit.haproxy.fake_haproxy import FakeServer
from tests.unit.pacemaker.acting.file_cluster import FileCluster, dummy, quorumtool
from tests.unit.stand_ins import unit

from .machine import Unit

HOSTS = ("m1", "m2", "m3")
ADDRESSES = {host: f"192.0.2.{number}" for number, host in enumerate(HOSTS, 1)}


class Software:
    """Something on every host of a world."""

    units = ()

    def __init__(self, world):
        self.world = world
        for host in HOSTS:
            world[host].units |= {name: Unit() for name in self.units}

    def probed(self, host):
        """Its answers to the survey."""
        return {}

    def answers(self, name, command):
        return False

    def is_change(self, name, command):
        return False

    def answer(self, host, name, command):
        raise NotImplementedError

    def follow_hosts(self):
        """React to hosts that have gone or come."""

    def harm(self):
        """What is wrong for its clients at this moment, if anything."""

    def relies_on(self, host, what):
        """Why restarting `what` on the host would now be felt, if it would."""

    def withdrawn(self):
        """The hosts that it has been told not to use."""
        return set()

    def configuration(self):
        """All that has to be the same after a roll as before."""


class ScriptedEtcd(Software):
    """m3 leads."""

    units = ("etcd",)

    def __init__(self, world):
        super().__init__(world)
        self._site = Site()
        self._members = {member.name: member for member in self._site.etcd.members}

    def probed(self, host):
        return self._site.hosts[host].probed if host in HOSTS else {}

    def answers(self, name, command):
        return name in ("curl", "etcdctl", "connect") and any(
            word == "2379" or ":2379" in word for word in command
        )

    def is_change(self, name, command):
        return command[-1].endswith(("/transfer-leadership", "/kv/txn"))

    def answer(self, host, name, command):
        return self._site.hosts[host].answer(command)

    def follow_hosts(self):
        for host, member in self._members.items():
            machine = self.world[host]
            member.up = machine.state in ("running", "stopping") and machine.units["etcd"].state == "active"
            member.cut_off = not machine.is_up  # It answers for a while before it has found the others.
        voting = [member.id for member in self._members.values() if member.up and not member.cut_off]
        if voting and self._site.etcd.leader not in voting:
            self._site.etcd.leader = voting[0]

    def harm(self):
        if sum(member.up and not member.cut_off for member in self._members.values()) < 2:
            return "etcd has lost its quorum"
        return None

    def relies_on(self, host, what):
        if what in ("system", "etcd") and self._site.etcd.leader == self._members[host].id:
            return "it leads etcd"
        return None

    def configuration(self):
        return self._site.etcd.lock


class ScriptedMasters(Software):
    """OpenShift's native HA."""

    units = ("origin-master-api", "origin-master-controllers")

    def probed(self, host):
        shown = "\n".join(unit(name, MainPID=7) for name in self.units)
        return {"openshift.units": shown} if host in HOSTS else {}

    def answers(self, name, command):
        return name == "curl" and command[-1].endswith("/healthz/ready")

    def answer(self, host, name, command):
        return Output(0, "ok\n200") if self._serves(host) else Output(7, "", "curl: (7) no connection")

    def harm(self):
        return "two masters are away" if sum(map(self._serves, HOSTS)) < 2 else None

    def _serves(self, host):
        return self.world[host].is_healthy


class ScriptedPassiveMasters(ScriptedMasters):
    """The master that Pacemaker runs on one host."""

    units = ("origin-master",)

    def __init__(self, world, pacemaker):
        super().__init__(world)
        self._pacemaker = pacemaker

    def harm(self):
        return None  # Pacemaker's stand-in sees to that.

    def _serves(self, host):
        return super()._serves(host) and "master" in self._pacemaker.running_on(host)


class Remembering:
    """Real programs are too slow to run anew for each kill, so what they did in each state is kept."""

    def __init__(self):
        self._results = {}

    def run(self, state, *question):
        """The answer, and the state afterwards."""
        if (key := (state, *question)) not in self._results:
            self._results[key] = self._really_run(state, *question)
        return self._results[key]


class HAProxyPrograms(Remembering):
    """fabroll's own scripts, run on the socket of the unit tests' pool. A state is its servers."""

    def __init__(self, pool):
        super().__init__()
        self.pool = pool

    def _really_run(self, state, command):
        servers = self.pool.haproxy.servers
        servers.update(zip(list(servers), (FakeServer(*fields) for fields in state), strict=True))
        return self.pool.lb.answer(command), tuple(map(astuple, servers.values()))


class ScriptedHAProxy(Software):
    """On lb. A server in service always has connections, which end a second after it stops getting more."""

    def __init__(self, world, programs):
        super().__init__(world)
        world.add_hosts(["lb"])
        self._programs = programs
        self._servers = {host: FakeServer(f"{ADDRESSES[host]}:80") for host in HOSTS}
        self._last_used, self._next_check = {}, 0

    def probed(self, host):
        return self._programs.pool.lb.probed if host == "lb" else {}

    def answers(self, name, command):
        return name.startswith("haproxy-") or (name == "connect" and "80" in command)

    def is_change(self, name, command):
        return name == "haproxy-switch" or "set server " in command[-1]

    def answer(self, host, name, command):
        if name == "connect":
            server = next(host for host, address in ADDRESSES.items() if address in command)
            return Output(0) if self.world[server].is_healthy else Output(1, "", "refused")
        output, state = self._programs.run(tuple(map(astuple, self._servers.values())), command)
        self._servers = {host: FakeServer(*fields) for host, fields in zip(HOSTS, state, strict=True)}
        return output

    def follow_hosts(self):
        now = self.world.clock.now
        if checks := now >= self._next_check:
            self._next_check = now + 0.5
        for host, server in self._servers.items():
            if checks and server.state != "maint":
                server.health = "up" if self.world[host].is_healthy else "down"
            if self._gets_requests(host):
                self._last_used[host] = now
            server.connections = int(now < self._last_used[host] + 1)

    def harm(self):
        used = list(filter(self._gets_requests, HOSTS))
        if failing := [host for host in used if not self.world[host].is_healthy]:
            return f"HAProxy sends requests to {failing[0]}, which cannot answer"
        return "HAProxy is short of two servers" if len(used) < 2 else None

    def relies_on(self, host, what):
        server = self._servers[host]
        return f"HAProxy has it {server.status()}" if server.state != "maint" or server.connections else None

    def withdrawn(self):
        return {host for host, server in self._servers.items() if server.state != "ready"}

    def configuration(self):
        return [replace(server, connections=0, health="", downs=0) for server in self._servers.values()]

    def _gets_requests(self, host):
        return self._servers[host].state == "ready" and self._servers[host].health != "down"


class PacemakerPrograms(Remembering):
    """Pacemaker's real tools on the unit tests' cluster of files. A state is those files."""

    # These would make every state a new one.
    _COUNTERS = re.compile(r' (epoch|num_updates|last-rc-change|execution-date)="\d+"')
    _AUTHORS = re.compile(r' (cib-last-written|update-origin|update-client|update-user)="[^"]*"')

    def __init__(self, folder, resource):
        super().__init__()
        self.cluster, self._folder = FileCluster(folder, resource, nodes=HOSTS), folder
        self.first_state = self._state()

    def _really_run(self, state, online, command):
        shutil.rmtree(self._folder / "run")
        (self._folder / "run").mkdir()
        for name, text in state:
            (self._folder / name).parent.mkdir(exist_ok=True)
            (self._folder / name).write_text(text)
        self.cluster.environment["VOTES"] = quorumtool([HOSTS.index(host) + 1 for host in online], len(HOSTS))
        return self.cluster.machines["M1"].answer(command), self._state()

    def _state(self):
        files = [self._folder / "cib.xml", *sorted(filter(Path.is_file, self._folder.glob("run/**/*")))]
        texts = (self._COUNTERS.sub(r' \1="1"', self._AUTHORS.sub("", file.read_text())) for file in files)
        return tuple(zip((str(file.relative_to(self._folder)) for file in files), texts, strict=True))


RESOURCES = {
    "site": lambda: dummy("site"),
    "web": lambda: clone(dummy("web")),
    "master": lambda: primitive("master", "systemd:origin-master"),
}


class ScriptedPacemaker(Software):
    """One resource. In a roll that reboots nothing, each start of it counts as a restart on that host."""

    units = ("corosync", "pacemaker")

    def __init__(self, world, programs):
        super().__init__(world)
        self._programs, self._state, self._online = programs, programs.first_state, HOSTS
        self._fewest_instances = max(self._count_instances() - 1, 1)
        self._lock = None  # Kept apart from the CIB, since it has the run's id and would make each state new.

    def probed(self, host):
        if host not in HOSTS:
            return {}
        probed = {**self._programs.cluster.machines[host.upper()].probed, "pacemaker.cib": self._cib}
        return probed if host in self._online else {**probed, "pacemaker.node": ""}

    def answers(self, name, command):
        return name in ("cibadmin", "crm_mon", "crm_simulate", "rehearsal", "rm") or name.startswith("job-")

    def is_change(self, name, command):
        return name in ("job-start", "job-discard") or (name == "cibadmin" and "--query" not in command)

    def answer(self, host, name, command):
        if host not in self._online:
            return Output(102, "", "Transport endpoint is not connected")
        if name == "cibadmin" and "fabroll-lock" in " ".join(command):
            return self._answer_about_lock(*command[1:])
        before, output = self._starts(), self._run(command)
        for node, resource, _ in () if self.world.reboots else self._starts() - before:
            self.world[node].restarts[resource] += 1
            if its_unit := self.world[node].units.get(f"origin-{resource}"):
                its_unit.invocation += 1
        return output

    def follow_hosts(self):
        for host in HOSTS:
            machine = self.world[host]
            is_member = machine.state in ("running", "stopping") and machine.is_up
            if is_member != (host in self._online):
                self._online = tuple(sorted({*self._online} ^ {host}))
                event = "--node-up" if is_member else "--node-down"
                assert self._run(("sh", "-c", f'crm_simulate -x "$LIVE" {event} {host} -S -O "$LIVE"')).ok

    def harm(self):
        if len(self._online) < 2:
            return "Pacemaker has lost its quorum"
        count = self._count_instances()
        return f"Pacemaker's resource runs on {count} hosts" if count < self._fewest_instances else None

    def relies_on(self, host, what):
        if self.running_on(host) or host not in self.withdrawn():
            return "Pacemaker has not got it empty and in standby"
        return None

    def withdrawn(self):
        nodes = _parse(self._cib).iterfind("configuration/nodes/node")
        return {node.get("uname") for node in nodes if node.find(".//nvpair[@name='standby']") is not None}

    def configuration(self):
        configuration = ElementTree.tostring(_parse(self._cib).find("configuration"), encoding="unicode")
        files = [name for name, _ in self._state]
        return ElementTree.canonicalize(configuration, strip_text=True), self._lock, files

    def running_on(self, host):
        status, _ = self._programs.run(self._state[:1], HOSTS, ("crm_mon", "-1", "--output-as=xml"))
        resources = _parse(status.stdout).iterfind("resources//resource")
        return [it.get("id") for it in resources if it.find(f"node[@name='{host}']") is not None]

    @property
    def _cib(self):
        return self._state[0][1]

    def _count_instances(self):
        return sum(bool(self.running_on(host)) for host in self._online)

    def _starts(self):
        return {
            (node.get("uname"), resource.get("id"), start.get("call-id"))
            for node in _parse(self._cib).iterfind("status/node_state")
            for resource in node.iterfind(".//lrm_resource")
            for start in resource.iterfind("lrm_rsc_op[@operation='start']")
        }

    def _run(self, command):
        output, self._state = self._programs.run(self._state, self._online, command)
        return output

    def _answer_about_lock(self, operation, *arguments):
        if operation == "--query":
            return Output(0, f"<xpath-query>{self._lock or ''}<crm_config/></xpath-query>")
        holder = re.search(r"starts-with\(@description,'(.*)'\)", arguments[1])
        held = str(self._lock).replace("&quot;", '"')
        may = self._lock is None if operation == "--create" else f'description="{holder[1]}' in held
        if may:
            self._lock = None if operation == "--delete" else arguments[-1]
        return Output(0 if may else 105)


_parse = cache(ElementTree.fromstring)
