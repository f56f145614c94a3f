"""The clients' view, against a server on loopback."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from fabroll.roll.clients import summarise, watching


def test_a_gap_lasts_from_the_first_failure_to_the_next_answer_or_the_end():
    seen = [(0, True), (1, False), (2, False), (3, True), (4, False)]
    saw = summarise("tcp://cluster:1", seen, end=5)
    assert (saw.probes, saw.failed, saw.gaps) == (5, 3, ((1, 3), (4, 5)))


def test_a_server_error_counts_as_a_failed_probe():
    statuses, served, heard = [200, 503, 200], threading.Event(), []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not statuses:
                served.set()
            self.send_response(statuses.pop(0) if statuses else 200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with watching([f"http://127.0.0.1:{server.server_port}"], heard.append):
            assert served.wait(30)
        server.shutdown()
    assert [(saw.failed, len(saw.gaps)) for saw in heard] == [(1, 1)]


def test_an_address_that_never_answers_from_here_is_left_out():
    heard = []
    rude = socket.create_server(("127.0.0.1", 0))
    with rude, watching([f"https://127.0.0.1:{rude.getsockname()[1]}"], heard.append):
        for _ in range(2):  # The second probe shows that the first has been counted.
            rude.accept()[0].close()
    assert heard == []
