import io

import pytest


@pytest.mark.parametrize(
    ("typed", "answer"),
    [("y\n", True), (" YES \n", True), ("n\n", False), ("\n", False), ("yeah\n", False), ("", False)],
)
def test_only_yes_is_yes(log, pipe, monkeypatch, typed, answer):
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    assert log.ask("Reboot 3 hosts?") is answer
    assert pipe.getvalue() == "Reboot 3 hosts? [y/N] \n"


def test_no_standard_input_is_no(log, monkeypatch):
    monkeypatch.setattr("sys.stdin", None)
    assert not log.ask("Go on?")


def test_a_hung_up_terminal_is_no(log, mocker):
    mocker.patch("sys.stdin").readline.side_effect = OSError(5, "Input/output error")
    assert not log.ask("Go on?")


def test_an_interrupt_ends_the_line_and_is_passed_on(log, pipe, mocker):
    mocker.patch("sys.stdin").readline.side_effect = KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt):
        log.ask("Go on?")
    log.line("Interrupted.")
    assert pipe.getvalue() == "Go on? [y/N] \nInterrupted.\n"
