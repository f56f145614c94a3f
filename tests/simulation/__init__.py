"""A cluster in memory, which the real roll drives. Its shells run nothing."""

from .demo import simulated_roll
from .process import Killed
from .world import World

__all__ = ["Killed", "World", "simulated_roll"]
