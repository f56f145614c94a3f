"""Limits on what hosts inherit. A variable that is written once is read again for each host of its group."""

from collections import Counter
from collections.abc import Set

from fabroll.inventory.ansible.inventory import Inventory
from fabroll.model.errors import UsageError

VARIABLES = 50_000_000
CHARACTERS = 32_000_000
LONGEST_VALUE = 128 * 2**10  # Linux would take no more as an argument of a command.


def check_inheritance(inventory: Inventory, used: Set[str]) -> None:
    """Only the size of the `used` variables counts, since the values of the others are never looked at."""
    distinct = {id(variables): variables for stack in inventory.hosts.values() for variables in stack}
    heirs = Counter(id(variables) for stack in inventory.hosts.values() for variables in stack)
    if sum(len(variables) * heirs[key] for key, variables in distinct.items()) > VARIABLES:
        raise UsageError(f"{inventory.source}: its hosts are given more than {VARIABLES:,} variables in all")
    characters: Counter[str] = Counter()
    for key, variables in distinct.items():
        for given in (given for name, given in variables.items() if name in used):
            if (length := _length(given.value)) > LONGEST_VALUE:
                raise UsageError(f"{given.origin} is longer than {LONGEST_VALUE:,} characters")
            characters[given.origin] += length * heirs[key]
    if characters.total() > CHARACTERS:
        raise UsageError(
            f"{inventory.source}: counted for each host, its settings and logins come to more than "
            f"{CHARACTERS:,} characters; the largest part is {characters.most_common(1)[0][0]}"
        )


def _length(value: object) -> int:
    """Roughly as it would be written. JSON can be nested too deeply for recursion."""
    length, unmeasured = 0, [value]
    while unmeasured:
        item = unmeasured.pop()
        if isinstance(item, dict):
            unmeasured += (*item, *item.values())
        elif isinstance(item, list | tuple | set):
            unmeasured += item
        length += len(item) if isinstance(item, str | bytes) else 1
    return length
