"""Stands between a store and its server, to log requests and to make them fail.

    proxy.fail(503, "read", r"[.]mdb$", times=2)
    hold = proxy.hold("create", "manifests/");  ...;  hold.wait();  builder.kill();  hold.release("reset")
    assert proxy.count("read", r"[.]mdb$") == 3

Requests are chosen by operation (see `Request`; None for all) and by a pattern that is searched for in
the key. A fault is an HTTP status, a whole `Reply`, or one of:

    reset     the connection is reset, and the server never sees the request
    silent    the same, but only once the client has hung up
    lost      the server does the work, and then the connection is reset
    cut       the reply ends halfway through its body
    cut late  the same, at nine tenths
    trickle   after half of the body, a byte comes every 20 ms
    garbled   the first byte of the reply's body is wrong
"""

import contextlib
import http.client
import http.server
import math
import re
import socket
import struct
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from tests.support.dialects import S3, Gcs, Reply, Request

ALWAYS = math.inf
_WAIT_LIMIT_S = 120
_HOP_HEADERS = ("connection", "content-length", "expect", "transfer-encoding")


@dataclass
class _Rule:
    action: Callable
    operation: str | None
    key: str
    times: float
    skip: int
    after: bool


class Hold:
    """Keeps requests waiting until it is released."""

    def __init__(self):
        self.reached, self._released, self._fault = threading.Event(), threading.Event(), None

    def __call__(self, request):
        self.reached.set()
        self._released.wait(_WAIT_LIMIT_S)
        return self._fault

    def wait(self):
        assert self.reached.wait(_WAIT_LIMIT_S), "the request that was to be held never came"

    def release(self, fault=None):
        if not self._released.is_set():
            self._fault = fault
            self._released.set()


class Proxy:
    def __init__(self, server, prefix):
        self.requests = []
        self.ignore_conditions = False
        self.upload_pause_s = 0
        """How long each 256 KiB of a request takes."""
        self._server, self._prefix = server, f"{prefix}/"
        self._dialect = S3() if server.kind == "s3" else Gcs()
        self._rules, self._holds, self._lock = [], [], threading.Lock()
        self._listener = _Listener(("127.0.0.1", 0), _Handler)
        self._listener.proxy, self._listener.connections = self, set()
        self.url = f"http://127.0.0.1:{self._listener.server_port}"
        threading.Thread(target=self._listener.serve_forever, args=(0.02,), daemon=True).start()

    def count(self, operation=None, key=""):
        return sum(_matches(request, operation, key) for request in list(self.requests))

    def call(self, action, operation=None, key="", *, times=1, skip=0, after=False):
        """Run `action(request)` before the server sees the request, or `after`. It may return a fault."""
        with self._lock:
            self._rules.append(_Rule(action, operation, key, times, skip, after))

    def fail(self, fault, operation=None, key="", *, times=1, skip=0):
        self.call(lambda request: fault, operation, key, times=times, skip=skip)

    def hold(self, operation=None, key="", *, times=1, skip=0, after=False):
        self._holds.append(hold := Hold())
        self.call(hold, operation, key, times=times, skip=skip, after=after)
        return hold

    def go_down(self):
        self.fail("reset", times=ALWAYS)

    def heal(self):
        """Forget every fault, callback and hold that has not been reached."""
        with self._lock:
            self._rules.clear()

    def close(self):
        for hold in self._holds:
            hold.release("reset")
        self._listener.shutdown()
        self._listener.server_close()
        for connection in list(self._listener.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def answer(self, request):
        """The reply, if the request got that far, and the fault to deliver it with."""
        request.operation, name = self._dialect.describe(request)
        request.key = name.removeprefix(self._prefix)
        self.requests.append(request)
        reply, fault = None, self._apply(request, after=False)
        if fault in (None, "lost", "cut", "cut late", "trickle", "garbled"):
            with self._server.turn:
                reply = self._dialect.serve(request, self._send, self.ignore_conditions)
            request.status, request.reply_bytes = reply.status, len(reply.body)
            fault = self._apply(request, after=True) or fault
        request.body = b""  # The log would otherwise keep every shard in memory.
        if isinstance(fault, int):
            request.status = fault
            return self._dialect.error(fault), None
        return (fault, None) if isinstance(fault, Reply) else (reply, fault)

    def _apply(self, request, after):
        with self._lock:
            for rule in self._rules:
                if rule.after == after and rule.times and _matches(request, rule.operation, rule.key):
                    rule.skip -= 1
                    if rule.skip < 0:
                        rule.times -= 1
                        break
            else:
                return None
        fault = rule.action(request)
        return fault if isinstance(fault, int | str | Reply) else None

    def _send(self, request):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._server.port)) as connection:
            headers = {name: value for name, value in request.headers.items() if name != "expect"}
            # A server may refuse, and hang up, before it has read the whole body.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                connection.request(request.method, request.target, request.body or None, headers)
            reply = connection.getresponse()
            return Reply(reply.status, _lowered(reply.headers), reply.read())


def _matches(request, operation, key):
    return operation in (None, request.operation) and re.search(key, request.key) is not None


def _lowered(headers):
    return {name.lower(): value for name, value in headers.items()}


class _Listener(http.server.ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        with contextlib.suppress(ConnectionError):  # Tests kill their clients.
            super().handle()
        self.server.connections.discard(self.connection)

    def relay(self):
        size_bytes = int(self.headers.get("content-length", 0))
        pause_s = self.server.proxy.upload_pause_s
        body = self._read_slowly(size_bytes, pause_s) if pause_s else self.rfile.read(size_bytes)
        if len(body) < size_bytes:
            return self._reset()
        reply, fault = self.server.proxy.answer(
            Request(self.command, self.path, _lowered(self.headers), body)
        )
        if fault == "silent":
            self.rfile.read()
        if fault in ("reset", "lost", "silent"):
            return self._reset()
        self.send_response_only(reply.status)
        for name, value in reply.headers.items():
            if name not in _HOP_HEADERS:
                self.send_header(name, value)
        self.send_header("content-length", len(reply.body))
        self.end_headers()
        if fault == "cut":
            reply.body, self.close_connection = reply.body[: len(reply.body) // 2], True
        if fault == "cut late":
            reply.body, self.close_connection = reply.body[: len(reply.body) * 9 // 10], True
        if fault == "trickle":
            return self._trickle(reply.body)
        if fault == "garbled":
            reply.body = bytes([reply.body[0] ^ 1]) + reply.body[1:]
        self.wfile.write(reply.body)

    do_GET = do_PUT = do_POST = do_DELETE = relay

    def _trickle(self, body):
        self.wfile.write(body[: len(body) // 2])
        for byte in body[len(body) // 2 :]:
            time.sleep(0.02)
            self.wfile.write(bytes([byte]))

    def _read_slowly(self, size_bytes, pause_s):
        pieces = []
        for low in range(0, size_bytes, 2**18):
            time.sleep(pause_s)
            pieces.append(self.rfile.read(min(2**18, size_bytes - low)))
        return b"".join(pieces)

    def _reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()
        self.close_connection = True
