"""A member whose cluster cannot be told, and so cannot be known to spare it."""

from collections.abc import Sequence

from fabroll.clusters.etcd.codes import EtcdCode
from fabroll.clusters.etcd.discovery import Stray
from fabroll.clusters.etcd.quorum import NO_LEADER
from fabroll.extension import MEMBERSHIP, Cluster, Finding, Forecast, Turn


class UnreadableEtcd(Cluster):
    layer = MEMBERSHIP

    def __init__(self, stray: Stray) -> None:
        self._client, self._reason = stray.client, stray.reason
        self.members = [stray.client.host.name]
        self.name = f"etcd at {stray.client.layout.client_url} on {stray.client.host.name}"

    def forecast(self, batches: Sequence[Sequence[str]]) -> Forecast:
        return Forecast(self.may_leave(self.members))

    def may_leave(self, hosts: Sequence[str]) -> Sequence[Finding]:
        message = f"etcd is set up here, but no cluster that answers lists it: {self._reason}"
        return [EtcdCode.ETCD_UNREADABLE.finding(self.members[0], message)]

    def await_ready(self, turn: Turn) -> None:
        """Unless the operator has given it up, this is a resumed run that found it still starting."""
        if self._client.host.settings.allows(EtcdCode.ETCD_UNREADABLE, turn.host):
            turn.note(f"{self.name} could not be read before the restart, and is not waited for")
        else:
            turn.wait("etcd to answer", self._why_silent)

    def _why_silent(self) -> str | None:
        return None if self._client.status(self._client.layout.client_url).leader_id else NO_LEADER
