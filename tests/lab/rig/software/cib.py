"""Build a Pacemaker configuration and put it on a disk, so that a cluster boots already configured."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

_PATH = "/var/lib/pacemaker/cib/cib.xml"

# Elect a DC at once, and place nothing until every node is there, so that each lab starts alike.
_WHILE_FORMING = {"dc-deadtime": "1s", "stop-all-resources": "true", "startup-fencing": "false"}
FINISH_FORMING = """cibadmin --delete --xml-text '<cluster_property_set id="forming"/>'"""


class Cib:
    def __init__(self, disk):
        # The host's own cibadmin knows the schema that its Pacemaker wants.
        self._root = ElementTree.fromstring(disk.shell("cibadmin --empty"))
        self._root.set("epoch", "1")
        schema = tuple(map(int, self._root.get("validate-with").removeprefix("pacemaker-").split(".")))
        self.promoted, self.unpromoted = (
            ("Promoted", "Unpromoted") if schema >= (3, 7) else ("Master", "Slave")
        )
        self._configuration = self._root.find("configuration")
        self._resources = self._configuration.find("resources")
        self._constraints = self._configuration.find("constraints")
        self._add_properties("forming", _WHILE_FORMING)
        defaults = SubElement(self._configuration, "rsc_defaults")
        _add_pairs(defaults, "meta_attributes", "rsc_defaults-options", {"resource-stickiness": "100"})

    def set_fencing(self, enabled):
        self._add_properties("cib-bootstrap-options", {"stonith-enabled": str(enabled).lower()})

    def add_node(self, number, name, attributes):
        node = SubElement(self._configuration.find("nodes"), "node", id=str(number), uname=name)
        _add_pairs(node, "instance_attributes", f"nodes-{number}", attributes)

    def add(self, *resources):
        self._resources.extend(resources)

    def colocate(self, resource, other, *, role=None):
        attributes = {"rsc": resource, "with-rsc": other, **({"with-rsc-role": role} if role else {})}
        name = f"{resource}-with-{other}"
        SubElement(self._constraints, "rsc_colocation", attributes, id=name, score="INFINITY")

    def order_one_way(self, first_action, first, then_action, then):
        attributes = {"first": first, "first-action": first_action, "then": then, "then-action": then_action}
        name = f"{first_action}-{first}-then-{then_action}-{then}"
        SubElement(self._constraints, "rsc_order", attributes, id=name, symmetrical="false")

    def install(self, disk):
        disk.write(_PATH, ElementTree.tostring(self._root, encoding="unicode"), 0o600)
        disk.shell(f"chown hacluster:haclient {_PATH}")

    def _add_properties(self, name, properties):
        _add_pairs(self._configuration.find("crm_config"), "cluster_property_set", name, properties)


def primitive(name, agent, *operations, **parameters):
    """`agent` is written as pcs has it, such as "ocf:heartbeat:IPaddr2" or "systemd:nginx"."""
    standard, *provider, agent_type = agent.split(":")
    element = Element("primitive", {"id": name, "class": standard, "type": agent_type})
    if provider:
        element.set("provider", *provider)
    if parameters:
        _add_pairs(element, "instance_attributes", f"{name}-instance_attributes", parameters)
    listed = SubElement(element, "operations")
    for attributes in operations or [operation("monitor", "10s")]:
        SubElement(listed, "op", attributes, id="{}-{name}-interval-{interval}".format(name, **attributes))
    return element


def operation(name, interval="0s", **attributes):
    return {"name": name, "interval": interval, **attributes}


def group(name, *members):
    element = Element("group", id=name)
    element.extend(members)
    return element


def clone(member, **meta):
    name = f"{member.get('id')}-clone"
    element = Element("clone", id=name)
    element.append(member)
    if meta:
        _add_pairs(element, "meta_attributes", f"{name}-meta_attributes", meta)
    return element


def _add_pairs(parent, tag, name, pairs):
    element = SubElement(parent, tag, id=name)
    for key, value in pairs.items():
        SubElement(element, "nvpair", id=f"{name}-{key}", name=key, value=value)
