import pytest

from fabroll.clusters.pacemaker.reading import read_status
from fabroll.clusters.pacemaker.status import Failure, FenceAction, Parent, Resource
from fabroll.model.errors import UsageError
from tests.unit.pacemaker.reading.outputs import codes, states


def read(body):
    return read_status(f'<?xml version="1.0"?>\n<crm_mon version="1.1.13">{body}</crm_mon>')


def resources(body):
    return read(f"<resources>{body}</resources>").resources


@pytest.mark.parametrize(
    ("attributes", "state"),
    [
        ('online="true"', "online"),
        ('online="false" standby="true"', "offline"),
        ('online="true" standby="true"', "standby"),
        ('online="true" standby_onfail="true"', "standby"),
        ('online="true" maintenance="true"', "maintenance"),
        ('online="false" pending="true"', "pending"),
        ('online="true" shutdown="true"', "shutdown"),
        ('online="true" unclean="true"', "unclean"),
        ("", "offline"),
    ],
)
def test_node_states(attributes, state):
    assert states(read(f'<nodes><node name="a" {attributes}/></nodes>')) == {"a": state}


def test_a_guest_is_known_by_either_attribute_and_left_out_when_offline():
    status = read("""<nodes>
        <node name="old" type="remote" container_id="vm1" online="true"/>
        <node name="new" type="remote" id_as_resource="vm2" online="true"/>
        <node name="off" type="remote" id_as_resource="vm3" online="false"/>
    </nodes>""")
    assert [(node.name, node.kind) for node in status.nodes] == [("old", "guest"), ("new", "guest")]


def test_nodes_in_the_history_are_not_members():
    assert read('<node_history><node name="gone"/></node_history>').nodes == ()


def test_former_spellings_are_brought_up_to_date():
    found = resources("""<clone id="ms" multi_state="true">
        <resource id="db" role="Slave" target_role="slave" resource_agent="ocf::linbit:drbd">
            <node name="a"/>
        </resource>
    </clone>""")
    parents = (Parent("ms", "clone", promotable=True),)
    assert found == (Resource("db", "Unpromoted", ("a",), "ocf:linbit:drbd", parents, kept_unpromoted=True),)


@pytest.mark.parametrize(
    ("attributes", "action"),
    [
        ('role="Starting"', "start"),
        ('role="Started" pending="Monitoring"', "monitor"),
        ('role="Started"', None),
    ],
)
def test_pending_actions(attributes, action):
    assert resources(f'<resource id="r" {attributes}/>')[0].pending == action


@pytest.mark.parametrize("spelling", ["orphaned", "removed"])
def test_only_active_orphans_are_kept(spelling):
    found = resources(f"""<resource id="here" role="Started" {spelling}="true"><node name="a"/></resource>
        <resource id="gone" role="Stopped" {spelling}="true"/>""")
    assert [(resource.id, resource.orphaned) for resource in found] == [("here", True)]


def test_a_bundle_is_promotable_if_its_roles_say_so():
    found = resources("""<bundle id="b"><replica id="0">
        <resource id="db" role="Promoted"/><resource id="b-podman-0" role="Started"/>
    </replica></bundle>""")
    assert [(r.promotable, r.is_bundle_part) for r in found] == [(True, False), (True, True)]


@pytest.mark.parametrize("spelling", ["stonith-enabled", "fencing-enabled"])
def test_cluster_options(spelling):
    status = read(f'<summary><cluster_options {spelling}="false" maintenance-mode="true"/></summary>')
    assert (status.fencing, status.maintenance_mode) == (False, True)


def test_without_a_dc_quorum_is_unknown():
    status = read('<summary><current_dc present="false"/></summary>')
    assert (status.dc, status.dc_printed, status.quorum, status.fencing) == (None, True, None, None)


def test_failures():
    status = read("""<failures>
        <failure op_key="my_vm_migrate_to_0" node="a" exitstatus="error" exitreason="none"/>
        <failure id="db_last_failure_0" node="b" exitstatus="error" exitreason="disk full" task="start"/>
        <failure id="odd" node="b"/>
    </failures>""")
    assert status.failures == (
        Failure("my_vm", "migrate_to", "a", "error"),
        Failure("db", "start", "b", "error: disk full"),
        Failure("odd", "action", "b", "error"),
    )


@pytest.mark.parametrize("spelling", ["state", "status"])
def test_fencing_that_has_not_succeeded(spelling):
    outcomes = {"a": "success", "b": "failed", "c": "pending"}
    events = "".join(
        f'<fence_event action="off" target="{n}" {spelling}="{o}"/>' for n, o in outcomes.items()
    )
    assert read(f"<fence_history>{events}</fence_history>").fence_actions == (
        FenceAction("off", "b", "failed"),
        FenceAction("off", "c", "pending"),
    )


def test_output_just_after_a_boot_is_a_status_without_nodes():
    status = read_status('<pacemaker-result><pacemakerd state="init"/><status code="0"/></pacemaker-result>')
    assert (status.nodes, status.complaint, codes(status)) == ((), None, {"no-nodes"})


def test_an_error_in_place_of_a_status_is_kept():
    status = read('<status code="102"><errors><error>Not\n connected</error></errors></status>')
    assert status.complaint == "Not connected"


def test_an_element_out_of_place_is_reported_however_deep_it_goes():
    nested = '<group id="g">' * 5000 + "</group>" * 5000
    assert read(f"<resources>{nested}</resources>").not_understood == ("<group> in <group>",)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<!DOCTYPE x [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;">]><crm_mon>&b;</crm_mon>', "declares entities"),
        (
            '$ cat x\n<!DOCTYPE x [<!ENTITY a SYSTEM "nothing.txt">]>\n<crm_mon>&a;</crm_mon>',
            "declares entities",
        ),
        ("<crm_mon><nodes>", "cut short"),
        ("<crm_mon><nodes></crm_mon>", "malformed: mismatched tag"),
        ("<crm_mon></crm_mon>\n<crm_mon></crm_mon>", "more than one XML document"),
        ("<cib><status/></cib>", "this is a CIB"),
        ('<?xml version="1.0"?><html/>', "root element is <html>"),
        ("<crm_mon><nodes><node/></nodes></crm_mon>", "<node> with no name"),
        ('<crm_mon><summary><resources_configured number="x"/></summary></crm_mon>', "holds no count"),
    ],
)
def test_xml_that_cannot_be_read_is_refused_with_the_cause(text, cause):
    with pytest.raises(UsageError, match=cause):
        read_status(text)
