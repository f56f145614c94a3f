"""Which host an address or a name stands for."""

from collections import Counter
from collections.abc import Mapping, Set

from fabroll.hosts.survey import Survey


def places_of(survey: Survey, host: str) -> set[str]:
    """What the operator calls it, and if it has answered, what it calls itself."""
    own = survey.facts[host].names if host in survey.facts else ()
    return {host, survey.hosts[host].entry.login.address, *own}


def hosts_by_place(places: Mapping[str, Set[str]]) -> dict[str, str]:
    """A place that several hosts have, such as a bridge's address, is nobody's."""
    claims = Counter(place for own in places.values() for place in own)
    return {place: host for host, own in places.items() for place in own if claims[place] == 1}
