"""Output that has been through a terminal, a mail client or a ticket, or was never output at all."""

import contextlib
import re
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fabroll.clusters.pacemaker.health import judge_status
from fabroll.clusters.pacemaker.reading import read_status
from fabroll.clusters.pacemaker.reading.simulation import read_simulation
from fabroll.model.errors import UsageError
from tests.unit.pacemaker.reading.outputs import output

DAMAGE = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "indented": lambda text: textwrap.indent(text, "    "),
    "indented by a tab": lambda text: textwrap.indent(text, "\t"),
    "tabs as spaces": lambda text: text.expandtabs(),
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "fenced": lambda text: f"Here is the current cluster status:\n```\n{text}```\nAny ideas?",
    "between prompts": lambda text: f"[root@ash ~]# crm_mon -1r\n{text}[root@ash ~]# ",
}
TEXT_DAMAGE = {
    "quoted": lambda text: textwrap.indent(text, "> "),
    "double-spaced": lambda text: text.replace("\n", "\n\n"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "coloured": lambda text: re.sub("Online|Started", "\x1b[32m\\g<0>\x1b[0m", text),
}
PROMPTS = [
    "$",
    "# uptime",
    "root@ash:/etc# ",
    "ash:~ # ",
    "sh-5.2#",
    "crm(live/ash)# quit",
    "(venv) [me@ash shop]$ ",
    "me@laptop ~ % ",
    "PS C:\\> ",
]


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["healthy.txt", "troubled.detail.txt", "healthy.xml", "healthy.legacy.xml"])
def test_a_pasted_status_reads_the_same(name, damage):
    assert read_status(DAMAGE[damage](output(name))) == read_status(output(name))


@pytest.mark.parametrize("damage", TEXT_DAMAGE)
def test_reformatted_text_reads_the_same(damage):
    assert read_status(TEXT_DAMAGE[damage](output("troubled.txt"))) == read_status(output("troubled.txt"))


@pytest.mark.parametrize("damage", DAMAGE | TEXT_DAMAGE)
def test_a_pasted_simulation_reads_the_same(damage):
    pasted = (DAMAGE | TEXT_DAMAGE)[damage](output("recovery.txt"))
    assert read_simulation(pasted) == read_simulation(output("recovery.txt"))


@pytest.mark.parametrize("prompt", PROMPTS)
def test_a_prompt_ends_the_status(prompt):
    pasted = f"{output('healthy.txt')}{prompt}\nload average: 0.01"
    assert read_status(pasted) == read_status(output("healthy.txt"))


@pytest.mark.parametrize("filler", ["a", " ", "(", ") (", "[ ", "a_", "a: ", "9", "'", "): [", "@", "\x1b["])
@pytest.mark.parametrize(
    "start",
    ["", "Node ", "Online: [", "r (a:b): ", "Clone Set: c ", "Current DC: ", "Failed Actions:\n* ", "1 "],
)
def test_a_very_long_line_is_read_to_an_end(start, filler):
    """A pattern that backtracks would need hours for this."""
    status = read_status(f"Online: [ a ]\nClone Set: c [r]\n{start}{filler * 100_000}!")
    assert not judge_status(status).healthy


@settings(deadline=None, derandomize=True, max_examples=50)
@given(st.data(), st.sampled_from(["troubled.txt", "troubled.detail.txt", "recovery.txt", "troubled.xml"]))
def test_any_splice_is_read_or_refused_but_never_crashes(data, name):
    text = output(name)
    cut, resume = (data.draw(st.integers(0, len(text))) for _ in range(2))
    spliced = text[:cut] + data.draw(st.text(max_size=5)) + text[resume:]
    with contextlib.suppress(UsageError):
        assert "healthy" in judge_status(read_status(spliced)).to_json()
    with contextlib.suppress(UsageError):
        assert "before" in read_simulation(spliced).to_json()
