"""The master API's own word on whether it is ready."""

from collections.abc import Collection

from fabroll.clusters.openshift.facts import MasterFacts
from fabroll.extension import Facts, Host, http


def ready_url(master: MasterFacts, name: str) -> str:
    scheme = "https" if master.api_use_ssl else "http"
    return f"{scheme}://{http.bracketed(name)}:{master.api_port}/healthz/ready"


def why_not_ready(
    host: Host, facts: Facts, master: MasterFacts, floating: Collection[str] = ()
) -> str | None:
    """Asked at an address of the host itself, whatever its name resolves to, so no peer can answer for it."""
    own = [address for address in facts.addresses if address not in floating]
    address = master.ip if master.ip in own else next(iter(own), "127.0.0.1")
    return http.why_not_ok(
        host, facts, http.Request(ready_url(master, master.hostname), address, master.ca_file)
    )


def why_cluster_not_ready(host: Host, facts: Facts, master: MasterFacts, name: str) -> str | None:
    """At the cluster address. The certificate may not list a virtual IP, so the host's name stands in."""
    if name == master.cluster_hostname:
        return http.why_not_ok(host, facts, http.Request(ready_url(master, name), ca=master.ca_file))
    return http.why_not_ok(
        host, facts, http.Request(ready_url(master, master.hostname), name, master.ca_file)
    )
