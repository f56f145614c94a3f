"""What is kept of a CIB, and how long it makes us wait."""

import pytest

from fabroll.clusters.pacemaker.cib import parse_cib, seconds
from fabroll.clusters.pacemaker.client import Snapshot
from fabroll.clusters.pacemaker.status import Resource, Status

CIB = """\
<cib validate-with="pacemaker-2.3"><configuration>
  <op_defaults><meta_attributes><nvpair name="timeout" value="1min"/></meta_attributes></op_defaults>
  <nodes><node uname="a"><instance_attributes>
    <nvpair id="old" name="master-db:0" value="7"/><nvpair id="x" name="master-x" value="junk"/>
  </instance_attributes></node></nodes>
  <resources>
    <template id="slow" class="ocf" provider="heartbeat" type="Filesystem">
      <operations><op name="stop" timeout="10m"/></operations>
    </template>
    <group id="nfs">
      <meta_attributes><nvpair name="target-role" value="Stopped"/></meta_attributes>
      <primitive id="disk" template="slow"/>
      <primitive id="export" class="systemd" type="nfs">
        <meta_attributes><nvpair name="target-role" value="Stopped"/></meta_attributes>
        <meta_attributes score="5"><nvpair name="target-role" value="Started"/></meta_attributes>
        <meta_attributes score="5"><nvpair name="target-role" value="Stopped"/></meta_attributes>
      </primitive>
    </group>
    <master id="ms"><primitive id="db" class="ocf" provider="linbit" type="drbd">
      <instance_attributes><nvpair name="password" value="hunter2"/></instance_attributes>
      <operations>
        <op name="monitor" role="Master" interval="9s"/><op name="monitor" role="Slave" interval="30s"/>
        <op name="promote" timeout="90"/>
      </operations>
    </primitive></master>
  </resources>
</configuration><status><node_state uname="a"><transient_attributes><instance_attributes>
  <nvpair id="new" name="master-db" value="-INFINITY"/>
</instance_attributes></transient_attributes></node_state></status></cib>"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [("90", 90), ("90s", 90), ("2min", 120), ("1h", 3600), ("500ms", 0.5), ("PT1M30S", 90)],
)
def test_durations(text, expected):
    assert seconds(text) == expected


def test_primitives_inherit_from_templates_groups_and_defaults():
    cib = parse_cib(CIB)

    assert [(it.agent, it.restart_timeout, it.target_role) for it in cib.primitives.values()] == [
        ("ocf:heartbeat:Filesystem", 660, "Stopped"),
        ("systemd:nfs", 120, "Started"),
        ("ocf:linbit:drbd", 210, ""),
    ]
    assert (cib.primitives["db"].score_interval, cib.promoted_role) == (9, "Master")
    assert "hunter2" not in repr(cib)


def test_a_transient_score_beats_a_lasting_one_and_junk_is_not_positive():
    scores = parse_cib(CIB).scores

    assert (scores["db", "a"].value < 0, scores["db", "a"].id, scores["x", "a"].value) == (True, "new", 0)


@pytest.mark.parametrize(("enabled", "expected"), [(["disk", "export", "db"], 780), (["export", "db"], 210)])
def test_waits_last_as_long_as_the_slowest_group_may_take(enabled, expected):
    status = Status((), tuple(Resource(name, "Started") for name in enabled))

    assert Snapshot(status, parse_cib(CIB)).longest_restart == expected


@pytest.mark.parametrize("text", ["Signon to CIB failed", "<crm_mon/>"])
def test_what_is_no_cib(text):
    assert parse_cib(text) is None
