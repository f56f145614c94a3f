"""Whether the members that stay can carry the cluster."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from fabroll.clusters.etcd.answers import Alarm, Member
from fabroll.clusters.etcd.codes import EtcdCode
from fabroll.extension import Finding, PeerCode

NO_LEADER = "it knows of no leader"


@dataclass(frozen=True)
class Health:
    member: Member
    host: str | None
    trouble: str | None = None
    alarms: Sequence[Alarm] = ()
    departure: Finding | None = None  # Its host is about to go down, or cannot say that it is not.

    @property
    def dependable(self) -> bool:
        return not (self.trouble or self.departure)


def judge(
    members: Sequence[Member], staying: Sequence[Health], leaving: Collection[str]
) -> Iterator[Finding]:
    """`staying` has the voting members that stay, and `leaving` the hosts that go."""
    voters = sum(not member.is_learner for member in members)
    host = next(iter(leaving)) if len(leaving) == 1 else None
    if voters == 1 and not staying:
        yield PeerCode.OUTAGE.finding(
            host, "it is etcd's only voting member, so etcd is away while it restarts"
        )
        return
    if staying and all(health.trouble == NO_LEADER for health in staying):
        yield EtcdCode.ETCD_NO_LEADER.finding(None, "etcd has no leader")
        return
    yield from why_undependable(staying)
    names = {member.id: str(member) for member in members}
    for alarm in dict.fromkeys(alarm for health in staying for alarm in health.alarms):
        yield EtcdCode.ETCD_ALARM.finding(
            None, f"{names.get(alarm.member_id, 'etcd')} has raised {alarm.name}"
        )
    left, quorum = sum(health.dependable for health in staying), voters // 2 + 1
    if left < quorum:
        who = "it" if host else ", ".join(leaving)
        message = (
            f"without {who}, {left} of etcd's {voters} voting members would be left, and it needs {quorum}"
        )
        yield EtcdCode.ETCD_NO_QUORUM.finding(host, message)


def why_undependable(healths: Sequence[Health]) -> Iterator[Finding]:
    for health in healths:
        if health.trouble:
            message = f"{health.member} is unhealthy: {health.trouble}"
            yield EtcdCode.ETCD_MEMBER_UNHEALTHY.finding(health.host, message)
        elif health.departure:
            yield health.departure
