"""A host as an inventory writes it: a name that may hold ranges, then perhaps a port."""

import re
from collections.abc import Sequence
from itertools import product
from math import prod
from string import ascii_letters

from fabroll.inventory.addresses import is_ipv6, parse_port
from fabroll.inventory.ansible import limits
from fabroll.model.errors import UsageError

_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_ADDRESS_AND_PORT = re.compile(r"\[(.+)\]:([^:\[\]]*)")
_NUMBERS = re.compile(r"([0-9]{0,18}):([0-9]{1,18})(?::([1-9][0-9]{0,17}))?")
_LETTERS = re.compile(r"([a-zA-Z]):([a-zA-Z])(?::([1-9][0-9]{0,17}))?")
_LONGEST_NAME = 1000


def expand(written: str, place: str) -> tuple[tuple[str, ...], int | None]:
    """The names and the port in `m[01:03].example.com:2222`."""
    if len(written) > _LONGEST_NAME:
        raise UsageError(f"{place}: a host's name is longer than {_LONGEST_NAME:,} characters")
    try:
        name, port = _split_port(written)
        return _names(name), None if port is None else parse_port(port)
    except ValueError as cause:
        raise UsageError(f"{place}: bad host {written!r}: {cause}") from None


def _split_port(written: str) -> tuple[str, str | None]:
    bracketed = _ADDRESS_AND_PORT.fullmatch(written)
    if bracketed and (":" not in bracketed[1] or is_ipv6(_BRACKETS.sub("0", bracketed[1]))):
        return bracketed[1], bracketed[2]
    if _BRACKETS.sub("", written).count(":") == 1:
        name, _, port = written.rpartition(":")
        return name, port
    return written, None


def _names(name: str) -> tuple[str, ...]:
    choices: list[Sequence[str]] = []
    for index, piece in enumerate(_BRACKETS.split(name)):
        if "[" in piece or "]" in piece:
            raise ValueError("its brackets do not pair up")
        choices.append(_range(piece) if index % 2 else [piece])
        if prod(map(len, choices)) > limits.HOSTS:
            raise ValueError(f"it stands for more than {limits.HOSTS:,} hosts")
    return tuple(map("".join, product(*choices)))


def _range(written: str) -> Sequence[str]:
    found: Sequence[str]
    if numbers := _NUMBERS.fullmatch(written):
        first, last, stride = numbers.groups()
        width = len(first) if first.startswith("0") else 1
        if width > 1 and len(last) != width:
            raise ValueError("both ends of a zero-padded range must have the same length")
        # One past the limit is enough to have it refused.
        span = range(int(first or 0), int(last) + 1, int(stride or 1))[: limits.HOSTS + 1]
        found = [str(number).zfill(width) for number in span]
    elif letters := _LETTERS.fullmatch(written):
        first, last, stride = letters.groups()
        found = ascii_letters[ascii_letters.index(first) : ascii_letters.index(last) + 1 : int(stride or 1)]
    else:
        raise ValueError("a range must look like [1:3], [01:10], [a:c] or [1:9:2]")
    if not found:
        raise ValueError("a range must not end before it begins")
    return found
