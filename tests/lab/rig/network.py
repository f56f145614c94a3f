"""A bridge in a network namespace with no route out, and the cables that join hosts to it."""

import ctypes
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from ipaddress import IPv4Address
from pathlib import Path

from .addresses import WORKSTATION
from .machine import NAME, execute

_NAMESPACES = Path("/run/netns")
_SWITCH = "switch"
_CLONE_NEWNET = 0x40000000


def namespace_path(name=_SWITCH):
    return _NAMESPACES / f"{NAME}-{name}"


def entering(name=_SWITCH):
    """The prefix that runs a command in the network namespace of a host, or of the bridge."""
    return ["nsenter", f"--net={namespace_path(name)}"]


def create():
    execute("ip", "netns", "add", namespace_path().name)
    _ip(_SWITCH, "link set lo up", f"link add br0 address {_mac(WORKSTATION)} type bridge", "link set br0 up")
    add_workstation_address(f"{WORKSTATION}/24")


def add_workstation_address(address_with_prefix):
    _ip(_SWITCH, f"address add {address_with_prefix} dev br0")


def attach(name, address, *, prefix=24, plugged_in=True):
    """Give a host a new network stack, so that no address or connection survives from its last boot."""
    namespace = namespace_path(name).name
    execute("ip", "netns", "add", namespace)
    _ip(
        _SWITCH,
        f"link add name {name} type veth peer eth0 netns {namespace} address {_mac(address)}",
        f"link set dev {name} master br0 {'up' if plugged_in else 'down'}",
    )
    _ip(name, f"address add {address}/{prefix} dev eth0", "link set eth0 up", "link set lo up")


def detach(name):
    _ip(_SWITCH, f"link delete dev {name}")
    execute("ip", "netns", "delete", namespace_path(name).name)


def set_cable(name, *, plugged_in):
    _ip(_SWITCH, f"link set dev {name} {'up' if plugged_in else 'down'}")


def destroy():
    deletions = [f"netns delete {path.name}\n" for path in _NAMESPACES.glob(f"{NAME}-*")]
    execute("ip", "-batch", "-", input="".join(deletions))


@contextmanager
def client_thread(client):
    """Run `client(stop)` in a thread on the lab's network. `stop` is an event, set when the block ends."""
    stop = threading.Event()
    with ThreadPoolExecutor(1, initializer=_move_this_thread_to_the_bridge) as executor:
        running = executor.submit(client, stop)
        try:
            yield running
        finally:
            stop.set()
        running.result()


def _move_this_thread_to_the_bridge():
    libc = ctypes.CDLL(None, use_errno=True)  # os.setns needs Python 3.12.
    with namespace_path().open() as namespace:
        if libc.setns(namespace.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _mac(address):
    return "02:00:" + IPv4Address(address).packed.hex(":")


def _ip(name, *commands):
    execute(*entering(name), "ip", "-batch", "-", input="\n".join(commands) + "\n")
