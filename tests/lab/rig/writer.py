"""A client that writes numbered rows throughout, and afterwards looks for every one that was acknowledged.

A store has `write(row)`, `rows()` and `leader()`, each of which raises OSError when it is not answered.
"""

import itertools
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from . import network
from .machine import LabError, eventually

_WRITE_INTERVAL = 0.1


@dataclass
class Writes:
    """`acknowledged` and `leaders` grow as the writer runs; `lost` is known once it has stopped."""

    acknowledged: list[int] = field(default_factory=list, repr=False)
    leaders: list[str] = field(default_factory=list)
    lost: list[int] | None = None

    @property
    def leader_changes(self):
        return len(self.leaders) - 1


@contextmanager
def writing(store):
    writes = Writes()
    with network.client_thread(lambda stop: _write_and_verify(store, writes, stop)) as client:
        eventually(lambda: writes.leaders or client.done(), "the first write")
        yield writes


def _write_and_verify(store, writes, stop):
    for row in itertools.count(time.time_ns()):  # Rows of an earlier writer must not stand in for lost ones.
        with suppress(OSError):
            store.write(row)
            writes.acknowledged.append(row)
            _note_leader(store, writes)
        if stop.wait(_WRITE_INTERVAL):
            break
    eventually(lambda: _verify(store, writes), "the rows to be readable")


def _note_leader(store, writes):
    with suppress(OSError):
        if (leader := store.leader()) and [leader] != writes.leaders[-1:]:
            writes.leaders.append(leader)


def _verify(store, writes):
    try:
        writes.lost = sorted(set(writes.acknowledged) - store.rows())
    except OSError as error:
        raise LabError(error) from error
    _note_leader(store, writes)
    return True
