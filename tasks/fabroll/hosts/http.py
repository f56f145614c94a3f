"""HTTP requests made from a host, with curl or else Python, and never by proxy."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from urllib.parse import SplitResult, urlsplit

from fabroll.hosts.facts import Facts
from fabroll.hosts.host import Host
from fabroll.inventory.values import without_credentials
from fabroll.model.commands import Command, script
from fabroll.model.errors import HostError, UsageError

_PATIENCE = "5"
_TOKEN = "[0-9A-Za-z_.!#$%&'*+^`|~-]+"  # What HTTP allows as a method or a header's name.

# These see the headers only through printf, which is no process. `unset` drops any export.
_READ_HEADERS = r"""unset headers; headers=$(cat); name=$1; shift
if printf '%s\n' "$headers" | tr '\t' ' ' | grep -Eqv "^($name:[^[:cntrl:]]*)?$"; then
  echo 'Each line of standard input must be a header, as in "Name: value".' >&2; exit 2
fi
printf '%s\n' "$headers" """
# `--header @-` needs curl 7.55. Curl sends a header with no value only if it is written `Name;`.
_AS_CURL_CONFIG = r"""sed '/^$/d; s/^\([^:]*\):[[:blank:]]*$/\1;/; s/[\\"]/\\&/g; s/.*/header = "&"/' """
# Curl takes a body that starts with @ for a file's name, and `--data-raw` needs 7.43.
_BODY_FROM_PIPE = 'body=$1; shift; { printf %s "$body" | "$@" --data-binary @/dev/fd/3 3<&0 <&4; } 4<&0'
_FAIL_UNLESS_ACCEPTED = r"""also=$1; shift
answer=$("$@") || exit
printf %s "$answer"
status=${answer##*[!0-9]}
case "$status,$also," in 2*|*",$status,"*) ;; *) exit 22 ;; esac"""

_PYTHON_REQUEST = """\
import http.client, os, socket, ssl, sys, urllib.parse
method, url, address, ca, cert, key, body, patience, traced = sys.argv[1:10]
lines = list(map(os.fsencode, sys.argv[10:])) + sys.stdin.buffer.read().splitlines()
headers = {name.decode(): value.strip() for name, value in (line.split(b":", 1) for line in lines if line)}
parts = urllib.parse.urlsplit(url)
try:
    peer = http.client.HTTPConnection(parts.hostname, parts.port or (443 if parts.scheme == "https" else 80))
    peer.sock = socket.create_connection((address or peer.host, peer.port), float(patience))
    ends = "%s %s " % (peer.sock.getsockname()[0], peer.sock.getpeername()[0]) if traced else ""
    if parts.scheme == "https":
        tls = ssl.create_default_context(cafile=ca if ca not in ("", "-") else None)
        if not ca:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        if cert:
            tls.load_cert_chain(cert, key)
        peer.sock = tls.wrap_socket(peer.sock, server_hostname=peer.host)
    path = urllib.parse.urlunsplit(("", "", parts.path or "/", parts.query, ""))
    peer.request(method, path, os.fsencode(body) or None, headers)
    answer = peer.getresponse()
    sys.stdout.buffer.write(answer.read() + ("\\n%s%d" % (ends, answer.status)).encode())
except (OSError, http.client.HTTPException) as error:
    sys.exit(str(error))
"""


SYSTEM_CA = "-"  # As `Request.ca`: the host's own trust store.


@dataclass(frozen=True)
class Request:
    url: str
    address: str | None = None  # Connect here, whatever the URL's name resolves to.
    ca: str | None = None  # None leaves the certificate unchecked.
    cert: str | None = None
    key: str | None = None
    body: str | None = None
    method: str | None = None  # By default GET, or POST where there is a body.
    headers: Mapping[str, str] = field(default_factory=dict, hash=False)  # These show in `ps`.
    traced: bool = False  # Whether the response is to have the addresses of the connection's ends.

    def __post_init__(self) -> None:
        if self.method and not re.fullmatch(_TOKEN, self.method):
            raise UsageError(f"{self.method!r} is not an HTTP method.")
        header_lines(self.headers)

    def __str__(self) -> str:
        return without_credentials(self.url)


@dataclass(frozen=True)
class Response:
    status: int
    body: str
    local_address: str = ""
    remote_address: str = ""


def request_command(facts: Facts, request: Request, *, headers_on_stdin: bool = False) -> Command:
    """It prints the body, and then the status on a line of its own. It exits 0 whatever that status is.

    With `headers_on_stdin` it also sends the headers on its standard input, one `Name: value` to a line,
    as `header_lines` writes them. If any other line is there, it sends nothing and exits 2.
    """
    has_curl = "curl" in facts.tools
    command = _with_curl(request) if has_curl else _with_python(request)
    if not headers_on_stdin:
        return command
    sending = f'{_AS_CURL_CONFIG} | "$@" --config -' if has_curl else '"$@"'
    return script("http", f"{_READ_HEADERS} | {sending}", _TOKEN, *command)


def change_command(
    facts: Facts, request: Request, *, also_accept: Iterable[int] = (), headers_on_stdin: bool = False
) -> Command:
    """For a `Change`: a `request_command` that fails unless the status is 2xx or in `also_accept`."""
    command = request_command(facts, request, headers_on_stdin=headers_on_stdin)
    return script("http", _FAIL_UNLESS_ACCEPTED, ",".join(map(str, also_accept)), *command)


def header_lines(headers: Mapping[str, str]) -> str:
    """One `Name: value` to a line. An error never quotes what might be a secret."""
    for name, value in headers.items():
        if not re.fullmatch(_TOKEN, name):
            raise UsageError("An HTTP header's name cannot be empty, or hold a line break, space or colon.")
        if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value):
            raise UsageError(f"The HTTP header {name} holds a line break or control character. Remove it.")
    return "".join(f"{name}: {value}\n" for name, value in headers.items())


def fetch(
    host: Host, facts: Facts, request: Request, *, secret_headers: Mapping[str, str] | None = None
) -> Response:
    """Make a request that changes nothing. `secret_headers` travel on standard input, out of `ps`."""
    secrets = header_lines(secret_headers or {})
    command = request_command(facts, request, headers_on_stdin=bool(secrets))
    output = host.ask(command, once=request.method not in (None, "GET", "HEAD"), stdin=secrets or None)
    body, _, last_line = output.stdout.rpartition("\n")
    *ends, status = last_line.split(" ")
    if not output.ok or not status.isdigit():
        # Without the time that curl puts in, the same failure always reads the same.
        reason = output.stderr.strip().partition("\n")[0].partition(" after ")[0] or output.complaint
        raise HostError(host.name, f"{request}: {reason}")
    return Response(int(status), body, *ends[:2])


def why_not_ok(host: Host, facts: Facts, request: Request) -> str | None:
    return why_not_success(request, fetch(host, facts, request))


def why_not_success(request: Request, response: Response) -> str | None:
    if 200 <= response.status < 300:
        return None
    return f"{request} answers {response.status} {' '.join(response.body.split())[:120]}".rstrip()


def port_of(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def bracketed(address: str) -> str:
    """An address as it is written in a URL."""
    return f"[{address}]" if ":" in address else address


def _with_curl(request: Request) -> Command:
    last_line = r"\n%{local_ip} %{remote_ip} %{http_code}" if request.traced else r"\n%{http_code}"
    command = ["curl", "-qgsS", "--noproxy", "*", "--max-time", _PATIENCE, "--write-out", last_line]
    parts = urlsplit(request.url)
    if request.address and request.address != parts.hostname:
        port = port_of(parts)
        command += ["--resolve", f"{parts.hostname}:{port}:{request.address}"]
    if request.ca != SYSTEM_CA:
        command += ["--cacert", request.ca] if request.ca else ["--insecure"]
    if request.cert and request.key:
        command += ["--cert", request.cert, "--key", request.key]
    for name, value in request.headers.items():
        command += ["--header", f"{name}: {value}" if value.strip() else f"{name};"]
    if request.method == "HEAD":  # With `--request`, curl would wait for a body.
        return (*command, "--head", "--output", "/dev/null", "--url", request.url)
    if request.method:
        command += ["--request", request.method]
    if request.body and request.body.startswith("@"):
        return script("curl", _BODY_FROM_PIPE, request.body, *command, "--url", request.url)
    if request.body or request.method in ("POST", "PUT", "PATCH"):  # Servers want a length for these.
        command += ["--data", request.body or ""]
    return (*command, "--url", request.url)


def _with_python(request: Request) -> Command:
    method = request.method or ("POST" if request.body else "GET")
    optional = (request.address, request.ca, request.cert, request.key, request.body)
    arguments = (method, request.url, *(argument or "" for argument in optional), _PATIENCE)
    traced = "traced" if request.traced else ""
    headers = (f"{name}: {value}" for name, value in request.headers.items())
    return ("python3", "-ISc", _PYTHON_REQUEST, *arguments, traced, *headers)
