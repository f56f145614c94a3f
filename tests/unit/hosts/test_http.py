"""Requests made with curl and with Python, to a real server on loopback."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from secrets import token_hex

import pytest

from fabroll.hosts.facts import parse_facts
from fabroll.hosts.http import Request, Response, change_command, fetch, header_lines, request_command
from fabroll.hosts.local import LocalShell
from fabroll.model.errors import HostError, UsageError
from tests.unit.ssh.checks import every_command_line_and_environment, host_behind
from tests.unit.ssh.sshd import free_port, wait_until

HOST = host_behind(LocalShell("web1", become=False))
AWKWARD = {"Authorization": "Bearer a\"b\\n 'c' $(id) %s &\t#é:", "X-Empty": "", "X-Long": "x" * 20_000}


class Recorder(BaseHTTPRequestHandler):
    def record(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.seen.append(self)
        self.server.may_answer.wait(5)
        self.send_response(self.server.status)
        self.send_header("Content-Length", "4")
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else b"made")

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = do_PURGE = record

    def sent(self, names):
        return {name: self.headers[name].encode("latin-1").decode() for name in names}


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.seen, server.may_answer, server.status = [], threading.Event(), 201
        server.may_answer.set()
        server.url = f"http://127.0.0.1:{server.server_port}/path"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["curl", "python3"])
def facts(request):
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed")
    return replace(parse_facts({}), tools=frozenset({request.param}))


@pytest.mark.parametrize("secret", [{}, {"X-Token": "secret"}])
@pytest.mark.parametrize(
    ("method", "body", "expected"),
    [
        (None, None, "GET"),
        (None, '{"é":\n1}', "POST"),
        ("PUT", "@not a file\n", "PUT"),
        *((method, None, method) for method in ("HEAD", "POST", "DELETE", "PURGE")),
    ],
)
def test_any_method_and_body_arrive(server, facts, method, body, expected, secret):
    response = fetch(HOST, facts, Request(server.url, method=method, body=body), secret_headers=secret)

    (seen,) = server.seen
    assert response == Response(201, "" if method == "HEAD" else "made")
    assert (seen.command, seen.path, seen.body, seen.sent(secret)) == (expected, "/path", body or "", secret)
    assert ("Content-Length" in seen.headers) == (expected in ("POST", "PUT"))


def test_plain_and_secret_headers_arrive_exactly(server, facts):
    fetch(HOST, facts, Request(server.url, headers=AWKWARD))
    fetch(HOST, facts, Request(server.url, headers={"Host": "api"}), secret_headers=AWKWARD)

    assert [seen.sent(AWKWARD) for seen in server.seen] == [AWKWARD, AWKWARD]
    assert server.seen[1].headers.get_all("Host") == ["api"]


def test_a_secret_header_is_in_no_process_list(server, facts):
    secret = token_hex(12)
    server.may_answer.clear()

    with ThreadPoolExecutor() as threads:
        threads.submit(fetch, HOST, facts, Request(server.url), secret_headers={"X-Token": secret})
        wait_until(lambda: server.seen)
        processes = every_command_line_and_environment()
        server.may_answer.set()

    assert server.seen[0].headers["X-Token"] == secret
    assert server.url.encode() in processes
    assert secret.encode() not in processes


def test_a_failure_does_not_quote_a_secret_header(facts):
    with pytest.raises(HostError, match="onnect") as raised:
        fetch(HOST, facts, Request(f"http://127.0.0.1:{free_port()}"), secret_headers={"X-Token": "hush"})
    assert "hush" not in str(raised.value)


def test_a_change_takes_its_headers_on_standard_input(server, facts):
    command = request_command(facts, Request(server.url, method="DELETE"), headers_on_stdin=True)

    assert HOST.change(command, stdin="A: 1\n\nB:2").stdout == "made\n201"
    assert server.seen[0].sent("AB") == {"A": "1", "B": "2"}


@pytest.mark.parametrize(
    ("status", "also_accept", "ok"),
    [(201, [], True), (404, [410, 404], True), (404, [], False), (401, [404], False), (500, [], False)],
)
def test_a_change_that_the_server_refuses_fails(server, facts, status, also_accept, ok):
    server.status, request = status, Request(server.url, method="DELETE")
    command = change_command(facts, request, also_accept=also_accept, headers_on_stdin=True)

    output = HOST.change(command, stdin="A: 1\n")

    assert (output.ok, output.stdout, server.seen[0].sent("A")) == (ok, f"made\n{status}", {"A": "1"})


def test_a_change_that_reaches_no_server_fails(facts):
    output = HOST.change(change_command(facts, Request(f"http://127.0.0.1:{free_port()}")))
    assert (output.ok, "onnect" in output.complaint) == (False, True)


@pytest.mark.parametrize("text", ["hush", "A: 1\nhush\n", "A: hush\rB: 2", "A: 1\n hush: 2"])
def test_input_that_is_not_headers_sends_nothing(server, facts, text):
    output = HOST.change(request_command(facts, Request(server.url), headers_on_stdin=True), stdin=text)

    assert (output.status, server.seen) == (2, [])
    assert "must be a header" in output.complaint
    assert "hush" not in output.complaint


@pytest.mark.parametrize("headers", [{"A": "hush\nB: 2"}, {"A": "hush\r"}, {"A\n": "hush"}, {"A: hush": ""}])
@pytest.mark.parametrize("use", [header_lines, lambda headers: Request("http://127.0.0.1", headers=headers)])
def test_a_header_with_a_line_break_is_refused_without_being_quoted(headers, use):
    with pytest.raises(UsageError, match="line break") as raised:
        use(headers)
    assert "hush" not in str(raised.value)


def test_a_method_is_one_word():
    with pytest.raises(UsageError, match="is not an HTTP method"):
        Request("http://127.0.0.1", method="GET /")


def test_a_traced_request_follows_no_proxy_and_no_redirect(server, facts, monkeypatch):
    for variable in ("http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(variable, server.url)
    server.status = 302

    assert fetch(HOST, facts, Request(server.url, traced=True)) == Response(302, "made", *["127.0.0.1"] * 2)
    assert [seen.path for seen in server.seen] == ["/path"]
