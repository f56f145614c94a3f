"""The two ways to put a question to a member: its JSON gateway, and etcdctl."""

import json
from dataclasses import dataclass
from typing import Protocol

from fabroll.clusters.etcd.layouts import Identity
from fabroll.extension import Command, Facts, Host, HostError, http, script

# A static pod's image has an etcdctl where the host has none. It needs no library, so it runs from there.
# The environment is emptied because etcdctl refuses a flag that a variable also sets.
_ETCDCTL = """\
for etcdctl in $(command -v etcdctl) /usr/local/bin/etcdctl /opt/bin/etcdctl $(
  for comm in $(grep -lsx etcd /proc/[0-9]*/comm); do
    [ "${comm%comm}ns/net" -ef /proc/self/ns/net ] && echo "${comm%comm}root$(readlink "${comm%comm}exe")ctl"
  done
); do
  [ -x "$etcdctl" ] && exec env -i PATH="$PATH" ETCDCTL_API=3 "$etcdctl" "$@"
done
echo 'there is no etcdctl' >&2
exit 127"""

_GATEWAY_ROOTS = ("v3", "v3beta", "v3alpha")  # From 3.4 on, in 3.3, and before.
_UNCHECKED = ("--insecure-transport=false", "--insecure-skip-tls-verify")


@dataclass(frozen=True)
class Call:
    gateway_path: str
    etcdctl_words: tuple[str, ...]
    body: str = "{}"


STATUS = Call("maintenance/status", ("endpoint", "status"))
MEMBERS = Call("cluster/member/list", ("member", "list"))
ALARMS = Call("maintenance/alarm", ("alarm", "list"))


def move_leader(to: int) -> Call:
    body = json.dumps({"targetID": str(to)})
    return Call("maintenance/transfer-leadership", ("move-leader", f"{to:x}"), body)


class Way(Protocol):
    def ask(self, host: Host, url: str, call: Call) -> str: ...

    def command(self, url: str, call: Call) -> Command: ...


@dataclass
class Gateway:
    facts: Facts
    ca: str | None
    identity: Identity | None
    root: str = _GATEWAY_ROOTS[0]

    def ask(self, host: Host, url: str, call: Call) -> str:
        for root in dict.fromkeys((self.root, *_GATEWAY_ROOTS)):
            response = http.fetch(host, self.facts, self._request(url, root, call))
            if response.status == 200:
                self.root = root
                return response.body
            if response.status != 404:
                break
        said = " ".join(response.body.split())[:160]
        raise HostError(host.name, f"the gateway at {url} answers {response.status} {said}")

    def command(self, url: str, call: Call) -> Command:
        return http.request_command(self.facts, self._request(url, self.root, call))

    def _request(self, url: str, root: str, call: Call) -> http.Request:
        cert, key = (self.identity.cert, self.identity.key) if self.identity else (None, None)
        return http.Request(
            f"{url}/{root}/{call.gateway_path}", ca=self.ca, cert=cert, key=key, body=call.body
        )


@dataclass(frozen=True)
class Etcdctl:
    ca: str | None
    identity: Identity | None

    def ask(self, host: Host, url: str, call: Call) -> str:
        output = host.ask(self.command(url, call))
        if not output.ok:
            # Its last line has the error. The log lines before it carry the time, and so never read the same.
            reason = output.stderr.strip().rpartition("\n")[2] or output.complaint
            raise HostError(host.name, f"etcdctl at {url}: {reason}")
        return output.stdout

    def command(self, url: str, call: Call) -> Command:
        flags = [f"--endpoints={url}", "--write-out=json", "--dial-timeout=2s", "--command-timeout=5s"]
        if url.startswith("https:"):
            flags += [f"--cacert={self.ca}"] if self.ca else _UNCHECKED
            flags += [f"--cert={self.identity.cert}", f"--key={self.identity.key}"] if self.identity else []
        return script("etcdctl", _ETCDCTL, *flags, *call.etcdctl_words)
