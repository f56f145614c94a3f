"""One host: its power, its units, its files, and what can go wrong with it."""

import uuid
from collections import Counter
from dataclasses import dataclass, field

from fabroll.model.commands import Output

from .clock import Clock


@dataclass
class Unit:
    state: str = "active"
    invocation: int = 1
    has_job: bool = False
    enabled: bool = True
    serves: bool = True  # Whether the host is down without it.
    crashes: int = 0


@dataclass
class Job:
    outcome: Output | None = None  # None while it runs.


@dataclass
class Faults:
    # What becomes of a reboot or a restart: "obeyed", "no-status", "refused" or "ignored".
    request: str = "obeyed"
    dying_words: tuple = ()  # What it says for its boot id, in turn, while it shuts down.
    never_returns: bool = False
    returns_sick: bool = False
    fails_at_boot: tuple = ()  # Units.
    loses_mounts: tuple = ()
    no_boot_id: bool = False
    patch_status: int = 0
    need_probe: Output | None = None
    unreachable: bool = False
    broken: dict = field(default_factory=dict)  # A command's name to the Output or error that it gives.


@dataclass
class Machine:
    name: str
    clock: Clock = field(repr=False)
    seconds_to_stop: float = 1.0  # For all of which it answers as if nothing were happening.
    seconds_off: float = 1.0
    seconds_to_start: float = 0.5
    seconds_to_warm_up: float = 1.0
    seconds_to_patch: float = 2.0
    seconds_to_synchronise: float = 0.0
    state: str = "running"  # Or "stopping", "off" or "starting".
    boot_number: int = 1
    container: bool = False  # Then its boot id is the kernel's, and never changes.
    machine_id: str = ""
    kernel: str = "6.1.0-1"
    needs_reboot: bool = True
    patch_needs_reboot: bool = True
    shutdown_scheduled: bool = False
    reboot_timer: bool = False
    inhibitor: str | None = None
    sick_since: float | None = None
    warm_at: float = 0.0
    synchronised_at: float = 0.0
    has_initramfs: bool = True
    self_drained: bool = False  # By the operator's --drain-command.
    leads: bool = False  # As the operator's --leader-command says.
    units: dict = field(default_factory=lambda: {"app": Unit(), "sidecar": Unit()})
    further_addresses: list = field(default_factory=list)
    files: dict = field(default_factory=dict)
    jobs: dict = field(default_factory=dict)
    restarts: Counter = field(default_factory=Counter)  # By unit, with "system" for reboots.
    patches: int = 0
    faults: Faults = field(default_factory=Faults)

    def __post_init__(self):
        self.machine_id = self.machine_id or uuid.uuid5(uuid.NAMESPACE_DNS, self.name).hex

    @property
    def boot_id(self):
        return str(uuid.uuid5(uuid.NAMESPACE_DNS, f"{self.name} {0 if self.container else self.boot_number}"))

    @property
    def mounts(self):
        return [
            path for path in ("/", "/data") if self.boot_number == 1 or path not in self.faults.loses_mounts
        ]

    @property
    def answers(self):
        return self.state != "off" and not self.faults.unreachable

    @property
    def is_up(self):
        """Whether its services have started, well or not."""
        running = all(unit.state == "active" for unit in self.units.values() if unit.serves)
        return self.state in ("running", "stopping") and running and self.clock.now >= self.warm_at

    @property
    def is_healthy(self):
        return self.is_up and self.sick_since is None

    @property
    def is_leaving(self):
        restarting = any(unit.has_job for unit in self.units.values())
        return self.state == "stopping" or self.reboot_timer or restarting

    def fall_sick(self):
        self.sick_since = self.clock.now

    def mend(self):
        """Put right all that is wrong with it, as an operator would before resuming."""
        stranded = self.state == "off" and self.faults.never_returns
        self.faults, self.sick_since, self.shutdown_scheduled, self.inhibitor = Faults(), None, False, None
        for unit in self.units.values():
            unit.state = "active" if unit.state == "failed" else unit.state
        if stranded:
            self._power_on()

    def reboot(self):
        self.restarts["system"] += 1
        self.state, self.reboot_timer = "stopping", False
        self.clock.after(self.seconds_to_stop, self._power_off)

    def restart(self, name):
        unit = self.units[name]
        self.restarts[name] += 1
        unit.has_job = True

        def replace():
            unit.state, unit.invocation = "activating", unit.invocation + 1
            self.clock.after(self.seconds_to_start, finish)

        def finish():
            unit.state, unit.has_job = "failed" if name in self.faults.fails_at_boot else "active", False
            self._begin_to_serve()

        self.clock.after(self.seconds_to_stop, replace)

    def patch(self):
        self.patches += 1
        self.needs_reboot |= self.patch_needs_reboot
        status = self.faults.patch_status
        return Output(status, "E: dpkg was interrupted\n" if status else "3 upgraded, 0 newly installed\n")

    def _power_off(self):
        self.state, self.jobs = "off", {}
        if not self.faults.never_returns:
            self.clock.after(self.seconds_off, self._power_on)

    def _power_on(self):
        self.state, self.boot_number, self.needs_reboot = "starting", self.boot_number + 1, False
        self.kernel = f"6.1.0-{self.boot_number}"
        self.clock.after(self.seconds_to_start, self._finish_booting)

    def _finish_booting(self):
        self.state, self.synchronised_at = "running", self.clock.now + self.seconds_to_synchronise
        for name, unit in self.units.items():
            started = "active" if unit.enabled else "inactive"
            unit.state = "failed" if name in self.faults.fails_at_boot else started
            unit.invocation += 1
        self._begin_to_serve()

    def _begin_to_serve(self):
        self.warm_at = self.clock.now + self.seconds_to_warm_up
        self.sick_since = self.clock.now if self.faults.returns_sick else None
