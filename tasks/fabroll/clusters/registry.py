"""The cluster types of a run, with the settings and finding codes that they bring."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from itertools import chain
from typing import Any

from fabroll.clusters.etcd import Etcd
from fabroll.clusters.generic import Generic
from fabroll.clusters.haproxy import HAProxy
from fabroll.clusters.openshift import Masters
from fabroll.clusters.pacemaker import Pacemaker
from fabroll.extension import ClusterType
from fabroll.inventory.layers import SettingsReader
from fabroll.inventory.roster import Login, Roster
from fabroll.inventory.selection import select
from fabroll.inventory.settings import CORE_SETTINGS, Setting, Settings
from fabroll.inventory.values import suggest
from fabroll.model.errors import UsageError
from fabroll.model.findings import Code

# In the order of discovery: a type can build on those before it.
BUILTIN: tuple[type[ClusterType], ...] = (Pacemaker, HAProxy, Etcd, Masters)

ENTRY_POINT_GROUP = "fabroll.cluster_types"
# Names that no setting may have.
_TASK_ARGUMENTS = ("hosts", "json", "report", "file", "node", "to", "run", "help", "context")
_PYTHON_ARGUMENTS = ("clusters", "on_event")


class Registry:
    def __init__(self, types: Mapping[type[ClusterType], str]) -> None:
        """`types` has what to call each one in a message. Generic takes the hosts that they leave."""
        self.types: list[type[ClusterType]] = [*types, Generic]
        # Those that a resumed run must have again. Not by module, which for a script may be __main__.
        self.added = {kind.__name__: title for kind, title in types.items() if kind not in BUILTIN}
        self._names: dict[str, tuple[object, str]] = {}  # What each name means, and whose it is.
        known = dict(CORE_SETTINGS)
        for name in (*_TASK_ARGUMENTS, *_PYTHON_ARGUMENTS, *known, *vars(Settings), "of_types"):
            self._register(f"the setting {name}", None, "fabroll itself")
        families = Code.__subclasses__()
        for kind, title in types.items():
            _check_declarations(kind, title, known)
            if kind not in BUILTIN:  # The journal could not tell them apart.
                self._register(f"the class name {kind.__name__}", kind, title)
            for setting in kind.own_settings:
                self._register_setting(setting, title)
                known[setting.name] = setting
            for alias, name in kind.setting_aliases.items():
                self._register(f"the setting {alias}", name, title)
                known[name] = replace(known[name], aliases=(*known[name].aliases, alias))
            in_its_module = (it for it in families if it.__module__ == kind.__module__)
            self._register_codes(kind.own_codes or in_its_module, title)
        built_in = (it for it in families if it.__module__.startswith("fabroll."))
        self._register_codes(built_in, "fabroll itself")
        self.reader = SettingsReader(known)
        # A code that no type registers can still be allowed, but it never replaces one that is registered.
        registered = (code for code, _ in self._names.values() if isinstance(code, Code))
        self.rules = {str(code): code.value for code in chain(*families, registered)}

    @classmethod
    def with_types(cls, given: Iterable[type[ClusterType]] = ()) -> "Registry":
        """The built-in types, then those of installed packages, then those that a caller gives."""
        types = {kind: f"the built-in cluster type {kind.__name__}" for kind in BUILTIN} | installed_types()
        for kind in given:
            if not _is_cluster_type(kind):
                raise UsageError(
                    f"clusters= takes subclasses of fabroll.ClusterType, and {kind!r} is not one"
                )
            types.setdefault(kind, f"the cluster type {kind.__name__}")
        return cls(types)

    def roster(
        self, named: Sequence[Login], flags: Mapping[str, object], config: Mapping[str, object]
    ) -> Roster:
        roster = select(self.reader, named, flags, config)
        warnings = (warning for kind in self.types for warning in kind.check_roster(roster))
        return replace(roster, warnings=(*roster.warnings, *warnings))

    def check_waivers(self, allowed: Iterable[str]) -> None:
        for item in allowed:
            code, colon, host = item.partition(":")
            if code not in self.rules:
                raise UsageError(
                    f"--allow {item}: no finding has the code {code!r}{suggest(code, self.rules)}"
                )
            if not self.rules[code].waivable:
                raise UsageError(f"--allow {item}: {code} cannot be waived. {self.rules[code].remedy}")
            if colon and not host:
                raise UsageError(f"--allow {item}: the host after the colon is missing")

    def _register_setting(self, setting: Setting[Any], title: str) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_]+", setting.name):
            raise UsageError(f"each setting of {title} must have a name like pool_file")
        for spelling in (setting.name, *setting.aliases):
            self._register(f"the setting {spelling}", setting, title)

    def _register_codes(self, families: Iterable[type[Code]], title: str) -> None:
        # By where it is declared, so that a module which is loaded again does not clash with itself.
        for family in {(it.__module__, it.__qualname__): it for it in families}.values():
            for code in family:
                self._register(f"the finding code {code}", code, title)

    def _register(self, name: str, meaning: object, title: str) -> None:
        first_meaning, first_title = self._names.setdefault(name, (meaning, title))
        if first_meaning is not meaning:
            raise UsageError(f"{first_title} and {title} both claim {name}; one of them must rename it")


@cache
def installed_types() -> dict[type[ClusterType], str]:
    """Not read when fabroll is imported, since these packages import fabroll in turn."""
    found: dict[str, tuple[type[ClusterType], str]] = {}
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        package = entry.dist.name if entry.dist else entry.module
        title = f"the cluster type {entry.name} of the package {package}"
        if entry.name in found:
            raise UsageError(f"{found[entry.name][1]} and {title} have the same name; uninstall one of them")
        found[entry.name] = _load(entry, title), title
    return dict(found.values())


def _load(entry: EntryPoint, title: str) -> type[ClusterType]:
    advice = (
        "Fix or uninstall that package. fabroll does not run without it, since its checks would be missing."
    )
    try:
        kind: type[ClusterType] = entry.load()
    except (Exception, SystemExit) as error:
        raise UsageError(f"{title} cannot be loaded: {type(error).__name__}: {error}. {advice}") from error
    if not _is_cluster_type(kind):
        raise UsageError(f"{title} is {entry.value}, which is no subclass of fabroll.ClusterType. {advice}")
    return kind


def _check_declarations(kind: type[ClusterType], title: str, known: Iterable[str]) -> None:
    for name, item in (("own_settings", Setting), ("own_codes", type(Code))):
        declared = getattr(kind, name)
        if not (isinstance(declared, Collection) and all(isinstance(it, item) for it in declared)):
            what = "fabroll.Setting" if item is Setting else "subclasses of fabroll.Code"
            raise UsageError(f"{name} of {title} must be a tuple of {what}")
    for name in set(kind.setting_aliases.values()).difference(known, (it.name for it in kind.own_settings)):
        raise UsageError(f"setting_aliases of {title} names {name}, which is no setting")


def _is_cluster_type(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, ClusterType)
