"""Whether the machine that answered is the host that was meant."""

import shlex

from paramiko.pkey import PKey, PublicBlob

from fabroll.hosts.ssh.certificates import CERTIFICATE_SUFFIX, RevokedAuthority, certificate_flaw
from fabroll.hosts.ssh.deadline import Deadline
from fabroll.hosts.ssh.endpoint import Trust
from fabroll.hosts.ssh.known_hosts import PublicKey, listed_name, read_known_keys
from fabroll.model.errors import HostKeyRejected

_IF_REVOKED = "Give the host a new key. A revoked one is never accepted."


class HostKeyJudge:
    """Judges one host for a whole run, so a key that was taken on trust cannot change unnoticed."""

    def __init__(self, host: str, trust: Trust, deadline: Deadline) -> None:
        self._host = host
        self._trust = trust
        self._name = listed_name(trust)
        self._known = read_known_keys(host, self._name, trust, deadline)
        self._pinned: PublicKey | None = None
        self._portless_keys: set[PublicKey] = set()
        if self._name != trust.name and not self._known.keys:  # Ssh, too, then tries the name alone.
            portless = read_known_keys(host, trust.name, trust, deadline)
            self._portless_keys = set(portless.keys)
            self._known.authorities |= portless.authorities
            self._known.revoked |= portless.revoked

    def preference(self, algorithm: str) -> tuple[bool, bool]:
        """A sort key that makes a host with several keys show one that can be checked."""
        kind = "ssh-rsa" if "rsa" in algorithm else algorithm.removesuffix(CERTIFICATE_SUFFIX)
        expected = [self._pinned] if self._pinned else [*self._known.keys, *self._portless_keys]
        is_expected_kind = any(key.kind == kind for key in expected)
        is_wanted_form = algorithm.endswith(CERTIFICATE_SUFFIX) == bool(self._known.authorities)
        return not is_expected_kind, not is_wanted_form

    def check(self, shown: PKey) -> None:
        key = PublicKey(shown.get_name(), shown.get_base64())
        if key in self._known.revoked:
            raise HostKeyRejected(self._host, f"its host key {key} is revoked", _IF_REVOKED)
        description = str(key)
        if shown.public_blob:
            flaw = self._certificate_flaw(key, shown.public_blob)
            if flaw is None:
                return
            description += f", whose certificate {flaw},"
        if key in self._known.keys or key in self._portless_keys or key == self._pinned:
            return
        if self._known.keys or self._pinned:
            raise self._changed(description)
        if not self._trust.accepts_unknown:
            raise self._unknown(description)
        self._pinned = key

    def _certificate_flaw(self, key: PublicKey, certificate: PublicBlob) -> str | None:
        try:
            return certificate_flaw(certificate, self._trust.name, self._known)
        except RevokedAuthority as authority:
            reason = f"its host key {key} is certified by {authority}, which is revoked"
            raise HostKeyRejected(self._host, reason, _IF_REVOKED) from None

    def _changed(self, key: str) -> HostKeyRejected:
        if self._pinned:
            reason = f"its host key changed during this run: {key} has replaced {self._pinned}"
            return HostKeyRejected(self._host, reason, "Find out why the key changed before going on.")
        file = next(iter(self._known.keys.values()))
        forget = shlex.join(("ssh-keygen", "-R", self._name, "-f", file))
        return HostKeyRejected(
            self._host,
            f"its host key has changed: {key} is not what {file} has for {self._name}",
            f"Find out why. If the new key is right, run `{forget}`, then add it to known_hosts.",
        )

    def _unknown(self, key: str) -> HostKeyRejected:
        return HostKeyRejected(
            self._host,
            f"its host key is unknown: {key} is not in known_hosts for {self._name}",
            "Check the fingerprint, then log in once with `ssh` to record it; "
            "or set `StrictHostKeyChecking accept-new` in ssh_config.",
        )
