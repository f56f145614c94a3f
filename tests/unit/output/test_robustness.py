"""Neither a host's text nor a lost reader can do harm."""

import io
import json
import os
import re
import subprocess
import sys

import pytest

from fabroll.output.screen import SafeStream
from fabroll.output.terminal import Terminal, write_json
from tests.unit.output import runs

SPELT_OUT = r"\x1b]0;title\x07\x9b31m\u202eabc\x00[bold red]x[/] :smile:"
OWN_CODES = re.compile(r"\x1b\[([\d;]*m|2K|1A|\?25[hl])|[\r\n]")
WRITER = """
import sys
from fabroll.model.events import HostStarted
from fabroll.output.terminal import Terminal

with Terminal(sys.stdout) as terminal:
    print("ready", file=sys.stderr, flush=True)
    sys.stdin.read()
    terminal(HostStarted("m1", ""))
    terminal.line("nobody reads this")
sys.exit(4)
"""


def say_everything(terminal):
    runs.show(terminal, runs.hostile())
    terminal.line(runs.HOSTILE)
    terminal.error(runs.HOSTILE)
    terminal.table([runs.HOSTILE], [[runs.HOSTILE]])
    terminal.findings(runs.hostile()[1].findings)
    terminal.ask(runs.HOSTILE)


def test_hostile_text_is_spelt_out_in_a_log(log, pipe):
    say_everything(log)
    assert pipe.getvalue().replace("\n", "").isprintable()
    assert SPELT_OUT in pipe.getvalue()


def test_hostile_text_is_spelt_out_on_a_terminal(live, tty):
    for event in runs.hostile()[:5]:
        live(event)
    tty.once_it_shows("waiting for")
    say_everything(live)
    assert OWN_CODES.sub("", tty.sent).isprintable()
    assert SPELT_OUT in tty.sent


@pytest.mark.parametrize("channel", [os.pipe, os.openpty])
def test_a_lost_reader_changes_neither_the_run_nor_its_exit_status(channel):
    ours, theirs = channel()
    pipes = {"stdin": subprocess.PIPE, "stdout": theirs, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER], **pipes) as writer:
        writer.stderr.readline()
        os.close(ours)
        os.close(theirs)
        assert writer.communicate() == (None, b"")
    assert writer.returncode == 4


def test_after_a_broken_pipe_the_stream_closes_cleanly():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as stream:
        SafeStream(stream).write("lost")
        assert os.path.samestat(os.fstat(writer), os.stat(os.devnull))  # noqa: PTH116


def test_a_closed_stream_is_no_terminal_and_takes_writes(pipe):
    pipe.close()
    runs.show(Terminal(pipe), runs.failed())
    assert not SafeStream(pipe).isatty()


def test_a_reader_that_was_only_slow_gets_what_follows():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with os.fdopen(reader, "rb", 0) as source, os.fdopen(writer, "w") as stream:
        safe = SafeStream(stream)
        safe.write("x" * 10_000_000)
        source.read(10_000_000)
        safe.write("the end")
        assert source.read(10_000_000).endswith(b"the end")


def test_json_is_one_ascii_document():
    stream = io.StringIO()
    write_json({"findings": [runs.NO_QUORUM], "text": runs.HOSTILE}, stream)
    document = json.loads(stream.getvalue())
    assert document["findings"][0]["code"] == "no-quorum"
    assert document["text"] == runs.HOSTILE
    assert re.fullmatch(r"[ -~\n]+\n", stream.getvalue())
