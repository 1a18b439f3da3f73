"""Stands between a client and a server on loopback, delays each request, and counts the traffic.

A real bucket takes none of its reader's CPU time, but MinIO reads and hashes 1 MiB for any range, on the same
cores. So the relay answers the downloads of known objects itself, from their files.
"""

import contextlib
import fcntl
import os
import re
import socket
import threading
import time
from email.utils import formatdate
from urllib.parse import unquote, urlsplit

from benchmarks.bucket import Uploaded

_PIPE_BYTES = 2**20
_DOWNLOAD = re.compile(rb"GET ([^ ?]+)")
_RANGE = re.compile(rb"\nrange: *bytes=(\d*)-(\d*)\r", re.IGNORECASE)


class Relay(contextlib.AbstractContextManager["Relay"]):
    """For requests without a body. Replies pass through the kernel alone, since the cores are shared."""

    def __init__(self, server_url: str, delay_s: float) -> None:
        self.requests = self.reply_bytes = 0
        self.objects: dict[str, Uploaded] = {}
        self._port, self._delay_s, self._lock = urlsplit(server_url).port, delay_s, threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, socket.create_connection(("127.0.0.1", self._port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=self._pass_replies, args=(server, client), daemon=True)
            replies.start()
            with contextlib.suppress(OSError):
                while request := client.recv(2**16):
                    with self._lock:
                        self.requests += 1
                    time.sleep(self._delay_s)
                    if not self._answer(request, client):
                        server.sendall(request)
            _hang_up(server)
            replies.join()

    def _answer(self, request: bytes, client: socket.socket) -> bool:
        """Returns False unless the request is for bytes that a known object has."""
        download = _DOWNLOAD.match(request)
        if not (known := download and self.objects.get(unquote(download[1]))):
            return False
        with known.file.open("rb") as file:
            status, wanted = os.fstat(file.fileno()), _RANGE.search(request)
            if not (span := _span(status.st_size, *(wanted.groups() if wanted else (b"0", b"")))):
                return False
            lines = [
                f"HTTP/1.1 {'206 Partial Content' if wanted else '200 OK'}",
                *([f"Content-Range: bytes {span[0]}-{span[-1]}/{status.st_size}"] if wanted else []),
                f"Content-Length: {len(span)}",
                f"ETag: {known.etag}",
                f"Last-Modified: {formatdate(status.st_mtime, usegmt=True)}",
            ]
            head = "\r\n".join([*lines, "", ""]).encode()
            with self._lock:
                self.reply_bytes += len(head) + len(span)
            client.sendall(head, socket.MSG_MORE)
            client.sendfile(file, span.start, len(span))
        return True

    def _pass_replies(self, server: socket.socket, client: socket.socket) -> None:
        reading, writing = os.pipe()
        with contextlib.suppress(OSError):  # A user's pipes have a quota.
            fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        with contextlib.suppress(OSError):
            while left := os.splice(server.fileno(), writing, _PIPE_BYTES):
                with self._lock:
                    self.reply_bytes += left
                while left:
                    left -= os.splice(reading, client.fileno(), left)
        os.close(reading)
        os.close(writing)
        _hang_up(client)


def _span(size: int, first: bytes, last: bytes) -> range:
    """The bytes that a Range header asks for. Without `first`, `last` counts from the end."""
    return range(size)[int(first) : int(last or size) + 1] if first else range(size)[-int(last) :]


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
