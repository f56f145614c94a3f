"""A whole roll in one call, for showing fabroll where no lab can run."""

from tempfile import TemporaryDirectory

from .world import World

_HOSTS = ("m1.example.com", "m2.example.com", "m3.example.com")


def simulated_roll(listeners=(), *, mode="system", pace=0.0):
    """Roll a quorum of three behind a balancer, and return the RollResult.

    The roll lasts about 15 simulated seconds, each of which takes `pace` real ones.
    """
    with TemporaryDirectory() as state_home:
        world = World(state_home, pace=pace)
        world.add_quorum(_HOSTS, name="etcd")
        world.add_pool(_HOSTS, name="api", balancer="lb.example.com")
        units = {"units": "app"} if mode == "services" else {}
        return world.roll(listeners=listeners, mode=mode, health_command="check-health", **units)
