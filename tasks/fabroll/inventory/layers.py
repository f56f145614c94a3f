"""Settings from each place that can give them, and the precedence among those places."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

from fabroll.inventory import values
from fabroll.inventory.ansible import Variables, first_set, readable
from fabroll.inventory.given import Given
from fabroll.inventory.settings import SPECS, Settings, flag_for
from fabroll.inventory.spelling import suggest
from fabroll.model.errors import UsageError


@dataclass(frozen=True)
class Choice:
    """One setting's parsed value."""

    value: Any
    origin: str


# What one place says, by setting. Layers merge with `|`, the strongest last.
Layer = dict[str, Choice]

_ALIASES = {alias: name for name, spec in SPECS.items() for alias in spec.aliases}
_PREFIX = "fabroll_"
_DEFAULTS = Settings()


def may_hold_secret(name: str) -> bool:
    """A command line often carries a token, and nothing marks where."""
    return SPECS[name].parse is values.hook


def choose(name: str, given: Given) -> Choice:
    return Choice(given.parsed(name, SPECS[name].parse, secret=may_hold_secret(name)), given.origin)


def require_settable_in_files(name: str, origin: str) -> None:
    if SPECS[name].scope == "flag":
        raise UsageError(f"{origin} holds for one run only; give it as {flag_for(name)}")


def from_flags(flags: Mapping[str, object]) -> Layer:
    for name in flags:
        if name not in SPECS:
            raise UsageError(f"unknown setting {name}{suggest(name, SPECS)}")
    return {
        name: choose(name, Given(value, flag_for(name))) for name, value in flags.items() if value is not None
    }


def from_config(config: Mapping[str, object]) -> Layer:
    found: dict[str, Given] = {}
    for key, value in config.items():
        spelling = str(key).replace("-", "_")
        name = _ALIASES.get(spelling, spelling)
        origin = f"fabroll.{key} in the configuration"
        if name not in SPECS:
            raise UsageError(f"unknown setting {origin}{suggest(spelling, [*SPECS, *_ALIASES])}")
        require_settable_in_files(name, origin)
        if value is not None:
            found[spelling] = Given(value, origin)
    return {
        name: choose(name, found[spelling])
        for name, spec in SPECS.items()
        for spelling in reversed((name, *spec.aliases))
        if spelling in found
    }


def check_variable_names(variables: Variables) -> None:
    for spelling, given in variables.items():
        if spelling.startswith(_PREFIX):
            name = spelling.removeprefix(_PREFIX)
            if name not in SPECS:
                raise UsageError(f"unknown setting {given.origin}{suggest(name, SPECS, prefix=_PREFIX)}")
            require_settable_in_files(name, given.origin)


def miscased(variables: Variables) -> tuple[str, ...]:
    """Warnings about names that would count if they were in lower case."""
    return tuple(
        f"{given.origin} has no effect; the variable is {spelling.lower()}"
        for spelling, given in variables.items()
        if not spelling.islower()
        and (spelling.lower() in _ALIASES or spelling.lower().startswith((_PREFIX, "ansible_")))
    )


def from_variables(variables: Variables, unused: Container[str]) -> Layer:
    """The `unused` settings are not even read, so a flag can stand in for a template."""
    return {
        name: choose(name, readable(given))
        for name, spec in SPECS.items()
        if name not in unused and (given := first_set(variables, _PREFIX + name, *spec.aliases))
    }


def value_of(layer: Layer, name: str) -> object:
    return layer[name].value if name in layer else getattr(_DEFAULTS, name)


def origin_of(layer: Layer, name: str) -> str:
    return layer[name].origin if name in layer else "the default"


def settings_of(layer: Layer) -> Settings:
    return Settings(**{name: choice.value for name, choice in layer.items()})


def origins_of(layer: Layer) -> dict[str, str]:
    return {name: choice.origin for name, choice in layer.items()}
