"""How PyTorch ranks find their store: a private file on one machine, or else a server that the chief runs.

The launcher has no PyTorch and cannot know a free port of the chief's host. So the chief announces its
server's address to the launcher, and the other ranks ask for it there.
"""

import hmac
import os
import secrets
import shutil
import socket
import socketserver
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import filelock

from harness.base.folder_lock import locked
from harness.distributed.hosts import LOOPBACK, Host
from harness.errors import RankError
from harness.job.spec import Slot

# The launcher notices a dead rank at once, so this need only cover a slow import of PyTorch.
JOIN_TIMEOUT_S = 600.0

_SLOT = "HARNESS_TORCH_SLOT"
_STORE_FILE = "HARNESS_TORCH_STORE_FILE"
_LAUNCHER = "HARNESS_TORCH_LAUNCHER"
_FOLDER_PREFIX = "harness-ranks-"
_REQUEST_TIMEOUT_S = 10.0
_MAX_LINE_BYTES = 256


@contextmanager
def rendezvous(hosts: Sequence[Host], address: str) -> Iterator[list[dict[str, str]]]:
    """Yields each rank's environment variables. `address` is where the hosts reach this machine."""
    local_ranks = [local_rank for host in hosts for local_rank in range(host.slots)]
    if len(local_ranks) == 1:
        yield [{}]
        return
    with _store_file() if address == LOOPBACK and len(hosts) == 1 else _serve(address) as shared:
        yield [
            shared | {_SLOT: f"{rank} {len(local_ranks)} {local_rank}"}
            for rank, local_rank in enumerate(local_ranks)
        ]


def slot_in(environ: Mapping[str, str]) -> Slot:
    if is_under_torchrun(environ):
        return Slot(int(environ["RANK"]), int(environ["WORLD_SIZE"]), int(environ.get("LOCAL_RANK", 0)))
    rank, size, local_rank = map(int, environ.get(_SLOT, "0 1 0").split())
    return Slot(rank, size, local_rank)


def is_under_torchrun(environ: Mapping[str, str]) -> bool:
    """Whether this is a user's own script, which PyTorch's launcher has started."""
    return _SLOT not in environ and all(name in environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR"))


def store_file_in(environ: Mapping[str, str]) -> str | None:
    """None if the ranks are on several machines."""
    return environ.get(_STORE_FILE)


@dataclass(frozen=True)
class Launcher:
    """A rank's way to the launcher's server."""

    address: str
    port: int
    token: str = field(repr=False)

    @classmethod
    def named_in(cls, environ: Mapping[str, str]) -> "Launcher":
        address, port, token = environ[_LAUNCHER].split()
        return cls(address, int(port), token)

    def announce_store(self, address: str, port: int) -> None:
        self._request(f"{address}:{port}")

    def find_store(self) -> tuple[str, int]:
        """Waits for the chief's announcement."""
        address, _, port = self._request("").partition(":")
        return address, int(port)

    def _request(self, announcement: str) -> str:
        try:
            with socket.create_connection((self.address, self.port), JOIN_TIMEOUT_S) as connection:
                connection.sendall(f"{self.token} {announcement}\n".encode())
                with connection.makefile() as answers:
                    if answer := answers.readline(_MAX_LINE_BYTES).strip():
                        return answer
            problem = "it gave no address"
        except OSError as error:
            problem = str(error)
        raise RankError(
            f"cannot find the other ranks through the launcher at {self.address}:{self.port}: {problem}. "
            "Every host needs open TCP ports towards that machine and the other hosts."
        )


@contextmanager
def _store_file() -> Iterator[dict[str, str]]:
    _remove_abandoned_stores()
    with (
        tempfile.TemporaryDirectory(prefix=_FOLDER_PREFIX, ignore_cleanup_errors=True) as folder,
        locked(Path(folder), _REQUEST_TIMEOUT_S),
    ):
        yield {_STORE_FILE: os.path.join(folder, "store")}


def _remove_abandoned_stores() -> None:
    """Those of launchers that were killed. A store appears only once its folder is locked."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_FOLDER_PREFIX}*"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.getuid() and {"store", ".lock"} <= set(os.listdir(folder)):
                with filelock.FileLock(folder / ".lock", 0, fallback_to_soft=False):
                    shutil.rmtree(folder)


@contextmanager
def _serve(address: str) -> Iterator[dict[str, str]]:
    token = secrets.token_hex(16)
    store = b""
    announced = threading.Event()

    class Handler(socketserver.StreamRequestHandler):
        timeout = _REQUEST_TIMEOUT_S

        def handle(self) -> None:
            nonlocal store
            with suppress(OSError):
                given, _, announcement = self.rfile.readline(_MAX_LINE_BYTES).strip().partition(b" ")
                if not hmac.compare_digest(given, token.encode()):
                    return
                if announcement:
                    store = announcement
                    announced.set()
                announced.wait(JOIN_TIMEOUT_S)
                self.wfile.write(store + b"\n")

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads = True
        request_queue_size = socket.SOMAXCONN

    with Server((address, 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.05,), name="rendezvous", daemon=True)
        thread.start()
        try:
            yield {_LAUNCHER: f"{address} {server.server_address[1]} {token}"}
        finally:
            announced.set()
            server.shutdown()
            thread.join()
