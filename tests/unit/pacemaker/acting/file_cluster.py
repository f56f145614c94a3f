"""A cluster that is only a CIB file: Pacemaker's real tools read it, and crm_simulate plays the daemons."""

import re
import shutil
import subprocess
from functools import partial
from xml.etree import ElementTree
from xml.etree.ElementTree import SubElement

from fabroll.clusters.pacemaker.cluster import Pacemaker
from fabroll.clusters.pacemaker.reading import read_status
from fabroll.model.commands import Output
from tests.lab.rig.software.cib import clone, group, operation, primitive
from tests.unit.stand_ins import Machine, Turn, survey_of

TOOLS = ("cibadmin", "crm_attribute", "crm_mon", "crm_resource", "crm_simulate")
_UTILITIES = "cat cp date env find grep mkdir mktemp mv rm seq sh sleep tail tee timeout true"

# A transition that meets a failure ends there, and the next one recovers from it.
_REACT = """\
for transition in first ${FAULTS:+second}; do
  crm_simulate -x "$LIVE" -S -O "$LIVE.next" $FAULTS >/dev/null 2>&1
  mv "$LIVE.next" "$LIVE"
done"""

_STAND_INS = {
    "react": _REACT,
    "cibadmin": """\
real-cibadmin "$@" || exit
case "$CIB_file $*" in "$LIVE --query"* | *fabroll-lock*) ;; "$LIVE "*) react ;; esac""",
    "corosync-quorumtool": 'printf %s "$VOTES"',
    "corosync-cmapctl": "",
    "mariadb": 'printf "%s\\n" "Slave_IO_Running: Yes" "Slave_SQL_Running: ${REPLICATES:-Yes}"',
    "systemd-run": 'shift 2; exec "$@"',
    "systemctl": """\
[ "$1" != is-active ] || exit 3
[ "$1" = show ] || exit 0
shift 3
for unit; do
  printf '%s\\n' "Id=$unit" LoadState=loaded "ActiveState=$UNITS" "InvocationID=${INVOCATION:-$$}" ''
done""",
}


def find_tool(name):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin")


def dummy(name, *operations, **parameters):
    return primitive(name, "ocf:pacemaker:Dummy", *operations, **parameters)


def site(name="site"):
    return group(name, dummy(f"{name}-ip"), dummy(f"{name}-web"))


def database(agent="ocf:pacemaker:Stateful", **parameters):
    return clone(primitive("db", agent, operation("monitor", "3s"), **parameters), promotable="true")


def location(resource, node, score):
    return f'<rsc_location id="cli-{resource}-{node}" rsc="{resource}" node="{node}" score="{score}"/>'


def quorumtool(members, expected):
    rows = "".join(f"  {number}  1 node{number}\n" for number in members)
    return f"Expected votes: {expected}\nQuorum: {expected // 2 + 1}\nFlags: Quorate\n{rows}"


class FileCluster:
    """Nodes are a, b, c and so on, and the operator reaches them as A, B and C."""

    def __init__(self, folder, *resources, nodes="abc", constraints=(), scores=None, stickiness=100):
        self._folder, self._file = folder, folder / "cib.xml"
        (folder / "run").mkdir()
        self.environment = {
            "PATH": str(self._install_programs()),
            "TMPDIR": str(folder / "run"),
            "CIB_shadow_dir": str(folder),
            "LIVE": str(self._file),
            "VOTES": quorumtool(range(1, len(nodes) + 1), len(nodes)),
            "UNITS": "active",
        }
        self._write(resources, nodes, constraints, scores or {}, stickiness)
        self.environment["CIB_file"] = str(self._file)
        self.machines = {node.upper(): self._machine(node) for node in nodes}
        self.sh("react")

    def discover(self, hosts=None, **settings):
        settings.setdefault("mode", "services" if settings.keys() & {"resource", "units"} else "system")
        for machine in self.machines.values():
            machine.probed["pacemaker.cib"] = self._file.read_text()
        self.survey = survey_of([self.machines[host] for host in hosts or self.machines], **settings)
        (pacemaker,) = Pacemaker.discover(self.survey, ())
        return pacemaker

    def turn(self, host, **others):
        return Turn(self.survey, host, **others)

    def sh(self, script):
        output = self._run(("sh", "-ec", script))
        assert output.ok, output.complaint
        return output.stdout

    def set(self, node, name, value, lifetime="forever"):
        self.sh(f"crm_attribute --node {node} --name {name} --update={value} --lifetime {lifetime}; react")

    def set_property(self, name, value):
        self.sh(f"crm_attribute --name {name} --update {value}; react")

    def set_meta(self, resource, name, value):
        self.sh(f"crm_resource --resource {resource} --meta -p {name} -v {value}; react")

    def add_constraint(self, xml):
        self.sh(f"cibadmin --create --scope constraints --xml-text '{xml}'")

    def take_down(self, node):
        self.sh(f'crm_simulate -x "$LIVE" --node-down {node} -S -O "$LIVE"')

    def fail(self, resource, action, node):
        """Make that action fail from now on."""
        self.environment["FAULTS"] = f"--op-fail={resource}_{action}_0@{node}=1"

    def intercept(self, answer):
        """Every node now gives `answer(command, run)`, where `run(command)` is its true answer."""
        for machine in self.machines.values():
            machine.answer = partial(answer, run=self._run)

    def status(self):
        return read_status(self.sh("crm_mon -1 -r --output-as=xml"))

    def leaders(self):
        return {name: "".join(sorted(nodes)) for name, nodes in self.status().primaries.items()}

    def configuration(self):
        return self.sh("cibadmin --query --scope configuration")

    def leftovers(self):
        return [path.name for path in (self._folder / "run").iterdir()]

    def _machine(self, node):
        probed = {"pacemaker.node": node, "pacemaker.corosync": "totem { cluster_name: test }"}
        tools = frozenset({"systemd-run", "timeout"})
        return Machine(node.upper(), (), self._run, probed, tools)

    def _run(self, command):
        """With nothing on its path but Pacemaker's tools, a few utilities and the stand-ins."""
        argv = [re.sub(r"(?<![\w/])/run\b", f"{self._folder}/run", word) for word in command]
        done = subprocess.run(argv, env=self.environment, capture_output=True, text=True, timeout=60)
        return Output(done.returncode, done.stdout, done.stderr)

    def _install_programs(self):
        programs = self._folder / "bin"
        programs.mkdir()
        for name in (*TOOLS, *_UTILITIES.split()):
            (programs / (f"real-{name}" if name in _STAND_INS else name)).symlink_to(find_tool(name))
        for name, code in _STAND_INS.items():
            (programs / name).write_text(f"#!/bin/sh\n{code}\n")
            (programs / name).chmod(0o755)
        return programs

    def _write(self, resources, nodes, constraints, scores, stickiness):
        cib = ElementTree.fromstring(self.sh("real-cibadmin --empty"))
        cib.attrib |= {"have-quorum": "1", "dc-uuid": "1"}
        configuration = cib.find("configuration")
        configuration.find("resources").extend(resources)
        configuration.find("constraints").extend(map(ElementTree.fromstring, constraints))
        properties = {"stonith-enabled": "false"}
        _add(configuration.find("crm_config"), "cluster_property_set", "cib-bootstrap-options", properties)
        # crm_simulate counts a failed start as one failure, where a cluster counts it as fatal.
        defaults = {"resource-stickiness": stickiness, "migration-threshold": 1}
        _add(SubElement(configuration, "rsc_defaults"), "meta_attributes", "defaults", defaults)
        for number, name in enumerate(nodes, 1):
            SubElement(configuration.find("nodes"), "node", id=str(number), uname=name)
            online = {"in_ccm": "true", "crmd": "online", "join": "member", "expected": "member"}
            state = SubElement(cib.find("status"), "node_state", online, id=str(number), uname=name)
            if name in scores:
                transient = SubElement(state, "transient_attributes", id=str(number))
                _add(transient, "instance_attributes", f"status-{number}", {"master-db": scores[name]})
        self._file.write_bytes(ElementTree.tostring(cib))


def _add(parent, tag, set_id, pairs):
    element = SubElement(parent, tag, id=set_id)
    for name, value in pairs.items():
        SubElement(element, "nvpair", id=f"{set_id}-{name}", name=name, value=str(value))


def codes(findings, severity="error"):
    return {(finding.code, finding.host) for finding in findings if finding.severity == severity}
