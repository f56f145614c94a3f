"""What an inventory says, whatever its format. Each `place` is a file, with the line where that is known."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fabroll.inventory.given import Given

Variables = Mapping[str, Given]


@dataclass(frozen=True)
class Group:
    place: str
    name: str
    parent: str | None = None


@dataclass(frozen=True)
class Hosts:
    place: str
    group: str
    names: tuple[str, ...]
    port: int | None = None
    variables: Variables = field(default_factory=dict)


@dataclass(frozen=True)
class GroupVariables:
    place: str
    group: str
    variables: Variables


@dataclass(frozen=True)
class HostVariables:
    place: str
    host: str
    variables: Variables


@dataclass(frozen=True)
class Ignored:
    """Something that is passed over, and that the operator should hear about."""

    place: str
    reason: str


Statement = Group | Hosts | GroupVariables | HostVariables | Ignored


def variable(name: str, value: object, place: str) -> Given:
    return Given(value, f"{name} at {place}")
