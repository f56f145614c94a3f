import pytest

from tests import demonstration
from tests.lab.rig import LabError


@pytest.fixture(autouse=True)
def no_lab(mocker):
    mocker.patch.object(demonstration, "why_unavailable", return_value="the lab needs root")


def test_without_a_lab_it_says_why_and_that_the_roll_is_simulated(monkeypatch, capsys):
    monkeypatch.delenv("CI", raising=False)
    assert demonstration.main() == 0
    shown = capsys.readouterr().out
    assert ("the lab needs root" in shown, shown.count("SIMULATED"), "3 done" in shown) == (True, 2, True)


def test_in_ci_a_lab_that_cannot_start_is_a_failure(monkeypatch):
    monkeypatch.setenv("CI", "true")
    with pytest.raises(LabError, match="needs root"):
        demonstration.main()
