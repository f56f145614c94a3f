"""Throw-away clusters of hosts that really boot and reboot, on a network with no route out."""

from .image import DEFAULT_SUITE, SUITES
from .lab import Lab
from .lifecycle import running_lab
from .machine import LabError
from .observer import Observation
from .prerequisites import why_unavailable

__all__ = ["DEFAULT_SUITE", "SUITES", "Lab", "LabError", "Observation", "running_lab", "why_unavailable"]
