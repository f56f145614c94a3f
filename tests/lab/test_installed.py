"""The main job, from an installation outside the checkout."""

import subprocess
import sys

import pytest

from tests.lab.common import W1, W2, WEB, answer
from tests.lab.rig.machine import CHECKOUT


def run(*command):
    subprocess.run(command, check=True, capture_output=True, timeout=600)


@pytest.mark.slow
@pytest.mark.cluster("web")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_rolls_with_its_own_command_and_from_a_one_line_fabfile(lab, tmp_path, source):
    """Both take what is committed."""
    programs, requirement = tmp_path / "venv/bin", f"git+{CHECKOUT.as_uri()}"
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    if source == "wheel":
        run(programs / "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, requirement)
        (requirement,) = tmp_path.glob("fabroll-*.whl")
    run(programs / "pip", "install", requirement)
    (package,) = tmp_path.glob("venv/lib/*/site-packages/fabroll")
    assert ((package / "py.typed").exists(), (package.parent / "tasks").exists()) == (True, False)

    flags = ("rolling-restart", "--units", "nginx", "--json", "--report", "page.html")
    seen = lab.observe([programs / "fabroll", "-H", ",".join(WEB), *flags], cwd=tmp_path)
    assert (answer(seen)["done"], seen.replaced) == (WEB, {host: {"nginx"} for host in WEB})
    assert W1 in (tmp_path / "page.html").read_text()

    (tmp_path / "fabfile.py").write_text("from fabroll import ns\n")
    seen = lab.observe([programs / "fab", "-H", W1, "reboot", "--peers", W2, "--json"], cwd=tmp_path)
    assert answer(seen)["done"] == seen.booted == [W1]
