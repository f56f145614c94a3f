"""Corosync's membership and quorum, and the quorum device."""

from ..addresses import address_of, full_name


def install(disk, members, *, auto_tie_breaker, arbiter):
    quorum = ["provider: corosync_votequorum"]
    if arbiter:
        net = _section("net", f"host: {address_of(arbiter)}", "algorithm: ffsplit", "tls: off")
        quorum.append(_section("device", "model: net", "votes: 1", net))
    elif auto_tie_breaker:
        quorum.append("auto_tie_breaker: 1")
    elif len(members) == 2:
        quorum.append("two_node: 1")
    nodes = (
        _section(
            "node", f"name: {full_name(member)}", f"nodeid: {number}", f"ring0_addr: {address_of(member)}"
        )
        for number, member in enumerate(members, 1)
    )
    sections = [
        _section("totem", "version: 2", "cluster_name: masters", "crypto_cipher: none", "crypto_hash: none"),
        _section("logging", "to_syslog: yes"),
        _section("system", "sched_rr: no", "move_to_root_cgroup: no"),  # A container may do neither.
        _section("quorum", *quorum),
        _section("nodelist", *nodes),
    ]
    disk.write("/etc/corosync/corosync.conf", "\n".join(sections) + "\n")


def install_arbiter(disk):
    disk.write("/etc/default/corosync-qnetd", 'COROSYNC_QNETD_OPTIONS="-s off"\n')
    disk.enable("corosync-qnetd")


def _section(name, *entries):
    lines = (f"  {line}" for entry in entries for line in entry.splitlines())
    return "\n".join([f"{name} {{", *lines, "}"])
