"""--only-if-needed: whether a host needs a reboot."""

import re

from fabroll.hosts.host import Host
from fabroll.model.commands import Output, script
from fabroll.model.errors import Refused
from fabroll.model.findings import Code, Rule

_NEED_PROBE = """\
if [ -e /etc/debian_version ]; then echo flag-file; [ ! -e /run/reboot-required ]
elif command -v zypper >/dev/null; then echo zypper; zypper needs-rebooting
elif command -v needs-restarting >/dev/null; then echo needs-restarting; needs-restarting -r
else echo 'it is not Debian or Ubuntu, and has neither needs-restarting nor zypper' >&2; exit 127
fi"""
_STATUS_FOR_YES = {"flag-file": 1, "zypper": 102, "needs-restarting": 1}
_NEED_LIMIT = 120  # dnf may first refresh its metadata.


class NeedCode(Code):
    REBOOT_NEED_UNKNOWN = Rule(
        "Install or mend needs-restarting (yum-utils) or zypper, or leave out --only-if-needed.",
        waivable=False,
    )


def needs_reboot(host: Host) -> bool:
    output = host.ask(script("reboot-needed", _NEED_PROBE), limit=_NEED_LIMIT)
    if (answer := read_answer(output)) is None:
        message = f"cannot tell whether it needs a reboot: {output.complaint}"
        raise Refused.over([NeedCode.REBOOT_NEED_UNKNOWN.finding(host.name, message)])
    return answer


def read_answer(output: Output) -> bool | None:
    probe, _, said = output.stdout.partition("\n")
    if probe not in _STATUS_FOR_YES or output.status not in (0, _STATUS_FOR_YES[probe]):
        return None
    # needs-restarting also exits 1 when it fails, so its yes has to be in words.
    if probe == "needs-restarting" and not output.ok:
        return True if re.search(r"reboot is (probably )?required", said, re.IGNORECASE) else None
    return not output.ok
