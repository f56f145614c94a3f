"""A master's facts: from the settings, then its openshift.fact, then its units, then defaults."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from fabroll.clusters.openshift import settings
from fabroll.clusters.pacemaker import is_member
from fabroll.extension import (
    SHOW_UNITS,
    Facts,
    Setting,
    Settings,
    Survey,
    Unit,
    parse_units,
    values,
    without_credentials,
)

T = TypeVar("T")

Layout = Literal["single", "split", "static-pods", "pacemaker"]

MASTER_RESTART = "/usr/local/bin/master-restart"
_DEPLOYMENT_TYPES = {
    "origin": "origin",
    "atomic-openshift": "openshift-enterprise",
    "openshift": "enterprise",
}
_METHODS: dict[Layout | None, str] = {"pacemaker": "pacemaker", "split": "native", "static-pods": "native"}
_CA_FILES = [
    f"/etc/{base}/master/{name}" for base in ("origin", "openshift") for name in ("ca-bundle.crt", "ca.crt")
]
_TELLING_FILES = ["/run/ostree-booted", MASTER_RESTART, *_CA_FILES]
_FACT_FILE = "/etc/ansible/facts.d/openshift.fact"

# systemd is slow to find that a unit is not there, so it is asked only about those that have a file.
_UNITS_PROBE = f"""\
set --
for prefix in {" ".join(_DEPLOYMENT_TYPES)}; do
  for unit in $prefix-master $prefix-master-api $prefix-master-controllers; do
    for folder in /etc/systemd/system* /run/systemd/* /usr/local/lib/systemd/system /usr/lib/systemd/system \\
      /lib/systemd/system; do
      [ -e "$folder/$unit.service" ] && set -- "$@" $unit && break
    done
  done
done
[ $# = 0 ] || {SHOW_UNITS} "$@"\
"""

PROBES = {
    "openshift.fact": f"[ -e {_FACT_FILE} ] && cat {_FACT_FILE}",
    "openshift.units": _UNITS_PROBE,
    "openshift.files": f"for file in {' '.join(_TELLING_FILES)}; do [ -e $file ] && echo $file; done",
}


@dataclass(frozen=True)
class MasterFacts:
    hostname: str
    ip: str | None
    public_hostname: str
    public_ip: str | None
    cluster_id: str
    deployment_type: str
    service_prefix: str
    atomic: bool
    containerized: bool
    api_port: int
    api_use_ssl: bool
    ca_file: str | None
    cluster_method: str | None
    cluster_hostname: str | None
    cluster_vip: str | None
    cluster_public_vip: str | None
    http_proxy: str | None  # Without any credentials, as is the next.
    https_proxy: str | None
    no_proxy: tuple[str, ...]
    master_count: int | None
    layout: Layout | None  # None where the host is no master.


def master_facts(survey: Survey) -> dict[str, MasterFacts]:
    """For every target and peer that answered."""
    roster = survey.roster
    hosts = [entry.name for entry in (*roster.targets, *roster.peers) if entry.name in survey.facts]
    sources = {host: _Sources(survey.hosts[host].settings, survey.facts[host]) for host in hosts}
    names = (*settings.cluster_hostnames(roster), *(it.hostname for it in sources.values()))
    own_hosts, count = tuple(dict.fromkeys(names)), settings.master_count(roster)
    listed = {*roster.groups.get("masters", ()), *roster.groups.get("new_masters", ())}
    return {
        host: it.facts(own_hosts, count, may_be_master=not roster.groups or host in listed)
        for host, it in sources.items()
    }


def surveyed_units(facts: Facts) -> dict[str, Unit]:
    return {unit.name: unit for unit in parse_units(facts.probed.get("openshift.units", ""))}


def fact_file(facts: Facts) -> dict[str, Any] | None:
    """None where it is there and cannot be read."""
    with suppress(ValueError, RecursionError):
        stored = json.loads(facts.probed.get("openshift.fact", "").removeprefix("\ufeff") or "{}")
        return stored if isinstance(stored, dict) else None
    return None


class _Sources:
    def __init__(self, given: Settings, facts: Facts) -> None:
        self._settings, self._facts, self._stored = given, facts, fact_file(facts) or {}
        self._units = surveyed_units(facts)
        self._files = facts.probed.get("openshift.files", "").split()
        self._method = given[settings.CLUSTER_METHOD] or self._from_file("cluster_method", values.text)
        self.hostname = self._get(settings.HOSTNAME) or facts.fqdn or next(iter(facts.addresses), "")

    def facts(
        self, own_hosts: tuple[str, ...], master_count: int | None, *, may_be_master: bool
    ) -> MasterFacts:
        prefix, atomic = self._prefix(), "/run/ostree-booted" in self._files
        layout = self._layout(prefix, may_be_master)
        ip = self._get(settings.IP) or next(iter(self._facts.addresses), None)
        containerized = self._get(settings.CONTAINERIZED, stored_as="is_containerized")
        generated = (self.hostname,) if self._get(settings.GENERATE_NO_PROXY) is False else own_hosts
        no_proxy = self._get(settings.NO_PROXY)
        http_proxy, https_proxy = self._get(settings.HTTP_PROXY), self._get(settings.HTTPS_PROXY)
        alone = self._from_file("ha", values.boolean) is False
        return MasterFacts(
            hostname=self.hostname,
            ip=ip,
            public_hostname=self._get(settings.PUBLIC_HOSTNAME) or self.hostname,
            public_ip=self._get(settings.PUBLIC_IP) or ip,
            cluster_id=self._get(settings.CLUSTER_ID) or "default",
            deployment_type=self._get(settings.DEPLOYMENT_TYPE) or _DEPLOYMENT_TYPES.get(prefix, prefix),
            service_prefix=prefix,
            atomic=atomic,
            containerized=bool(atomic or containerized or self._settings[settings.SYSTEM_CONTAINERS]),
            api_port=self._get(settings.API_PORT) or 8443,
            api_use_ssl=self._get(settings.API_USE_SSL) is not False,
            ca_file=self._settings.ca_file or next((path for path in _CA_FILES if path in self._files), None),
            cluster_method=self._method or _METHODS.get(layout),
            cluster_hostname=self._get(settings.CLUSTER_HOSTNAME),
            cluster_vip=self._get(settings.CLUSTER_VIP),
            cluster_public_vip=self._get(settings.CLUSTER_PUBLIC_VIP),
            http_proxy=http_proxy and without_credentials(http_proxy),
            https_proxy=https_proxy and without_credentials(https_proxy),
            no_proxy=tuple(dict.fromkeys((*no_proxy, *generated))) if no_proxy else generated,
            master_count=master_count
            or self._from_file("master_count", values.count)
            or (1 if alone else None),
            layout=layout,
        )

    def _get(self, setting: Setting[T | None], stored_as: str = "") -> T | None:
        given = self._settings[setting]
        return self._from_file(stored_as or setting.name, setting.parse) if given in (None, ()) else given

    def _from_file(self, name: str, parse: Callable[[object], T]) -> T | None:
        for section in map(self._stored.get, ("master", "common")):
            if isinstance(section, Mapping) and section.get(name) is not None:
                with suppress(ValueError):  # The installer writes "" for what is not set.
                    return parse(section[name])
        return None

    def _prefix(self) -> str:
        if not self._settings[settings.DEPLOYMENT_TYPE] and (
            stored := self._from_file("service_type", values.units)
        ):
            return stored[0]
        if deployment_type := self._get(settings.DEPLOYMENT_TYPE):
            return {"origin": "origin", "enterprise": "openshift"}.get(deployment_type, "atomic-openshift")
        present = sorted(
            (unit for unit in self._units.values() if unit.exists), key=lambda unit: not _in_use(unit)
        )
        return present[0].name.partition("-master")[0] if present else "origin"

    def _layout(self, prefix: str, may_be_master: bool) -> Layout | None:
        method = self._method
        master, api = (self._units.get(f"{prefix}-master{part}") for part in ("", "-api"))
        cib = self._facts.probed.get("pacemaker.cib", "") if is_member(self._facts) else ""
        if re.search(rf'type="{re.escape(prefix)}-master(\.service)?"', cib):
            return "pacemaker"
        if MASTER_RESTART in self._files:
            return "static-pods"
        if _in_use(api) or _in_use(master):
            return "split" if _in_use(api) else "single"
        declared = "master" in self._stored or (
            may_be_master and (method or self._settings[settings.DEPLOYMENT_TYPE])
        )
        if not declared:
            return None
        return (
            "pacemaker" if method == "pacemaker" else "split" if method or (api and api.exists) else "single"
        )


def _in_use(unit: Unit | None) -> bool:
    return unit is not None and unit.exists and (unit.enabled or unit.active_state != "inactive")
