"""What the hosts form together. Each public method answers one verb of the service's own tool."""

import json


class Quorum:
    """Needs a majority, has one leader, and can keep a lock for all its members."""

    def __init__(self, world, name, members, *, keeps_lock):
        self.name, self.members, self.keeps_lock = name, members, keeps_lock
        self.leader, self.hand_overs = members[0], 0
        self.on_standby = set()
        self.lock = None
        self._world = world

    def status(self):
        healthy = [name for name in self.members if self._world[name].is_healthy]
        if healthy and self.leader not in healthy:
            self.leader = healthy[0]
        return json.dumps({"leader": self.leader, "healthy": healthy, "standby": sorted(self.on_standby)})

    def hand_over(self, successor):
        self.leader = successor
        self.hand_overs += 1

    def standby(self, member):
        self.on_standby.add(member)

    def unstandby(self, member):
        if member in self.on_standby:
            self._world.observer.returning(self._world[member])
        self.on_standby.discard(member)

    def lock_read(self):
        return self.lock

    def lock_create(self, content):
        self.lock = self.lock or content
        return self.lock

    def lock_replace(self, run_id, content):
        if self.lock and self.lock.startswith(run_id):
            self.lock = content
            return "held"
        return ""

    def lock_remove(self, run_id):
        if self.lock and self.lock.startswith(run_id):
            self.lock = None


class Pool:
    """A load balancer's servers. Connections take a while to finish once a server is drained."""

    def __init__(self, world, name, members, balancer):
        self.name, self.members, self.balancer = name, members, balancer
        self.seconds_to_drain = 1.5
        self.idle_at = {}  # For each drained server.
        self._world = world

    def is_idle(self, member):
        return member in self.idle_at and self._world.clock.now >= self.idle_at[member]

    def status(self):
        return json.dumps({member: self._state_of(member) for member in self.members})

    def drain(self, member):
        self.idle_at.setdefault(member, self._world.clock.now + self.seconds_to_drain)

    def enable(self, member):
        if self.idle_at.pop(member, None) is not None:
            self._world.observer.returning(self._world[member])

    def _state_of(self, member):
        if member in self.idle_at:
            return "drained" if self.is_idle(member) else "draining"
        return "up" if self._world[member].is_healthy else "down"
