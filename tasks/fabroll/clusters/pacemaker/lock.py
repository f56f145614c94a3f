"""The lock, as a resource template that nothing uses. cibadmin creates and swaps it atomically.

It is no cluster property, because a change to one makes the DC wait a second before it schedules anything.
"""

import string
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote, unquote
from xml.etree.ElementTree import Element, tostring

from defusedxml import ElementTree

from fabroll.clusters.pacemaker.edits import label
from fabroll.clusters.pacemaker.tools import Tools
from fabroll.extension import Command, Host, HostError, Output

_ID = "fabroll-lock"
_PATH = f"/cib/configuration/resources/template[@id='{_ID}']"
# Pacemaker 2.1.5 cuts a value short at some characters beyond ASCII, so those are percent-encoded.
_KEPT_AS_IS = string.punctuation.replace("%", " ")


@dataclass(frozen=True)
class CibLock:
    """cibadmin's exit statuses differ by version and collide, so a failure is settled by reading back."""

    name: str
    tools: Tools

    @property
    def guards(self) -> Sequence[str]:
        return tuple(self.tools.hosts)

    def read(self) -> str | None:
        return self.tools.ask(_read)

    def create(self, content: str) -> str:
        def create_on(host: Host) -> str:
            output = host.change(
                ("cibadmin", "--create", "--scope", "resources", "--xml-text", _xml(content))
            )
            if (held := _read(host)) is None:
                raise _error(host, output)
            return held

        return self.tools.ask(create_on)

    def replace(self, run_id: str, content: str) -> bool:
        def replace_on(host: Host) -> bool:
            output = host.change((*_if_held("--replace", run_id), "--xml-text", _xml(content)))
            if not output.ok and _is_held(host, run_id):
                raise _error(host, output)
            return output.ok

        return self.tools.ask(replace_on)

    def remove(self, run_id: str) -> None:
        def remove_on(host: Host) -> None:
            output = host.change(_if_held("--delete", run_id))
            if _is_held(host, run_id):
                raise _error(host, output)

        self.tools.ask(remove_on)


def _xml(content: str) -> str:
    agent = {"class": "ocf", "provider": "pacemaker", "type": "Dummy"}
    lock = Element("template", agent, id=_ID, description=quote(content, safe=_KEPT_AS_IS))
    return tostring(lock, encoding="unicode")


def _if_held(operation: str, run_id: str) -> Command:
    return ("cibadmin", operation, "--xpath", f"{_PATH}[starts-with(@description,'{label(run_id)}')]")


def _read(host: Host) -> str | None:
    # With a section that is always there, so that "no lock" is not a failure like any other.
    query = ("cibadmin", "--query", "--xpath", f"{_PATH} | /cib/configuration/crm_config")
    try:
        lock = ElementTree.fromstring(host.read(query)).find("template")
    except ElementTree.ParseError as error:
        raise HostError(host.name, f"cibadmin printed no XML: {error}") from None
    return None if lock is None else unquote(lock.get("description", ""))


def _is_held(host: Host, run_id: str) -> bool:
    held = _read(host)
    return held is not None and held.startswith(run_id)


def _error(host: Host, output: Output) -> HostError:
    return HostError(host.name, f"cannot write the lock in the CIB: {output.complaint}")
