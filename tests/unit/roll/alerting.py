"""Debian's real Alertmanager on a loopback port, and a web server that records what it is sent."""

import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timedelta, timezone
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

_PROGRAM = "prometheus-alertmanager"


def eventually(look):
    deadline = time.monotonic() + 30
    while not (seen := look()):
        assert time.monotonic() < deadline, "it never came to pass"
        time.sleep(0.02)
    return seen


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def in_minutes(minutes):
    return (datetime.now(timezone.utc) + timedelta(minutes=minutes)).isoformat()


def alertmanager_command(folder, port, *flags):
    if not shutil.which(_PROGRAM):
        reason = f"{_PROGRAM} cannot be found; install the package of that name"
        if os.environ.get("CI") == "true":
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)
    (folder / "alertmanager.yml").write_text("{route: {receiver: nobody}, receivers: [{name: nobody}]}")
    places = (f"--config.file={folder}/alertmanager.yml", f"--storage.path={folder}/data")
    return [_PROGRAM, *places, f"--web.listen-address=127.0.0.1:{port}", "--cluster.listen-address=", *flags]


class Alertmanager:
    """Asked with none of fabroll's code."""

    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    def ask(self, method, path, document=None):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            body = None if document is None else json.dumps(document)
            connection.request(method, f"/api/v2/{path}", body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            said = response.read()
        assert response.status == 200, said
        return json.loads(said or "null")

    def is_listening(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def fire(self, name, *instances, label="instance"):
        subjects = [{label: instance} for instance in instances] or [{}]
        alerts = [{"labels": {"alertname": name, **it}, "endsAt": in_minutes(60)} for it in subjects]
        self.ask("POST", "alerts", alerts)

    def resolve_all(self):
        over = {"startsAt": in_minutes(-2), "endsAt": in_minutes(0)}
        self.ask("POST", "alerts", [{"labels": it["labels"], **over} for it in self.ask("GET", "alerts")])

    def silenced(self, label="instance"):
        """Of the alerts that fire, by Alertmanager's own judgement."""
        return {it["labels"].get(label) for it in self.ask("GET", "alerts") if it["status"]["silencedBy"]}

    def silences(self):
        return [it for it in self.ask("GET", "silences") if it["status"]["state"] != "expired"]

    def add_silence(self, instance, **fields):
        matchers = [{"name": "instance", "value": instance, "isRegex": False}]
        silence = {"matchers": matchers, "startsAt": in_minutes(0), "endsAt": in_minutes(3)}
        return self.ask("POST", "silences", silence | {"createdBy": "ann", "comment": "disk"} | fields)[
            "silenceID"
        ]


@contextmanager
def running_alertmanager(folder, *flags):
    alertmanager = Alertmanager(free_port())
    command = alertmanager_command(folder, alertmanager.port, *flags)
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as alertmanager.process:
        try:
            eventually(alertmanager.is_listening)
            yield alertmanager
        finally:
            alertmanager.process.kill()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers, json.loads(body or "null")))
        self.server.answering.wait()
        with suppress(OSError):
            self.send_response(self.server.status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(f"nothing is known of {self.path}".encode())

    do_GET = do_POST

    def log_message(self, *arguments):
        pass


@contextmanager
def recording_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.requests, server.status, server.answering = [], 200, threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.answering.set()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.answering.set()
            server.shutdown()
