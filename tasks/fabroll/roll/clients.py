"""The clients' view: probe the cluster address from the operator's machine while the run lasts."""

import http.client
import socket
import ssl
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from urllib.parse import SplitResult, urlsplit

from fabroll.model.cluster import Cluster
from fabroll.model.events import ClientsSaw, ClientsUnmeasured, Listener

_INTERVAL, _PATIENCE = 0.25, 1.0


def addresses_of(clusters: Sequence[Cluster]) -> Iterator[str]:
    """A bare port is sent the request that another cluster of the same hosts knows for that port."""
    urls = [(cluster, urlsplit(cluster.address)) for cluster in clusters if cluster.address]
    for cluster, url in urls:
        requests = (
            known._replace(netloc=url.netloc)
            for other, known in urls
            if url.scheme == "tcp" != known.scheme
            and _port(known) == _port(url)
            and not set(other.members).isdisjoint(cluster.members)
        )
        yield next(requests, url).geturl()


def _port(url: SplitResult) -> str:
    written = url.netloc.rpartition("]")[2].partition(":")[2]
    return written or ("443" if url.scheme == "https" else "80")


@contextmanager
def watching(addresses: Iterable[str], emit: Listener) -> Iterator[None]:
    """An address that never answers from here counts no failures, since it says nothing of the cluster."""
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
            else:
                emit(ClientsUnmeasured(watch.address, watch.last_failure))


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
        self.last_failure = "no answer came"
        self.over = threading.Event()
        # This only measures. It sends nothing private, and no decision rests on the answer.
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.check_hostname, self._tls.verify_mode = False, ssl.CERT_NONE

    def run(self) -> None:
        while not self.over.is_set():
            at, failure = time.time(), self._why_failed()
            self.last_failure = failure or self.last_failure
            self.seen.append((at, failure is None))
            self.over.wait(_INTERVAL)

    def _why_failed(self) -> str | None:
        try:
            url = urlsplit(self.address)
            if url.scheme == "tcp":
                socket.create_connection((url.hostname, url.port or 0), _PATIENCE).close()
                return None
            if url.scheme == "https":
                peer: http.client.HTTPConnection = http.client.HTTPSConnection(
                    url.netloc, timeout=_PATIENCE, context=self._tls
                )
            else:
                peer = http.client.HTTPConnection(url.netloc, timeout=_PATIENCE)
            with closing(peer):
                peer.request("GET", url.path or "/")
                status = peer.getresponse().status
            return None if status < 500 else f"status {status}"
        except (OSError, ValueError, http.client.HTTPException) as error:
            return getattr(error, "strerror", None) or str(error)[:120] or type(error).__name__
