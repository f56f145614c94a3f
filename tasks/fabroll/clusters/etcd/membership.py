"""Reaching each member of one cluster: from its own host if we have that, or else from another's."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar
from urllib.parse import urlsplit

from fabroll.clusters.etcd.answers import Alarm, Member, Status
from fabroll.clusters.etcd.client import Client
from fabroll.clusters.etcd.discovery import Found
from fabroll.extension import HostError, OutcomeUnknown, Unreachable

T = TypeVar("T")


class Membership:
    def __init__(self, found: Found, host_at: Mapping[str, str]) -> None:
        """`host_at` gives the host that has an address or a name."""
        self.members = list(found.members)  # As last listed.
        self.clients = found.clients
        self._host_at = host_at

    def refresh(self) -> None:
        """Members may be added, promoted or removed during a run."""
        self.members = self._ask_any(lambda member: self._ask(member, Client.members))

    def host_of(self, member: Member) -> str | None:
        if client := self.clients.get(member.id):
            return client.host.name
        places = (urlsplit(url).hostname or "" for url in (*member.peer_urls, *member.client_urls))
        return next((self._host_at[place] for place in places if place in self._host_at), None)

    def goes_down_with(self, member: Member) -> str | None:
        """Its host, unless restarting that leaves the member running."""
        client = self.clients.get(member.id)
        return None if client and not client.goes_down else self.host_of(member)

    def going(self, hosts: Iterable[str]) -> list[Member]:
        """The members that go down with these hosts."""
        return [member for host in hosts for member in self.members if self.goes_down_with(member) == host]

    def status(self, member: Member) -> Status:
        status = self._ask(member, Client.status)
        if status.member_id != member.id:
            raise HostError(str(member), f"member {status.member_id:x} answers at its URL")
        return status

    def alarms(self, member: Member) -> list[Alarm]:
        return self._ask(member, Client.alarms)

    def leader(self) -> Member:
        def ask(member: Member) -> Member:
            leader_id = self.status(member).leader_id
            if leader := next((one for one in self.members if one.id == leader_id), None):
                return leader
            raise HostError(str(member), "etcd has no leader")

        return self._ask_any(ask)

    def routes(self, member: Member) -> Iterator[tuple[Client, str]]:
        if client := self.clients.get(member.id):
            yield client, client.layout.client_url
        else:
            yield from ((client, url) for client in self.clients.values() for url in member.client_urls[:1])

    def _ask(self, member: Member, question: Callable[[Client, str], T]) -> T:
        error = HostError(str(member), "it has never started")
        for client, url in self.routes(member):
            try:
                return question(client, url)
            except (Unreachable, OutcomeUnknown) as trouble:  # The asking host's own, so another may do.
                error = trouble
        raise error

    def _ask_any(self, ask: Callable[[Member], T]) -> T:
        errors = []
        for member in sorted(self.members, key=lambda one: (one.is_learner, one.id not in self.clients)):
            try:
                return ask(member)
            except HostError as error:
                errors.append(error)
        raise errors[0]
