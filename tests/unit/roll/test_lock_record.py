"""How much of a large batch's changes the lock can list."""

import pytest

from fabroll.clusters.pacemaker.edits import CibLock
from fabroll.hosts.lockfile import LockFile
from fabroll.hosts.ssh.login_shell import login_line
from fabroll.hosts.wrapper import WrappedCommand
from fabroll.model.changes import Change, Outstanding
from fabroll.model.commands import Output
from fabroll.roll.lock_record import LockRecord

LONGEST_ARGUMENT = 128 * 1024 - 1


def listing(count, undo, **fields):
    change = Change("a server is in maint", ("lb",), ("hunter2",), (undo,), **fields)
    return LockRecord("run").listing([Outstanding("w1", "pool", change)] * count).encode()


@pytest.mark.parametrize(
    ("count", "listed", "in_full"), [(20, 20, True), (200, 200, False), (900, 350, False)]
)
def test_it_shortens_changes_before_it_leaves_any_out(count, listed, in_full):
    stored = listing(count, "x" * 2000, by_hand="enable it")

    claim = LockRecord.decode(stored)
    assert ("hunter2" in stored, bool(claim.left[0].change.undo)) == (False, in_full)
    assert (len(claim.left) >= listed, len(claim.left) + claim.unlisted) == (True, count)


@pytest.mark.parametrize("in_cib", [True, False])
@pytest.mark.parametrize("character", "x!'\"&<>%\\\n\x7f\u00e9\U0001f600", ids=ascii)
def test_it_fits_in_one_argument_however_the_operators_commands_are_escaped(character, in_cib, mocker):
    host = mocker.Mock(**{"change.return_value": Output(0)})
    lock = CibLock("cluster", mocker.Mock(ask=lambda call: call(host))) if in_cib else LockFile(host, ())

    lock.replace("run", listing(1000, character * 100))

    (command,) = host.change.call_args.args
    sent = login_line(WrappedCommand("w1", command, "may-prompt", terminal=True).argv)
    assert LONGEST_ARGUMENT / 8 < len(sent) < LONGEST_ARGUMENT
