"""Corosync's vote arithmetic: would the nodes that stay still be quorate?"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

# corosync-quorumtool's exit status has meant opposite things in different versions, so only its text counts.
QUORUM_PROBE = """\
corosync-quorumtool -p -s
corosync-cmapctl | grep -E '^(quorum\\.auto_tie_breaker_node|runtime\\.votequorum\\.[a-z]+_node_id) '
exit 0"""

_MEMBER = re.compile(r"^ *(\d+|0x[0-9a-f]+) +(\d+) +(?:(NR|N?A,N?V,N?MW) +)?(\S+)", re.MULTILINE)


@dataclass(frozen=True)
class Quorum:
    expected: int
    needed: int
    votes: Mapping[int, int]  # Of the nodes that are members now, by id.
    device_votes: int = 0
    device_backs: frozenset[int] = frozenset()  # The nodes that the quorum device is voting for.
    tie_breaker: int | None = None

    def why_lost_without(self, leaving: Collection[int]) -> str | None:
        """last_man_standing gets no credit: it lowers the bar only ten seconds after a node has gone."""
        staying = {node for node in self.votes if node not in leaving}
        votes = sum(self.votes[node] for node in staying)
        if staying and staying <= self.device_backs:
            votes += self.device_votes
        if self.tie_breaker is not None and votes * 2 == self.expected:
            if self.tie_breaker in staying:
                return None
            return f"half the votes would remain, without node {self.tie_breaker}, which breaks the tie"
        if staying and votes >= self.needed:
            return None
        return f"{votes} of {self.expected} votes would remain, and quorum needs {self.needed}"


def parse_quorum(text: str) -> Quorum | None:
    fields = dict(re.findall(r"^(Expected votes|Quorum|Flags): *(.*)$", text, re.MULTILINE))
    numbers = [re.match(r"\d+", fields.get(name, "")) for name in ("Expected votes", "Quorum")]
    rows = [(int(node, 0), int(votes), device) for node, votes, device, _ in _MEMBER.findall(text)]
    votes = {node: count for node, count, _ in rows if node}  # Node 0 is the quorum device.
    if not (numbers[0] and numbers[1] and votes):
        return None
    return Quorum(
        expected=int(numbers[0][0]),
        needed=int(numbers[1][0]),
        votes=votes,
        device_votes=sum(count for node, count, _ in rows if not node),
        device_backs=frozenset(node for node, _, device in rows if device.startswith("A,V")),
        tie_breaker=_tie_breaker(text, votes) if "AutoTieBreaker" in fields.get("Flags", "") else None,
    )


def _tie_breaker(text: str, members: Collection[int]) -> int:
    keys = dict(re.findall(r"^(\S+) \(\w+\) = (.*)$", text, re.MULTILINE))
    choice = keys.get("quorum.auto_tie_breaker_node", "lowest").strip()
    if listed := [int(node) for node in re.findall(r"\d+", choice)]:
        return next((node for node in listed if node in members), listed[0])
    end, pick = ("highest", max) if choice == "highest" else ("lowest", min)
    return int(keys.get(f"runtime.votequorum.{end}_node_id") or pick(members))
