"""What every kind of cluster asks about its members: who they are, and whether those that stay are fit."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from functools import partial

from fabroll.hosts.host import Host
from fabroll.hosts.parallel import each, gather_fresh
from fabroll.hosts.survey import Survey
from fabroll.hosts.systemd import read_system
from fabroll.hosts.waiting import glance
from fabroll.model.errors import HostError
from fabroll.model.findings import Code, Finding, Rule

Check = Callable[[Host], str | None]  # None if the host is fine, otherwise why not.


class PeerCode(Code):
    PEER_NOT_READY = Rule("Mend that host first: the cluster cannot spare another while it is unwell.")
    PEER_LEAVING = Rule("Let it come back, or cancel the shutdown with `shutdown -c`.")
    UNHEALTHY = Rule("It goes first, and the run ends if the restart does not cure it.", severity="warning")
    NO_PEERS = Rule("Name the other members too, or give them with --peers or --inventory.")
    OUTAGE = Rule("Choose a time when the service may be away.", severity="warning")


def check_peers(peers: Iterable[Host], why_not_ready: Check = lambda host: None) -> list[Finding]:
    """Each peer must be ready, and must not be about to go down."""
    return gather_fresh(*(partial(_check, peer, why_not_ready) for peer in peers))


def check_some_stay(members: Collection[str], batches: Iterable[Collection[str]]) -> list[Finding]:
    """For members that have no quorum or balancer to object."""
    if not any(len(batch) == len(members) > 1 for batch in batches):
        return []
    message = f"one batch would take {min(members)} and all its known peers down at once"
    return [PeerCode.NO_PEERS.finding(None, message, "Use a smaller --batch, or name the other members too.")]


def unwell(hosts: Iterable[Host], why_not_ready: Check) -> dict[str, str]:
    hosts = list(hosts)
    reasons = each(lambda host: glance(lambda: why_not_ready(host)), hosts)
    return {host.name: reason for host, reason in zip(hosts, reasons, strict=True) if reason}


def _check(peer: Host, why_not_ready: Check) -> list[Finding]:
    def not_ready(reason: str | None) -> list[Finding]:
        return [PeerCode.PEER_NOT_READY.finding(peer.name, f"it is not ready: {reason}")] if reason else []

    def leaving() -> list[Finding]:
        reason = read_system(peer).why_not_staying
        return [PeerCode.PEER_LEAVING.finding(peer.name, reason)] if reason else []

    try:
        return gather_fresh(leaving, lambda: not_ready(glance(lambda: why_not_ready(peer))))[:1]
    except HostError as error:
        return not_ready(error.finding.message)


def places_of(survey: Survey, host: str) -> set[str]:
    """What the operator calls it, and if it has answered, what it calls itself."""
    own = survey.facts[host].names if host in survey.facts else ()
    return {host, survey.hosts[host].entry.login.address, *own}


def hosts_by_place(places: Mapping[str, Set[str]]) -> dict[str, str]:
    """A place that several hosts have, such as a bridge's address, is nobody's."""
    owners = Counter(place for own in places.values() for place in own)
    return {place: host for host, own in places.items() for place in own if owners[place] == 1}
