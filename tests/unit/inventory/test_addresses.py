import pytest

from fabroll.inventory.roster import Login, parse_hosts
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
    ("written", "cause"),
    [
        ("-oProxyCommand=x", "start with '-'"),
        ("-l@a", "start with '-'"),
        ("a b", "spaces"),
        ("u@ a", "spaces"),
        ("a\x1bb", "control characters"),
        ("a:0", "its port must be"),
        ("a:ssh", "its port must be"),
        ("a:", "its port must be"),
        (":22", "must not be empty"),
        ("@a", "must not be empty"),
        ("a:1:2", "must look like"),
        ("m[1:3]", "must look like"),
        (7, "given as text"),
    ],
)
def test_bad_hosts_are_refused(written, cause):
    with pytest.raises(UsageError, match=cause):
        parse_hosts(written)


def test_a_password_in_a_host_is_refused_without_repeating_it():
    with pytest.raises(UsageError, match="password") as refusal:
        parse_hosts("root:hunter2@a")
    assert "hunter2" not in str(refusal.value)
