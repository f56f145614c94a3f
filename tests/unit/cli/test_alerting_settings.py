"""No secret of --notify or --alertmanager is shown, however it is given or miswritten."""

import json

import pytest

from fabroll.inventory import values
from fabroll.model.errors import UsageError
from tests.unit.stand_ins import REGISTRY

SECRET = "s3cretT0KEN"
HOOK = f"https://chat.invalid/hooks/{SECRET}"


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--notify", f"chat.invalid/hooks/{SECRET}", "http:// or https://"),
        ("--notify", f"https://chat.invalid:{SECRET}/", "http:// or https://"),
        ("--notify", f"{HOOK} x", "no spaces"),
        ("--alertmanager", f"https://ann:{SECRET}@am.invalid", "--alertmanager-credentials-file"),
        ("--alertmanager", f"https://ann:12/{SECRET}@am.invalid", "--alertmanager-credentials-file"),
        ("--alertmanager", f"https://{SECRET}@am.invalid", "--alertmanager-credentials-file"),
        ("--alertmanager", f"{SECRET}@am.invalid", "--alertmanager-credentials-file"),
        ("--alertmanager", f"https://am.invalid/?token={SECRET}", "--alertmanager-credentials-file"),
        ("--alertmanager", f"am.invalid/?token={SECRET}", "--alertmanager-credentials-file"),
        ("--alertmanager-label", "a=b", "one label"),
        ("--ticket", "a\x1b[2J", "control characters"),
    ],
)
def test_a_bad_value_is_explained_without_its_secret(flag, value, cause):
    with pytest.raises(UsageError, match=f"from {flag}: .*{cause}") as raised:
        REGISTRY.reader.from_flags({flag[2:].replace("-", "_"): value})
    assert SECRET not in str(raised.value)


def test_a_bad_url_in_the_environment_is_named_and_not_shown(command):
    done = command("fabroll", "show-inventory", "--hosts", "a.invalid", env={"FABROLL_NOTIFY": SECRET})
    assert (done.returncode, SECRET in done.stdout + done.stderr) == (1, False)
    assert "FABROLL_NOTIFY in the environment" in done.stderr


@pytest.mark.parametrize("written", [HOOK, f"'{HOOK}/{{{{ suffix }}}}'", None])
def test_show_inventory_hides_the_webhook(command, tmp_path, written):
    variable = f"fabroll_notify={written}" if written else ""
    (tmp_path / "hosts.ini").write_text(f"[masters]\na.invalid {variable}\n")
    done = command(
        "fabroll", "show-inventory", "--inventory", "hosts.ini", "--json", env={"FABROLL_NOTIFY": HOOK}
    )
    assert SECRET not in done.stdout + done.stderr
    if "{{" not in variable:
        assert json.loads(done.stdout)["hosts"]["a.invalid"]["settings"]["notify"]["value"] == "***"


def test_a_ticket_is_one_short_line():
    assert values.short_line(" CHG-1\n\tdisk é ") == "CHG-1 disk é"
    with pytest.raises(ValueError, match="at most 200"):
        values.short_line("x" * 201)
