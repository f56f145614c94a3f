#!/usr/bin/python3
"""A stand-in for the OpenShift master API, on port 8443. Files in /etc make it misbehave:

master-warmup           seconds for which the port is open but only /healthz answers 200 (default 2)
master-broken           it is not ready while this exists
master-broken-on-start  a process that starts while this exists is never ready, as with a bad configuration
"""

import socket
import ssl
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

WARMUP = Path("/etc/master-warmup")
READY_AT = time.monotonic() + (float(WARMUP.read_text()) if WARMUP.exists() else 2)
STARTED_BROKEN = Path("/etc/master-broken-on-start").exists()


def is_ready():
    return time.monotonic() >= READY_AT and not STARTED_BROKEN and not Path("/etc/master-broken").exists()


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        status, body = (200, b"ok") if self.path == "/healthz" or is_ready() else (500, b"not ready")
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Host", socket.gethostname())
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        """Twenty requests a second would drown the journal."""


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """Port checks hang up before the TLS handshake, which is no error."""


if __name__ == "__main__":
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("/etc/master-api.pem")
    server = Server(("", 8443), Handler)
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    server.serve_forever()
