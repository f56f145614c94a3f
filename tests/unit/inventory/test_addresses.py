import pytest

from fabroll.inventory.roster import Login
from fabroll.inventory.selection import parse_hosts
from fabroll.model.errors import UsageError


@pytest.mark.parametrize(
    ("written", "logins"),
    [
        ("a, user@b:2222,[::1]:22", [Login("a"), Login("b", "user", 2222), Login("::1", port=22)]),
        (["a,,b ", "", "c"], [Login("a"), Login("b"), Login("c")]),
        ("fe80::1,[::2]", [Login("fe80::1"), Login("::2")]),
        ("me@corp.example@a", [Login("a", "me@corp.example")]),
        (None, []),
    ],
)
def test_hosts_as_typed(written, logins):
    assert parse_hosts(written) == logins


@pytest.mark.parametrize(
    "written",
    [
        "-oProxyCommand=x",
        "-l@a",
        "a b",
        "u@ a",
        "a\x1bb",
        "a:0",
        "a:ssh",
        "a:",
        ":22",
        "@a",
        "a:1:2",
        "m[1:3]",
        7,
    ],
)
def test_bad_hosts_are_refused(written):
    with pytest.raises(UsageError, match="host"):
        parse_hosts(written)


def test_a_password_in_a_host_is_refused_without_repeating_it():
    with pytest.raises(UsageError, match="password") as refusal:
        parse_hosts("root:hunter2@a")
    assert "hunter2" not in str(refusal.value)
