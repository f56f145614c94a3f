"""The ssh_config settings for one hop, as `ssh -G` works them out."""

import os
import pwd
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import paramiko

from fabroll.hosts.ssh.deadline import Deadline
from fabroll.hosts.ssh.openssh import ask_openssh
from fabroll.hosts.ssh.options import Hop
from fabroll.inventory.roster import Login
from fabroll.model.errors import Unreachable

SshSettings = defaultdict[str, list[str]]

# Both can end up in a shell, through ProxyCommand or Match exec.
_ADDRESS = re.compile(r"\w[\w.:%+/=-]*|:[\w.:%]+")
_USER = re.compile(r"\w[\w.@+:#\\-]*\$?")


def look_up(host: str, hop: Hop, deadline: Deadline) -> SshSettings:
    """Every setting by its lower-case name, with all its values."""
    arguments = tuple(_arguments(host, hop.login))
    main_file = hop.options.runtime_ssh_config or hop.options.user_ssh_config
    try:
        text = "\n".join(_config_lines(hop, main_file))
        # A file of our own, because ssh ignores $HOME and has no flag for a value that ssh_config may beat.
        with tempfile.NamedTemporaryFile(prefix="fabroll-ssh-") as file:
            Path(file.name).write_bytes(os.fsencode(text))
            answer = ask_openssh(host, ("ssh", "-G", "-T", "-F", file.name, *arguments), deadline)
    except (OSError, paramiko.SSHException) as error:
        raise Unreachable(host, f"cannot read ssh_config: {error}") from None
    if not answer.ok or "hostname " not in answer.stdout:
        complaint = answer.complaint.replace(file.name, main_file or "ssh_config")
        raise Unreachable(
            host, f"ssh rejects its configuration: {complaint}", "Correct it until `ssh` works."
        )

    settings: SshSettings = defaultdict(list)
    for line in answer.stdout.splitlines():
        name, _, value = line.partition(" ")
        values = re.split(" (?=[/~%])", value) if name.endswith("knownhostsfile") else [value]
        settings[name] += values
    as_written = "\n".join((text, *arguments))
    settings["userknownhostsfile"] = [_rehomed(path, as_written) for path in settings["userknownhostsfile"]]
    return settings


def _arguments(host: str, login: Login) -> Iterator[str]:
    if not _ADDRESS.fullmatch(address := login.address.removeprefix("[").removesuffix("]")):
        raise Unreachable(host, f"{login.address!r} is not a host name or address")
    if login.user:
        if not _USER.fullmatch(login.user):
            raise Unreachable(host, f"{login.user!r} is not a user name")
        yield from ("-l", login.user)
    if login.port:
        yield from ("-p", str(login.port))
    yield from (address, *login.ssh_arguments)  # In this order, a stray word cannot become the address.


def _config_lines(hop: Hop, main_file: str | None) -> Iterator[str]:
    options = hop.options
    if options.parsed_ssh_config is not None:
        yield from _rendered(options.parsed_ssh_config.lookup(hop.login.address))
    elif main_file and (options.runtime_ssh_config or Path(main_file).expanduser().is_file()):
        yield os.fsdecode(Path(main_file).expanduser().read_bytes())
    yield "Host *"
    if options.system_ssh_config and not options.runtime_ssh_config and options.parsed_ssh_config is None:
        yield f'Include "{options.system_ssh_config}"'
    if options.default_user:
        yield f'User "{options.default_user}"'
    if options.default_port:
        yield f"Port {options.default_port}"


def _rendered(settings: paramiko.SSHConfigDict) -> Iterator[str]:
    yield "IgnoreUnknown *"
    for name, value in settings.items():
        if name == "identityfile":
            yield from (f'{name} "{path}"' for path in value)
        elif not name.endswith("forward"):
            yield f"{name} {value or 'none'}"


def _rehomed(path: str, as_written: str) -> str:
    """Ssh has expanded `~` from the password database, where Fabric's users expect $HOME."""
    account_home = pwd.getpwuid(os.getuid()).pw_dir
    if path in as_written or Path(path).is_relative_to(Path.home() / ".ssh"):
        return path
    if Path(path).is_relative_to(account_home):
        return str(Path.home() / Path(path).relative_to(account_home))
    return path
