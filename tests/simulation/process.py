"""The life of one fabroll command, which can be cut short as `kill -9` would."""

from dataclasses import dataclass, field


class Killed(BaseException):
    """Raised again by whatever the dead process tries next, so that no clean-up takes effect."""


@dataclass
class Process:
    kill_at: int | None = None  # An index into `moments`.
    moments: list = field(default_factory=list)  # Before and after each change, and after each event.
    dead: bool = False

    def reach(self, moment):
        self.check_alive()
        self.dead = len(self.moments) == self.kill_at
        self.moments.append(moment)
        self.check_alive()

    def check_alive(self):
        if self.dead:
            raise Killed
