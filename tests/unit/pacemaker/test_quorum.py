"""corosync-quorumtool's text, and the arithmetic of leaving."""

import pytest

from fabroll.clusters.pacemaker.client import parse_quorum

_TEXT = """\
Quorum information
------------------
Date:             Fri Dec 25 14:30:00 2026
Quorum provider:  corosync_votequorum
Nodes:            {count}
Node ID:          1
Ring ID:          1.d
Quorate:          Yes

Votequorum information
----------------------
Expected votes:   {expected}
Highest expected: {expected}
Total votes:      {count}
Quorum:           {needed}  {blocked}
Flags:            {flags}

Membership information
----------------------
    Nodeid      Votes    Qdevice Name
{rows}
{keys}"""


def quorum(votes, expected, *, needed=None, flags="Quorate", state="NR", device=None, keys="", blocked=""):
    rows = [f"{node:>10} {count:>10} {state:>10} 10.0.0.{count}" for node, count in votes.items()]
    if device is not None:
        rows.append(f"{0:>10} {device:>10}            Qdevice{'' if device else ' (votes 1)'}")
    numbers = {"count": len(votes), "expected": expected, "needed": needed or expected // 2 + 1}
    return parse_quorum(
        _TEXT.format(rows="\n".join(rows), flags=flags, keys=keys, blocked=blocked, **numbers)
    )


def spareable(votes):
    return [node for node in votes.votes if votes.why_lost_without([node]) is None]


TWO, THREE = {1: 1, 2: 1}, {1: 1, 2: 1, 3: 1}
TIES = {"flags": "Quorate AutoTieBreaker"}
TWO_NODE = {"needed": 1, "flags": "2Node Quorate WaitForAll"}


@pytest.mark.parametrize(
    ("votes", "expected"),
    [
        pytest.param(quorum(THREE, 3), [1, 2, 3], id="three"),
        pytest.param(quorum(TWO, 3), [], id="one of three is down"),
        pytest.param(quorum({1: 1}, 3, blocked="Activity blocked"), [], id="inquorate"),
        pytest.param(quorum({1: 3, 2: 1, 3: 1}, 5), [2, 3], id="unequal votes"),
        pytest.param(quorum({"0x00000001": 1, "0x0000000a": 2}, 3), [1], id="hexadecimal ids"),
        pytest.param(quorum(TWO, 2), [], id="two with no help"),
        pytest.param(quorum(TWO, 2, **TWO_NODE), [1, 2], id="two_node"),
        pytest.param(quorum({1: 1}, 2, **TWO_NODE), [], id="two_node's survivor"),
        pytest.param(quorum(TWO, 2, **TIES), [2], id="lowest breaks ties"),
        pytest.param(
            quorum(TWO, 2, **TIES, keys="quorum.auto_tie_breaker_node (str) = highest"), [1], id="highest"
        ),
        pytest.param(
            quorum(THREE, 4, **TIES, keys="quorum.auto_tie_breaker_node (str) = 4 3"), [1, 2], id="listed"
        ),
        pytest.param(
            quorum({2: 1, 3: 1, 4: 1}, 4, **TIES, keys="runtime.votequorum.lowest_node_id (u32) = 1"),
            [],
            id="the tie-breaker is down",
        ),
        pytest.param(quorum(TWO, 3, flags="Quorate LastManStanding"), [], id="last_man_standing"),
        pytest.param(quorum(TWO, 3, state="A,V,NMW", device=1), [1, 2], id="device"),
        pytest.param(quorum(TWO, 3, state="A,NV,NMW", device=0), [], id="dead device"),
        pytest.param(
            quorum(TWO, 3, state="NA,NV,NMW", device=1), [], id="device that does not back the survivor"
        ),
    ],
)
def test_the_nodes_that_can_be_spared(votes, expected):
    assert spareable(votes) == expected


def test_the_reason_gives_the_arithmetic():
    assert quorum(THREE, 3).why_lost_without([1, 2]) == "1 of 3 votes would remain, and quorum needs 2"


@pytest.mark.parametrize("text", ["", "Cannot initialize QUORUM service", "Expected votes: 3\nQuorum: 2\n"])
def test_text_without_the_votes_is_not_read(text):
    assert parse_quorum(text) is None
