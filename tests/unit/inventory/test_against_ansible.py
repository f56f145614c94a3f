"""Generated inventories must read the same here as in the real ansible-inventory.

FABROLL_INVENTORY_SEEDS=50 tries more of them.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from random import Random

import pytest
import yaml

from fabroll.inventory.ansible import load, matching

ANSIBLE_INVENTORY = shutil.which("ansible-inventory", path=Path(sys.executable).parent)
SEEDS = range(int(os.environ.get("FABROLL_INVENTORY_SEEDS", "2")))
HOSTS = [
    "a",
    "b.example.com",
    "c:2222",
    "m[08:11]",
    "m09",
    "[a:c]x",
    "n[1:7:3]-[y:z]:2200",
    "[2001:db8::1]:22",
]
VALUES = [
    "text",
    "two words",
    "yes",
    "false",
    "010",
    "8443",
    "a=b",
    "{{ x }}",
    "",
    7,
    1.5,
    True,
    [1, "b"],
    {"k": 1},
]

pytestmark = pytest.mark.skipif(not ANSIBLE_INVENTORY, reason="ansible-core is not installed")


@dataclass
class Group:
    name: str
    hosts: dict
    variables: dict
    children: list


def some_variables(random):
    """Few names and many definitions, so that precedence decides most values."""
    return {name: random.choice(VALUES) for name in random.sample("pqrstuvw", random.randint(0, 3))}


def some_groups(random):
    names = ["all", *random.sample([f"g{number}" for number in range(8)], 8)]
    groups = []
    for index, name in enumerate(names):
        hosts = {host: some_variables(random) for host in random.sample(HOSTS, random.randint(1, 3))}
        priority = {"ansible_group_priority": random.randint(0, 3)} if random.random() < 0.3 else {}
        children = [child for child in names[index + 1 :] if random.random() < 0.25]
        groups.append(Group(name, hosts, some_variables(random) | priority, children))
    return random.sample(groups, len(groups))


def as_ini(groups):
    lines = []
    for group in groups:
        lines += [f"[{group.name}:vars]", *(f"{name} = {value}" for name, value in group.variables.items())]
        lines += [f"[{group.name}:children]", *group.children, f"[{group.name}]"]
        for host, variables in group.hosts.items():
            lines.append(
                " ".join([host, *(shlex.quote(f"{name}={value}") for name, value in variables.items())])
            )
    return "\n".join(lines)


def as_yaml(groups):
    document = {
        group.name: {"hosts": group.hosts, "vars": group.variables, "children": dict.fromkeys(group.children)}
        for group in groups
    }
    return yaml.safe_dump(document, sort_keys=False)


def write_vars_directories(write, random, groups):
    owners = [f"group_vars/{group.name}" for group in groups] + ["host_vars/a", "host_vars/b.example.com"]
    for owner in owners:
        for ending in random.sample(
            [".yml", ".yaml", ".json", "/1.yml", "/2", "/3/4.json"], random.randint(0, 2)
        ):
            write(f"site/{owner}{ending}", json.dumps(some_variables(random)))


def ask_ansible(source, *arguments):
    environment = {
        "LC_ALL": "C.UTF-8",
        "HOME": str(Path.cwd()),
        "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "1",
    }
    command = [ANSIBLE_INVENTORY, "--inventory", source, "--list", *arguments]
    answer = subprocess.run(command, env=environment, input="", capture_output=True, text=True)
    assert answer.returncode == 0, answer.stderr
    return answer.stdout


def members(listing, group):
    body = listing.get(group, {})
    return set(body.get("hosts", ())).union(*(members(listing, child) for child in body.get("children", ())))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("form", ["ini", "yaml", "directory"])
def test_groups_and_variables(write, values_of, form, seed):
    random = Random(f"{form} {seed}")
    groups = some_groups(random)
    write_vars_directories(write, random, groups)
    source = write("site/hosts", as_yaml(groups) if form == "yaml" else as_ini(groups))
    if form == "directory":
        write(
            "site/more/hosts.yml",
            as_yaml([Group(**vars(it) | {"children": []}) for it in some_groups(random)]),
        )
        source = "site"
    printed = ask_ansible(source)
    listing = json.loads(printed, object_hook=lambda mapping: mapping.get("__ansible_unsafe", mapping))

    for inventory in (load(source), load(write("export/list.json", printed))):
        for group in ("ungrouped", *(group.name for group in groups)):
            assert set(inventory.groups[group]) == members(listing, group)
        for host in inventory.hosts:
            found = values_of(inventory, host)
            found.pop("ansible_group_priority", None)  # Ansible consumes it.
            assert found == listing["_meta"]["hostvars"].get(host, {})


@pytest.mark.parametrize("seed", SEEDS)
def test_patterns(write, seed):
    random = Random(seed)
    source = write("hosts", as_ini(some_groups(random)))
    terms = ["g0", "g1", "g2[0]", "g3[-1]", "g4[0:2]", "g5[0:]", "m*", "?x", "g[67]*", "~[mn].*1"]
    united, spared = random.sample(terms, 3), random.choice(terms)
    pattern = ",".join([f"!{spared}", *united, random.choice(["&all", "&g*", "&~[^a]"])])
    expected = members(json.loads(ask_ansible(source, "--limit", pattern)), "all")
    assert matching(pattern, load(source)) == expected
