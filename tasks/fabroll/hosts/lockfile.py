"""The lock as a file on one host. It is under /var/lib so that it outlasts a reboot."""

from collections.abc import Sequence
from dataclasses import dataclass

from fabroll.hosts.host import Host
from fabroll.model.commands import script
from fabroll.model.errors import HostError

_PATH = "/var/lib/fabroll.lock"
_READ = '[ ! -e "$1" ] || { cat "$1" && echo; }'
LOCK_PROBE = f"[ ! -e {_PATH} ] || echo present"

# The link appears whole or not at all, and never replaces a file.
_CREATE = """\
umask 077
printf '%s' "$2" >"$1.$$" || exit
ln "$1.$$" "$1" 2>/dev/null
rm -f "$1.$$"
sync "$1" "${1%/*}"
cat "$1"\
"""

# The holder is read after the sync, which can outlast the run's patience and so its hold on the lock.
_REPLACE = """\
umask 077
printf '%s' "$3" >"$1.$$" && sync "$1.$$" || exit
case $(cat "$1" 2>/dev/null) in "$2"*) mv "$1.$$" "$1" && echo held ;; *) rm -f "$1.$$" ;; esac"""

_REMOVE = 'case $(cat "$1" 2>/dev/null) in "$2"*) rm -f "$1" ;; esac'


@dataclass(frozen=True)
class LockFile:
    host: Host
    guards: Sequence[str]
    path: str = _PATH

    @property
    def name(self) -> str:
        return f"{self.host.name}:{self.path}"

    def read(self) -> str | None:
        content = self.host.read(script("lock-read", _READ, self.path))
        return content.strip() if content else None

    def create(self, content: str) -> str:
        return self._change("lock-create", _CREATE, content)

    def replace(self, run_id: str, content: str) -> bool:
        return self._change("lock-replace", _REPLACE, run_id, content) == "held"

    def remove(self, run_id: str) -> None:
        self._change("lock-remove", _REMOVE, run_id)

    def _change(self, name: str, text: str, *arguments: str) -> str:
        output = self.host.change(script(name, text, self.path, *arguments))
        if not output.ok:
            raise HostError(self.host.name, f"cannot write {self.path}: {output.complaint}")
        return output.stdout.strip()
