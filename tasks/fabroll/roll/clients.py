"""The clients' view: probe the cluster address from the operator's machine while the run lasts."""

import http.client
import socket
import ssl
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from fabroll.model.events import ClientsSaw, Listener

_INTERVAL, _PATIENCE = 0.25, 1.0


@contextmanager
def watching(addresses: Iterable[str], emit: Listener) -> Iterator[None]:
    """An address that never answers from here is left out, since that says nothing of the cluster."""
    watches = [_Watch(address) for address in dict.fromkeys(addresses)]
    for watch in watches:
        watch.start()
    try:
        yield
    finally:
        for watch in watches:
            watch.over.set()
            if any(ok for _, ok in watch.seen):
                emit(summarise(watch.address, list(watch.seen), time.time()))


def summarise(address: str, seen: list[tuple[float, bool]], end: float) -> ClientsSaw:
    gaps, began = [], None
    for at, ok in [*seen, (end, True)]:
        if ok and began is not None:
            gaps.append((began, at))
        began = None if ok else at if began is None else began
    return ClientsSaw(address, len(seen), sum(not ok for _, ok in seen), tuple(gaps))


class _Watch(threading.Thread):
    def __init__(self, address: str) -> None:
        super().__init__(daemon=True)
        self.address = address
        self.seen: list[tuple[float, bool]] = []
        self.over = threading.Event()
        # This only measures. It sends nothing private, and no decision rests on the answer.
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.check_hostname, self._tls.verify_mode = False, ssl.CERT_NONE

    def run(self) -> None:
        while not self.over.is_set():
            self.seen.append((time.time(), self._answers()))
            self.over.wait(_INTERVAL)

    def _answers(self) -> bool:
        try:
            url = urlsplit(self.address)
            if url.scheme == "tcp":
                socket.create_connection((url.hostname, url.port or 0), _PATIENCE).close()
                return True
            if url.scheme == "https":
                peer: http.client.HTTPConnection = http.client.HTTPSConnection(
                    url.netloc, timeout=_PATIENCE, context=self._tls
                )
            else:
                peer = http.client.HTTPConnection(url.netloc, timeout=_PATIENCE)
            with closing(peer):
                peer.request("GET", url.path or "/")
                return peer.getresponse().status < 500
        except (OSError, ValueError, http.client.HTTPException):
            return False
