"""Stands between a client and a server on loopback, delays each request, and counts the traffic."""

import contextlib
import fcntl
import os
import socket
import threading
import time
from urllib.parse import urlsplit

_PIPE_BYTES = 2**20


class Relay(contextlib.AbstractContextManager["Relay"]):
    """For requests without a body. Replies pass through the kernel alone, since the cores are shared."""

    def __init__(self, server_url: str, delay_s: float) -> None:
        self.requests = self.reply_bytes = 0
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
                    server.sendall(request)
            _hang_up(server)
            replies.join()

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


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
