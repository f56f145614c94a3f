"""The lines that the manual gives for adding fabroll's tasks to a file that has its own."""

import json
import re

import pytest

import fabroll
from tests.unit.places import CHECKOUT

OWN_TASK = "from fabric import task\n@task\ndef deploy(c):\n    print('deployed')\n"
BOTH = {"deploy", *fabroll.ns.task_names}


def documented_line(page):
    return re.search(r"`(from fabroll\S* import [^`]+)`", (CHECKOUT / page).read_text())[1]


def listed(command, program):
    tasks = json.loads(command(program, "--list", "--list-format", "json").stdout)
    return {task["name"] for task in tasks["tasks"]}, tasks["collections"]


def test_the_readme_and_the_manual_give_the_same_line():
    assert documented_line("README.md") == documented_line("docs/python.md")


@pytest.mark.parametrize(("program", "file"), [("fab", "fabfile.py"), ("invoke", "tasks.py")])
def test_it_lists_and_runs_both_sets_of_tasks(command, tmp_path, program, file):
    (tmp_path / file).write_text(f"{documented_line('README.md')}\n{OWN_TASK}")

    assert listed(command, program) == (BOTH, [])
    done = command(program, "deploy", "show-inventory", "--hosts", "a.invalid", "--json")
    own, _, document = done.stdout.partition("\n")
    assert (own, json.loads(document)["targets"]) == ("deployed", ["a.invalid"])


def test_it_brings_nothing_but_tasks_into_the_file():
    names = {}

    exec(documented_line("README.md"), names)

    assert {name.replace("_", "-") for name in names if name != "__builtins__"} == set(fabroll.ns.task_names)


def test_a_task_of_the_users_can_take_the_name_of_one_of_fabrolls(command, tmp_path):
    own = OWN_TASK.replace("def deploy", "def reboot")
    (tmp_path / "fabfile.py").write_text(f"{documented_line('README.md')}\n{own}")

    assert command("fab", "reboot").stdout == "deployed\n"
