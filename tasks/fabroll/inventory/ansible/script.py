"""An executable inventory, which prints JSON for `--list` and `--host NAME`."""

import os
import selectors
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from fabroll.inventory.ansible import files, json_document, limits, tree
from fabroll.inventory.ansible.documents import variables_in
from fabroll.inventory.ansible.statements import Hosts, HostVariables, Statement
from fabroll.inventory.given import without_credentials
from fabroll.model.errors import UsageError


def is_script(path: Path) -> bool:
    """The permission alone says little: on a shared or Windows drive every file has it."""
    if not (path.is_file() and os.access(path, os.X_OK)):
        return False
    with path.open("rb") as file:
        return file.read(4).startswith((b"#!", b"\x7fELF"))


def read(path: Path) -> Iterator[Statement]:
    listing = _ask(path, "--list")
    hosts: dict[str, None] = {}
    for statement in tree.parse(listing, str(path)):
        yield statement
        if isinstance(statement, Hosts):
            hosts |= dict.fromkeys(statement.names)
    if isinstance(listing, dict) and "hostvars" in (listing.get("_meta") or {}):
        return
    for host in hosts:
        answer = _ask(path, "--host", host)
        variables = variables_in(answer, f"the variables of {host}", str(path), str(path))
        yield HostVariables(str(path), host, variables)


def _ask(path: Path, *arguments: str) -> object:
    command = " ".join((str(path), *arguments))
    with tempfile.TemporaryFile() as complaints:
        try:
            text, status = _run([str(path.absolute()), *arguments], command, complaints)
        except OSError as error:
            raise UsageError(f"{path}: cannot run it: {error.strerror}; check its #! line") from None
        except subprocess.TimeoutExpired:
            raise UsageError(f"{command}: it did not finish within {limits.SCRIPT_SECONDS}s") from None
        if status != 0:
            raise UsageError(f"{command}: it exited with status {status}{_last_words(complaints)}")
    return json_document.parse(text, f"the output of {command}")


def _run(argv: list[str], command: str, complaints: IO[bytes]) -> tuple[str, int]:
    deadline = time.monotonic() + limits.SCRIPT_SECONDS
    with subprocess.Popen(
        argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=complaints
    ) as script:
        try:
            assert script.stdout
            text = files.decode(_read_bounded(script.stdout, deadline), f"the output of {command}")
            return text, script.wait(deadline - time.monotonic())
        finally:
            script.kill()


def _read_bounded(pipe: IO[bytes], deadline: float) -> bytes:
    """`communicate` would keep all of an endless output."""
    output = bytearray()
    with selectors.DefaultSelector() as selector:
        selector.register(pipe, selectors.EVENT_READ)
        while len(output) <= limits.FILE_BYTES:
            if time.monotonic() > deadline or not selector.select(deadline - time.monotonic()):
                raise subprocess.TimeoutExpired("", limits.SCRIPT_SECONDS)
            if not (chunk := os.read(pipe.fileno(), 2**16)):
                break
            output += chunk
    return bytes(output)


def _last_words(complaints: IO[bytes]) -> str:
    complaints.seek(max(0, complaints.seek(0, os.SEEK_END) - 4096))
    lines = complaints.read().decode(errors="replace").strip().splitlines()
    return f", saying {without_credentials(lines[-1])[:300]!r}" if lines else ""
