"""Asking members from one host, in whichever way turns out to work there."""

from collections.abc import Callable
from typing import TypeVar
from urllib.parse import urlsplit

from fabroll.clusters.etcd import ways
from fabroll.clusters.etcd.answers import Alarm, Member, Status, parse_alarms, parse_members, parse_status
from fabroll.clusters.etcd.layouts import Layout
from fabroll.clusters.etcd.ways import Call, Etcdctl, Gateway, Way
from fabroll.extension import (
    Command,
    Facts,
    Host,
    HostError,
    OutcomeUnknown,
    Unreachable,
    once_per_look,
    why_closed,
)

T = TypeVar("T")


class Client:
    """The gateway is quicker and needs no etcdctl, but it can be off, or refuse a certificate with a name."""

    def __init__(self, host: Host, facts: Facts, layout: Layout) -> None:
        self.host = host
        self.layout = layout
        identities = (layout.identities if layout.client_url.startswith("https:") else ()) or (None,)
        self._can_fetch = bool(facts.tools & {"curl", "python3"})
        gateways = [Gateway(facts, layout.ca, identity) for identity in identities if self._can_fetch]
        self._ways: list[Way] = [*gateways, *(Etcdctl(layout.ca, identity) for identity in identities)]

    @property
    def goes_down(self) -> bool:
        """Whether restarting the host, as the settings have it, restarts this etcd."""
        named = {unit.removesuffix(".service") for unit in self.host.settings.units}
        return self.host.settings.reboots or bool(named & self.layout.units)

    @once_per_look
    def status(self, url: str) -> Status:
        return self._ask(url, ways.STATUS, parse_status)

    @once_per_look
    def members(self, url: str) -> list[Member]:
        return self._ask(url, ways.MEMBERS, parse_members)

    @once_per_look
    def alarms(self, url: str) -> list[Alarm]:
        """The question goes through the Raft log, so a member that answers has a quorum and is up to date."""
        return self._ask(url, ways.ALARMS, parse_alarms)

    def move_leader(self, url: str, to: int) -> Command:
        return self._ways[0].command(url, ways.move_leader(to))

    def _ask(self, url: str, call: Call, parse: Callable[[str], T]) -> T:
        reasons: list[str] = []
        for way in (candidates := self._ways):
            try:
                answer = self._parse(url, way.ask(self.host, url, call), parse)
            except (Unreachable, OutcomeUnknown):
                raise
            except HostError as error:
                if not error.worth_retrying or len(candidates) == 1:
                    raise
                if not reasons and (closed := self._why_closed(url)):
                    raise HostError(self.host.name, closed) from None  # The other ways would only time out.
                reasons.append(error.finding.message)
            else:
                self._ways = [way]
                return answer
        raise HostError(self.host.name, "; ".join(dict.fromkeys(reasons)))

    def _parse(self, url: str, text: str, parse: Callable[[str], T]) -> T:
        try:
            return parse(text)
        except (ValueError, LookupError, TypeError):
            raise HostError(self.host.name, f"{url} does not answer as etcd: {text.strip()[:80]!r}") from None

    def _why_closed(self, url: str) -> str | None:
        parts = urlsplit(url)
        if not (self._can_fetch and parts.hostname and parts.port):
            return None
        return why_closed(self.host, parts.hostname, parts.port)
