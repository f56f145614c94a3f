"""A change to the cluster, as a record that can be journalled and undone by another process."""

from dataclasses import dataclass

from fabroll.model.commands import Command


@dataclass(frozen=True)
class Change:
    """With an `undo`, both commands must be safe to repeat, and `undo` safe when `command` never ran.

    A run can die between writing the record and acting on it, and `--resume` cannot tell which.
    """

    summary: str  # What now holds, as in "m1 is in standby".
    via: tuple[str, ...]  # Hosts that can run the commands; the first reachable one does.
    command: Command
    undo: Command | None = None  # None where nothing stays behind, as with a restart.
    by_hand: str = ""  # What a person would type to undo it, where `undo` is too long for that.


@dataclass(frozen=True)
class Outstanding:
    """A change that is not yet undone, with the host and the cluster that it was made for."""

    host: str
    cluster: str
    change: Change
