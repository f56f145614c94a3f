"""What is left of a lock whose run is over, as on a host that was down at the time."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from fabroll.model.errors import FabrollError
from fabroll.model.findings import Finding
from fabroll.roll.found_runs import Found, FoundRun
from fabroll.roll.left_out import remove_records, write_record
from fabroll.roll.progress import OWN_CHANGES, PREPARATION
from fabroll.roll.so_far import split_place
from fabroll.roll.topology import Topology


def clear_remnants(topology: Topology, found: Found) -> list[Finding]:
    """A host that one of them lists as changed, and that may still be, gets a record first."""
    for remnant in found.runs:
        for host in set(_hosts_maybe_changed(topology, remnant)) - found.left_out.keys():
            write_record(topology.survey, remnant.record, remnant.what_it_says, host)
    return remove_records([*found.runs, *(it for it in found.records if it.gone_from)])


def _hosts_maybe_changed(topology: Topology, remnant: FoundRun) -> Iterator[str]:
    """The account may be long out of date, so a cluster that can see its own drains has the last word."""
    seen: dict[str, Mapping[str, str]] = {OWN_CHANGES: {}, PREPARATION: {}}  # These drain nothing.
    for cluster in (it for it in topology.clusters if it.sees_its_drains and remnant.what_it_says.changes):
        with suppress(FabrollError):
            seen[cluster.name] = cluster.out_of_service()
    # A host's own copy had the latest word on it, and whoever removed that has dealt with the host.
    dealt_with = {split_place(place)[0] for place in remnant.gone_from}
    for made in (it for it in remnant.what_it_says.changes if it.host):
        if made.host in seen[made.cluster] if made.cluster in seen else made.host not in dealt_with:
            yield made.host
