"""Many GET requests at once on one thread, through libcurl."""

import contextlib
import ctypes
import os
import select
import threading
from dataclasses import dataclass
from typing import Any

import pycurl

from datalayer.stores.ranges.routes import Link

_BUFFER_BYTES = 128 << 10
_POLL_EVENTS = {
    pycurl.POLL_IN: select.POLLIN,
    pycurl.POLL_OUT: select.POLLOUT,
    pycurl.POLL_INOUT: select.POLLIN | select.POLLOUT,
}
_UNTRUSTED = (pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CACERT_BADFILE)

# A fork waits for this. In the middle of a call, OpenSSL may hold a lock that the child would need.
_in_libcurl = threading.RLock()
_open: "set[Transfers]" = set()


def _after_fork_in_child() -> None:
    global _in_libcurl
    _in_libcurl = threading.RLock()
    # Freeing these, even at exit, would end the parent's TLS sessions and wait for its resolver's threads.
    while _open:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(_open.pop()))


os.register_at_fork(
    before=lambda: _in_libcurl.acquire(),
    after_in_parent=lambda: _in_libcurl.release(),
    after_in_child=_after_fork_in_child,
)


@dataclass(slots=True)
class Reply:
    """`status` is 0 if none came."""

    status: int
    content_range: str
    body: bytes
    is_broken: bool
    """The connection failed, in a way that may pass."""
    latency_s: float
    """From the sending of the request to the first byte of the reply."""


class Transfer:
    """A libcurl handle, used again and again. Its callbacks are list methods, which run no Python code."""

    def __init__(self, link: Link) -> None:
        self.lines: list[bytes] = []
        self.chunks: list[bytes] = []
        self.curl: Any = pycurl.Curl()
        is_folder = os.path.isdir(link.trusted)
        self.curl.unsetopt(pycurl.CAINFO if is_folder else pycurl.CAPATH)
        options = {
            pycurl.CAPATH if is_folder else pycurl.CAINFO: link.trusted,
            pycurl.HEADERFUNCTION: self.lines.append,
            pycurl.WRITEFUNCTION: self.chunks.append,
            # The SDK has read the environment, and these keep libcurl from reading it differently.
            pycurl.PROXY: link.proxy,
            pycurl.NOPROXY: "",
            pycurl.PROXY_CAPATH if is_folder else pycurl.PROXY_CAINFO: link.trusted,
            # One connection's bandwidth is limited, and HTTP/2 would put all requests on one.
            pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
            pycurl.BUFFERSIZE: _BUFFER_BYTES,
            pycurl.PATH_AS_IS: 1,
            pycurl.NOSIGNAL: 1,
            pycurl.USERAGENT: "datalayer",
        }
        for option, value in options.items():
            self.curl.setopt(option, value)

    def received_bytes(self) -> int:
        return sum(map(len, self.chunks))

    def reply(self, error: int) -> Reply:
        info, content_range = self.curl.getinfo, ""
        for line in self.lines:
            if line[:14].lower() == b"content-range:":
                content_range = line[14:].decode("latin-1")
        return Reply(
            info(pycurl.RESPONSE_CODE),
            content_range,
            b"" if error else b"".join(self.chunks),
            error not in (0, pycurl.E_FILESIZE_EXCEEDED, *_UNTRUSTED),
            info(pycurl.STARTTRANSFER_TIME) - info(pycurl.PRETRANSFER_TIME),
        )


class Transfers:
    """Only `wake` may be called from another thread."""

    def __init__(self, link: Link, connections: int) -> None:
        self._link = link
        self._running: dict[Any, Transfer] = {}
        self._spare: list[Transfer] = []
        self._woken, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        # Not libcurl's own select(), which fails in a process with over 1,024 open files.
        self._poll = select.poll()
        self._poll.register(self._woken, select.POLLIN)
        with _in_libcurl:
            self._multi: Any = pycurl.CurlMulti()
            _open.add(self)
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, self._watch)
        self._multi.setopt(pycurl.M_MAXCONNECTS, connections)

    def start(self, path: str, headers: list[str], span: str, limit_bytes: int) -> Transfer:
        """A reply is dropped as soon as it is seen to exceed `limit_bytes`."""
        with _in_libcurl:
            transfer = self._spare.pop() if self._spare else Transfer(self._link)
            curl = transfer.curl
            curl.setopt(pycurl.URL, self._link.origin + path)
            curl.setopt(pycurl.HTTPHEADER, headers)
            curl.setopt(pycurl.RANGE, span)
            curl.setopt(pycurl.MAXFILESIZE_LARGE, limit_bytes)
            self._multi.add_handle(curl)
        self._running[curl] = transfer
        return transfer

    def end(self, transfer: Transfer) -> None:
        """Every transfer is ended once, whether it has finished or not."""
        with _in_libcurl:
            self._multi.remove_handle(transfer.curl)
        transfer.lines.clear()
        transfer.chunks.clear()
        self._spare.append(self._running.pop(transfer.curl))

    def advance(self, timeout_s: float) -> list[tuple[Transfer, int]]:
        """Wait for the network or for `wake`. Returns the finished transfers and their error numbers."""
        due_ms = self._multi.timeout()
        ready = self._poll.poll(timeout_s * 1000 if due_ms < 0 else min(due_ms, timeout_s * 1000))
        with _in_libcurl:
            for descriptor, _ in ready:
                if descriptor == self._woken:
                    os.read(descriptor, 4096)
                else:
                    self._multi.socket_action(descriptor, 0)
            if self._multi.timeout() == 0:
                self._multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)
            _, whole, failed = self._multi.info_read()
        running = self._running
        return [(running[curl], 0) for curl in whole] + [(running[curl], error) for curl, error, _ in failed]

    def wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._waker, b".")

    def close(self) -> None:
        for transfer in list(self._running.values()):
            self.end(transfer)
        with _in_libcurl:
            self._multi.close()
            for transfer in self._spare:
                transfer.curl.close()
            _open.discard(self)
        os.close(self._woken)
        os.close(self._waker)

    def _watch(self, event: int, descriptor: int, multi: object, data: object) -> None:
        if event in _POLL_EVENTS:
            self._poll.register(descriptor, _POLL_EVENTS[event])
        else:
            with contextlib.suppress(KeyError):
                self._poll.unregister(descriptor)
