"""Whose word counts: the login's, then ssh_config's, then that of Fabric's configuration."""

import os
import pwd
import socket
import subprocess
from pathlib import Path

import fabric
import fabric.main
import invoke
import paramiko
import pytest

from fabroll.hosts.deadline import Deadline
from fabroll.hosts.ssh import Connector
from fabroll.hosts.ssh.endpoint import resolve
from fabroll.hosts.ssh.options import Hop, hop_of, options_of
from fabroll.inventory.roster import Login
from fabroll.model.errors import Unreachable
from tests.unit.ssh.checks import refusal, works
from tests.unit.ssh.sshd import free_port


def endpoint_of(config, address="web", **login):
    return resolve("web1", Hop(Login(address, **login), options_of(config)), Deadline(20))


def adopted(connection):
    return resolve("web1", hop_of(connection), Deadline(20))


def whereabouts(endpoint):
    return f"{endpoint.user}@{endpoint.hostname}:{endpoint.port}"


def key_names(endpoint):
    return [path.name for path in endpoint.credentials.named_key_files]


@pytest.fixture
def included(operator):
    (operator.ssh / "more").write_text("Host web\nHostName inner\nUser included\nPort 2200\n")
    operator.configure("Include more")


@pytest.mark.usefixtures("included")
class TestFiles:
    @pytest.mark.parametrize(
        "make",
        [fabric.Config, invoke.Config, lambda: fabric.Config().clone()],
        ids=["fab", "invoke", "clone"],
    )
    def test_home_is_read_with_its_includes(self, make):
        assert whereabouts(endpoint_of(make())) == "included@inner:2200"

    def test_the_login_beats_the_files_which_beat_fabrics_defaults(self, operator):
        config = operator.config(user="fallback", port=2300)

        assert whereabouts(endpoint_of(config, user="typed", port=22)) == "typed@inner:22"
        assert whereabouts(endpoint_of(config, ssh_arguments=("-oUser=extra", "stray"))) == "extra@inner:2200"
        assert whereabouts(endpoint_of(config)) == "included@inner:2200"
        assert whereabouts(endpoint_of(config, "other")) == "fallback@other:2300"

    def test_the_system_file_comes_after_the_users(self, operator):
        (operator.ssh / "system_config").write_text("User system\n")

        assert [endpoint_of(operator.config(), name).user for name in ("web", "db")] == ["included", "system"]

    def test_a_runtime_file_replaces_the_others(self, operator, tmp_path):
        (tmp_path / "runtime").write_text("Port 2400\n")
        config = fabric.Config(runtime_ssh_path=str(tmp_path / "runtime"))

        for each in (config, config.clone()):
            assert whereabouts(endpoint_of(each)) == f"{operator.user}@web:2400"

    def test_loading_can_be_turned_off(self, operator):
        assert whereabouts(endpoint_of(operator.config(load_ssh_configs=False))) == f"{operator.user}@web:22"

    @pytest.mark.parametrize("also_in_file", ["", "Match final all"])
    def test_a_callers_own_ssh_config_replaces_the_files(self, operator, also_in_file):
        operator.configure("Include more", also_in_file)
        text = 'Host web\nHostName own\nIdentityFile "/a key"\nProxyCommand none\nLocalForward 1 a:2\nOdd 1'

        endpoint = endpoint_of(fabric.Config(ssh_config=paramiko.SSHConfig.from_text(text)))

        assert whereabouts(endpoint) == f"{operator.user}@own:22"
        assert (key_names(endpoint), endpoint.via) == (["a key"], None)


def test_match_is_judged_by_ssh_even_where_paramiko_cannot_parse_it(operator, sshd):
    operator.configure(
        "Host web\nHostName 127.0.0.1", "Match exec false\nPort 1", f"Match final all\nPort {sshd.port}"
    )
    connector = Connector()

    assert works(connector.shell("web1", Login("web")))
    connector.close()


def test_known_hosts_follows_home_unless_its_path_is_spelt_out(operator):
    assert endpoint_of(operator.config()).trust.files[0] == operator.ssh / "known_hosts"

    spelt_out = Path(pwd.getpwuid(os.getuid()).pw_dir, "elsewhere")
    operator.configure(f"UserKnownHostsFile {spelt_out} ~/ours")
    assert endpoint_of(operator.config()).trust.files[:2] == (spelt_out, operator.ssh.parent / "ours")


def test_timeouts(operator):
    assert endpoint_of(operator.config()).timeout == 10
    assert endpoint_of(operator.config(timeouts={"connect": 3})).timeout == 3
    operator.configure("ConnectTimeout 4")
    assert adopted(fabric.Connection("web", config=operator.config(timeouts={"connect": 3}))).timeout == 4
    assert (
        adopted(fabric.Connection("web", config=operator.config(connect_kwargs={"timeout": 5}))).timeout == 5
    )
    assert adopted(fabric.Connection("web", config=operator.config(), connect_timeout=6)).timeout == 6


def test_ipv6(operator, start_sshd):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    port = free_port()
    operator.trust(server := start_sshd(f"ListenAddress [::1]:{port}"))
    operator.know(f"[::1]:{port} {server.host_key.public}")

    assert works(operator.shell_to("::1", port=port))
    assert works(operator.shell_to("[::1]", port=port))
    assert works(operator.shell(server, ssh_arguments=("-J", f"[::1]:{port}")))


class TestMistakesSurfaceOnlyWhenRun:
    @pytest.mark.parametrize("address", ["-oProxyCommand=id", "a;b", "$(id)", "a b", "", "a\n"])
    def test_an_odd_address(self, operator, address):
        assert "is not a host name" in str(refusal(Unreachable, operator.shell_to(address)))

    def test_an_odd_user(self, operator):
        assert "is not a user name" in str(refusal(Unreachable, operator.shell_to("web", user="`id`")))

    def test_a_bad_line_is_reported_under_its_own_file(self, operator):
        operator.configure("Host web", "Rubbish 1")

        assert "~/.ssh/config: line 2: Bad configuration" in str(
            refusal(Unreachable, operator.shell_to("web"))
        )

    def test_a_missing_runtime_file(self, operator, tmp_path):
        config = invoke.Config(overrides={"ssh_config_path": str(tmp_path / "absent")})

        assert "cannot read ssh_config" in str(refusal(Unreachable, operator.shell_to("web", config)))

    def test_no_ssh_client(self, operator, monkeypatch, tmp_path):
        monkeypatch.setenv("PATH", str(tmp_path))

        assert "OpenSSH client" in refusal(Unreachable, operator.shell_to("web")).finding.remedy

    def test_a_match_exec_that_hangs(self, operator):
        operator.configure('Match exec "sleep 3"')

        assert "did not read its files" in str(refusal(Unreachable, operator.shell_to("web"), timeout=0.2))

    def test_a_socket_cannot_be_reconnected(self, operator):
        config = operator.config(connect_kwargs={"sock": "anything"})

        assert "`sock` in connect_kwargs" in str(refusal(Unreachable, operator.shell_to("web", config)))

    def test_making_and_closing_a_shell_does_nothing(self, operator, mocker):
        started = mocker.spy(subprocess, "Popen")

        operator.shell_to("web")
        operator.hang_up()

        assert not started.called


class TestAdoption:
    def test_only_what_was_typed_is_kept(self, operator):
        operator.configure("Host web\nHostName inner\nUser configured\nPort 2200")
        config, me = operator.config(), operator.user
        typed = ("web", " db", " deploy@db:2222", "configured@web", f"{me}@db")

        logins = [operator.connector(config).adopt(fabric.Connection(host, config=config)) for host in typed]

        assert logins == [
            Login("web"),
            Login("db"),
            Login("db", "deploy", 2222),
            Login("web", "configured"),
            Login("db", me),
        ]

    def test_keys_do_not_pile_up_in_a_shared_config(self, operator):
        operator.configure(
            "Host a\nIdentityFile ~/a", "Host b\nIdentityFile ~/%h", "Host c\nIdentityFile /cli"
        )
        config = operator.config(connect_kwargs={"key_filename": ["/cli"]})
        connections = [fabric.Connection(host, config=config) for host in "abcd"]
        before = list(config.connect_kwargs.key_filename)

        offered = [key_names(adopted(connection)) for connection in connections]

        assert offered == [["cli", "a"], ["cli", "b"], ["cli"], ["cli"]]
        assert config.connect_kwargs.key_filename == before

    def test_keys_do_not_pile_up_in_a_group(self, operator):
        operator.configure("Host a\nIdentityFile /a", "Host b\nIdentityFile /b", "Host c\nIdentityFile /own")
        group = fabric.SerialGroup(
            "a", "b", config=operator.config(), connect_kwargs={"key_filename": "/own"}
        )

        assert [key_names(adopted(connection)) for connection in group] == [["own", "a"], ["own", "b"]]

    def test_a_connections_own_key_and_sudo_password_are_used(self, operator, sshd, sudo, user_key):
        operator.key_file.unlink()
        (sudo / "password").write_text("1234")
        connection = fabric.Connection(
            f"127.0.0.1:{sshd.port}",
            config=operator.config(sudo={"password": 1234}),
            connect_kwargs={"key_filename": str(user_key.path)},
        )
        connector = operator.connector()

        assert connector.shell("web1", connector.adopt(connection)).run(("true",), timeout=20).ok
        assert not connection.is_connected

    def test_no_secret_is_in_a_repr(self, operator):
        config = operator.config(
            connect_kwargs={"password": "s3cret", "passphrase": "s3cret"}, sudo={"password": "s3cret"}
        )
        connection = fabric.Connection("web", config=config)

        assert "s3cret" not in repr((hop_of(connection), adopted(connection)))


class TestResumeFlags:
    def test_fabs_flags_come_back_without_their_secrets(self, operator, tmp_path, monkeypatch, mocker):
        monkeypatch.chdir(tmp_path)
        mocker.patch("getpass.getpass", return_value="s3cret")
        Path("conf").write_text("IdentityFile /stray\n")
        Path("fab.yaml").write_text("user: deploy\n")
        asking = ["--prompt-for-login-password", "--prompt-for-passphrase", "--prompt-for-sudo-password"]
        seen = []

        @fabric.task
        def look(connection):
            connector = Connector(connection.config.clone())
            seen.append((connector.adopt(connection), connector.resume_flags()))

        program = fabric.main.Fab(
            namespace=invoke.Collection(look), executor_class=fabric.Executor, config_class=fabric.Config
        )
        given = ["-f", "fab.yaml", "-S", "conf", "-i", "one", "-i", "two", "-t", "7", *asking]
        program.run(["fab", "-H", "a,deploy@b", *given, "look"], exit=False)

        files = {"fab.yaml", "conf", "one", "two"}
        flags = [str(tmp_path / word) if word in files else word for word in given]
        assert seen == [(Login("a"), flags), (Login("b", "deploy"), flags)]

    @pytest.mark.parametrize("make", [fabric.Config, invoke.Config])
    def test_a_plain_run_needs_none(self, operator, make):
        assert Connector(make()).resume_flags() == []
