"""HTTP requests made from a host, with curl or else Python, and never by proxy."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from fabroll.hosts.facts import Facts
from fabroll.hosts.host import Host
from fabroll.inventory.given import without_credentials
from fabroll.model.commands import Command
from fabroll.model.errors import HostError

_PATIENCE = "5"

_PYTHON_REQUEST = """\
import http.client, socket, ssl, sys, urllib.parse
url, address, ca, cert, key, body, patience = sys.argv[1:]
parts = urllib.parse.urlsplit(url)
try:
    peer = http.client.HTTPConnection(parts.hostname, parts.port or (443 if parts.scheme == "https" else 80))
    peer.sock = socket.create_connection((address or peer.host, peer.port), float(patience))
    if parts.scheme == "https":
        tls = ssl.create_default_context(cafile=ca if ca not in ("", "-") else None)
        if not ca:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        if cert:
            tls.load_cert_chain(cert, key)
        peer.sock = tls.wrap_socket(peer.sock, server_hostname=peer.host)
    path = urllib.parse.urlunsplit(("", "", parts.path or "/", parts.query, ""))
    peer.request("POST" if body else "GET", path, body or None)
    answer = peer.getresponse()
    sys.stdout.buffer.write(answer.read() + b"\\n%d" % answer.status)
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
    body: str | None = None  # Makes it a POST.

    def __str__(self) -> str:
        return without_credentials(self.url)


@dataclass(frozen=True)
class Response:
    status: int
    body: str


def request_command(facts: Facts, request: Request) -> Command:
    """It prints the body, and then the status on a line of its own."""
    return _with_curl(request) if "curl" in facts.tools else _with_python(request)


def fetch(host: Host, facts: Facts, request: Request) -> Response:
    output = host.ask(request_command(facts, request))
    body, _, status = output.stdout.rpartition("\n")
    if not output.ok or not status.isdigit():
        # Without the time that curl puts in, the same failure always reads the same.
        reason = output.stderr.strip().partition("\n")[0].partition(" after ")[0] or output.complaint
        raise HostError(host.name, f"{request}: {reason}")
    return Response(int(status), body)


def why_not_ok(host: Host, facts: Facts, request: Request) -> str | None:
    response = fetch(host, facts, request)
    if 200 <= response.status < 300:
        return None
    return f"{request} answers {response.status} {' '.join(response.body.split())[:120]}".rstrip()


def bracketed(address: str) -> str:
    """An address as it is written in a URL."""
    return f"[{address}]" if ":" in address else address


def _with_curl(request: Request) -> Command:
    command = ["curl", "-qgsS", "--noproxy", "*", "--max-time", _PATIENCE, "--write-out", r"\n%{http_code}"]
    parts = urlsplit(request.url)
    if request.address and request.address != parts.hostname:
        port = parts.port or (443 if parts.scheme == "https" else 80)
        command += ["--resolve", f"{parts.hostname}:{port}:{request.address}"]
    if request.ca != SYSTEM_CA:
        command += ["--cacert", request.ca] if request.ca else ["--insecure"]
    if request.cert and request.key:
        command += ["--cert", request.cert, "--key", request.key]
    if request.body:
        command += ["--data", request.body]
    return (*command, "--url", request.url)


def _with_python(request: Request) -> Command:
    arguments = (request.url, request.address, request.ca, request.cert, request.key, request.body, _PATIENCE)
    return ("python3", "-ISc", _PYTHON_REQUEST, *(argument or "" for argument in arguments))
