import inspect
import re
import shlex

import pytest
from invoke.parser import Parser

import fabroll
from fabroll.cli.flag_texts import BY_TASK, NOT_NEEDED
from fabroll.cli.help import FLAGS, general_help, task_help
from fabroll.inventory.settings import CORE_SETTINGS
from tests.unit.stand_ins import REGISTRY

TASKS = fabroll.ns.tasks
RESTARTING = {"rolling-restart", "reboot", "restart-services", "validate"}


def examples_in(text):
    lines = inspect.cleandoc(text).replace("\\\n", "").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("  fabroll ")]


@pytest.mark.parametrize("program", ["fabroll", "fab", "invoke"])
def test_examples_come_before_any_flag(command, program):
    shown = command(program, "--help", "rolling-restart").stdout

    assert shown.index("Examples:") < shown.index("--mode reboot --dry-run") < shown.index("--alertmanager")


@pytest.mark.parametrize("words", [["--help", "rolling-restart"], ["rolling-restart", "--help"]])
def test_flags_are_grouped_by_purpose(command, words):
    shown = command("fabroll", *words, env={"COLUMNS": "80"}).stdout
    (pace,) = (section for section in shown.split("\n\n") if section.startswith("Set the pace:"))

    assert {"--batch N", "--until TIME"} <= set(re.findall(r"^  (--\S+ \w+)", pace, re.MULTILINE))
    assert "For OpenShift 3:\n  --api-port PORT" in shown
    assert max(map(len, shown[shown.index("Choose the hosts") :].splitlines())) < 80


@pytest.mark.parametrize("name", TASKS)
def test_a_tasks_help_has_each_of_its_flags_once(name):
    explained, _, accepted = task_help(name, TASKS[name]).partition("You do not need these flags")
    listed = re.findall(r"^  --([a-z-]+)", explained, re.MULTILINE) + re.findall(r"--([a-z-]+)", accepted)

    assert sorted(listed) == sorted(argument.names[0] for argument in TASKS[name].get_arguments())


@pytest.mark.parametrize("name", sorted(set(TASKS) - RESTARTING))
def test_the_flags_of_a_task_that_restarts_nothing_do_not_say_that_it_does(name):
    texts = [argument.help for argument in TASKS[name].get_arguments()]

    assert [it for it in texts if re.search("restart|reboots|to reboot", it, re.IGNORECASE)] == []


@pytest.mark.parametrize("name", ["status", "unlock"])
def test_a_task_that_takes_no_host_out_does_not_speak_of_it(name):
    shown = task_help(name, TASKS[name])

    assert re.findall("drain|switch|taint|boot|the plan", shown, re.IGNORECASE) == []


def test_a_tasks_own_texts_are_for_real_flags_and_reach_fab(command):
    shown = " ".join(command("fab", "--help", "abort").stdout.split())

    assert set(BY_TASK) <= set(TASKS)
    flags = {name: {it.name for it in TASKS[name].get_arguments()} for name in BY_TASK}
    used = {flag for name, texts in BY_TASK.items() for flag in texts if flag in flags[name]}
    assert used == {flag for texts in BY_TASK.values() for flag in texts}
    assert "The default is 1m" in shown
    assert f"--no-steering {NOT_NEEDED}" in shown


def test_every_task_and_every_setting_has_a_purpose():
    assert set(re.findall(r"^  ([a-z][a-z-]+)  ", general_help(TASKS), re.MULTILINE)) == set(TASKS)
    assert set(CORE_SETTINGS) <= set(" ".join(FLAGS.values()).split())


def test_every_example_can_be_typed():
    examples = [words for task in TASKS.values() for words in examples_in(task.__doc__)]
    assert len(examples) > 10
    for words in examples:
        (parsed,) = Parser(fabroll.ns.to_contexts()).parse_argv(words[2:] if words[0] == "-H" else words)
        settings = {
            it: value for it, value in parsed.as_kwargs.items() if value and it in REGISTRY.reader.known
        }
        assert REGISTRY.reader.from_flags(settings).keys() == settings.keys()


def test_reboot_is_another_name_for_system_mode():
    assert REGISTRY.reader.resolve({"mode": "reboot"}, {}).mode == "system"
    assert REGISTRY.reader.resolve({}, {"mode": "reboot"}).reboots


@pytest.mark.parametrize(
    ("typed", "offered"), [([], "rolling-restart"), (["rolling-restart", "--"], "--while-drained")]
)
def test_the_shell_is_offered_tasks_and_flags(command, typed, offered):
    assert "fabroll --complete" in command("fabroll", "--print-completion-script", "bash").stdout
    assert offered in command("fabroll", "--complete", "--", "fabroll", *typed).stdout.split()


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("rolling-restart --loadbalancer lb", "has no flag --loadbalancer. Did you mean --load-balancer? "),
        ("rolling-restart --reboot", "has no flag --reboot. Did you mean --mode reboot? "),
        ("status --zzz", "status has no flag --zzz. `fabroll --help status` lists its flags."),
        ("roling-restart", "no task named roling-restart. Did you mean rolling-restart? "),
        ("--dry-run rolling-restart", "--dry-run has to come after the name of the task."),
    ],
)
def test_a_mistyped_task_or_flag_gets_a_suggestion(command, typed, said):
    done = command("fabroll", "-H", "a.invalid", *typed.split())

    assert (done.returncode, said in done.stderr) == (1, True), done.stderr
