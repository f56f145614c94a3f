"""A TCP relay that can cut, freeze or redirect what passes through it."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, target_port):
        self.target_port = target_port
        self.connections = 0
        self.hangs_up = False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = []
        self._frozen = set()
        self._clients = set()
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def open_connections(self):
        return len(self._clients)

    def freeze(self):
        """The connections made so far lose everything from now on."""
        self._frozen.update(self._sockets)

    def cut(self):
        for each in self._sockets:
            _shut(each)

    def close(self):
        _shut(self._listener)
        self.cut()
        for each in (self._listener, *self._sockets):
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.connections += 1
                if self.hangs_up:
                    client.close()
                    continue
                self._clients.add(client)
                server = socket.create_connection(("127.0.0.1", self.target_port))
                self._sockets += [client, server]
                for source, sink in ((client, server), (server, client)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._copy, args=(source, sink), daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(2**16):
                if source not in self._frozen:
                    sink.sendall(data)
        self._clients.discard(source)
        if source not in self._frozen:
            _shut(sink)


def _shut(each):
    with suppress(OSError):
        each.shutdown(socket.SHUT_RDWR)
