"""Changes to a Pacemaker cluster, most of them for the length of a block."""

import shlex
from contextlib import contextmanager
from xml.etree.ElementTree import tostring

from tests.lab.common import M1
from tests.lab.rig.software.cib import operation, primitive

AGENTS = "/usr/lib/ocf/resource.d/lab"

_SCRIPTED_AGENT = """\
#!/bin/sh
[ ! -e "/run/on-$1" ] || . "/run/on-$1"
exec /usr/lib/ocf/resource.d/pacemaker/Dummy "$@"
"""


def create(lab, scope, xml):
    text = xml if isinstance(xml, str) else tostring(xml, encoding="unicode")
    lab.on(M1, f"cibadmin --create --scope {scope} --xml-text {shlex.quote(text)}")
    return text


@contextmanager
def configured(lab, scope, xml):
    text = create(lab, scope, xml)
    lab.kind.wait_until_idle(lab)
    yield
    lab.on(M1, f"cibadmin --delete --scope {scope} --xml-text {shlex.quote(text)}")
    lab.kind.wait_until_idle(lab)


def location(resource, node, score):
    return f'<rsc_location id="cli-{resource}-{node}" rsc="{resource}" node="{node}" score="{score}"/>'


@contextmanager
def meta_attribute(lab, resource, name, value):
    attribute = f"crm_resource --resource {resource} --meta"
    lab.on(M1, f"{attribute} --set-parameter {name} --parameter-value {value}")
    lab.kind.wait_until_idle(lab)
    yield
    lab.on(M1, f"{attribute} --delete-parameter {name}")


@contextmanager
def attribute(lab, flags, value):
    lab.on(M1, f"crm_attribute {flags} --update {value}")
    lab.eventually(lambda: value in lab.on(M1, f"crm_attribute {flags} --query --quiet"))
    lab.kind.wait_until_idle(lab)
    yield
    lab.on(M1, f"crm_attribute {flags} --delete")


@contextmanager
def drop_in(lab, host, setting):
    """Add a line to the master's unit."""
    path = "/etc/systemd/system/origin-master.service.d/test.conf"
    lab.write(host, path, f"[Service]\n{setting}\n")
    lab.on(host, "systemctl daemon-reload")
    yield
    lab.on(host, f"rm {path} && systemctl daemon-reload")


@contextmanager
def bad_stop(lab, host, script):
    """Run a resource called `faulty` on the host. Its stop begins with `script`, and has three seconds."""
    for master in lab.masters:
        lab.write(master, f"{AGENTS}/Scripted", _SCRIPTED_AGENT, 0o755)
    faulty = primitive("faulty", "ocf:lab:Scripted", operation("stop", timeout="3s"))
    with configured(lab, "resources", faulty):
        with configured(lab, "constraints", location("faulty", host, "INFINITY")):
            lab.eventually(lambda: lab.kind.running_on(lab, "faulty") == [host])
        lab.on(host, f"echo {shlex.quote(script)} >/run/on-stop")
        yield
        lab.on(host, "rm /run/on-stop && crm_resource --cleanup --resource faulty")
        lab.kind.wait_until_idle(lab)
