import cProfile
import pstats

import pytest

from fabroll.inventory.ansible import files, formats, groups, load
from fabroll.model.errors import UsageError
from tests.unit.stand_ins import describe


def chain(length):
    return "".join(f"[g{number}:children]\ng{number + 1}\n" for number in range(length))


def doubling(template):
    return "a0: &a0 {x: 1}\n" + "".join(template.format(n + 1, n) + "\n" for n in range(200))


RUNAWAYS = {
    "a large file": (b"#" * (files.FILE_BYTES + 1), "larger than 16 MiB"),
    "a long line": ("a b=" + "c" * formats.LINE_LENGTH, "hosts:1: the line is longer"),
    "a long name": ("a" * 2000 + "[1:99999]", "hosts:1: a host's name is longer"),
    "a huge range": ("m[1:999999999999]", "hosts:1: .* more than 100,000 hosts"),
    "multiplied ranges": ("m[1:999][1:999][1:999]", "hosts:1: .* more than 100,000 hosts"),
    "added ranges": ("a[1:60000]\nb[1:60000]", "hosts:2: .* more than 100,000 hosts"),
    "a cycle": ("[a:children]\nb\n[b:children]\nc\n[c:children]\na", "hosts:6: .* cycle: a > b > c > a"),
    "its own child": ("[a:children]\na", "hosts:2: .* cycle: a > a"),
    "a long cycle": (chain(5000) + "[g5000:children]\ng0", r"cycle: .* > \.\.\. > "),
    "deep groups": (chain(5000), "nested more than 100 deep"),
    "aliases": (doubling("a{0}: &a{0} [*a{1}, *a{1}]"), "aliases expand"),
    "merges": (doubling("a{0}: &a{0} {{<<: [*a{1}, *a{1}]}}"), "aliases expand"),
    "depth by alias": (doubling("a{0}: &a{0} [*a{1}]"), "nested more than 100 deep"),
    "a recursive alias": ("a: &a {children: *a}", "hosts:1: .* alias"),
    "deep YAML": ("a: " + "[" * 100_000, "hosts:1: .* nest"),
    "deep JSON": ('{"a": ' + "[" * 500_000, "nested too deeply"),
    "deep JSON groups": ('{"a": {"children": ' * 110 + "{}" + "}}" * 110, "nested more than 100 deep"),
    "a long number": ('{"a": ' + "1" * 5000 + "}", "number that is too long"),
}


@pytest.mark.parametrize("runaway", RUNAWAYS)
def test_runaways_are_refused(read, runaway):
    content, message = RUNAWAYS[runaway]
    with pytest.raises(UsageError, match=message):
        read(content)


@pytest.mark.parametrize("content", ["m[1:40]\n" * 3, chain(3) + "[g3]\nm[1:40]"])
def test_too_many_memberships(read, content, monkeypatch):
    monkeypatch.setattr(groups, "MEMBERSHIPS", 100)
    with pytest.raises(UsageError, match="more than 100 "):
        read(content)


def test_deep_directories(write):
    write("d/" * (files.DEPTH + 1) + "hosts", "m1")
    with pytest.raises(UsageError, match="directories are nested"):
        load("d")


@pytest.mark.parametrize(
    ("head", "line"),
    [
        ("[masters]\n", "m{0} ansible_host=h{0}\n"),
        ("masters:\n hosts:\n", "  m{0}: {{ansible_host: h{0}}}\n"),
    ],
)
def test_work_grows_in_step_with_the_hosts(write, head, line):
    def calls(hosts):
        flags = {"inventory": write("hosts", head + "".join(map(line.format, range(hosts))))}
        with cProfile.Profile() as profile:
            assert len(describe(flags, {})["targets"]) == hosts
        return pstats.Stats(profile).total_calls

    calls(1)  # Pays for the imports.
    assert calls(2000) < 11 * calls(200)
