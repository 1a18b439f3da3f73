"""A process that imports a framework once, and then forks a rank whenever its launcher asks for one.

It runs none of the user's code and opens no device, so each rank starts as a new process would after its
imports. Its argument is the socket to the launcher, and it ends when that closes.
"""

import fcntl
import gc
import importlib
import os
import signal
import socket
import stat
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path

from harness.launch import rank_main
from harness.launch.messages import ForkRequest
from harness.trial.framework import Framework

# Arrow's allocator starts this thread when it is loaded, and copes with a fork.
_HARMLESS_THREAD = "jemalloc_bg_thd"
_WAIT_FOR_THREADS_S = 1.0


def main(descriptor: int) -> None:
    with Connection(descriptor) as launcher:
        try:
            devices = _open_devices()
            _preload(launcher.recv(), launcher)
            # Neither a GPU's driver nor a thread survives a fork.
            launcher.send(sorted(_open_devices() - devices) + _other_threads())
            channel = _serve(launcher)
        except Exception:
            # The launcher has gone, or will start its ranks as programs, which report a broken import.
            os._exit(0)
    rank_main.main(channel)


def _preload(framework: Framework, launcher: Connection) -> None:
    gc.disable()
    with _killed_on_close(launcher):
        framework.preload()
    # A search for garbage in a rank would copy every page that it shares with the others.
    gc.freeze()
    gc.enable()


@contextmanager
def _killed_on_close(launcher: Connection) -> Iterator[None]:
    """Any event on the socket raises SIGIO. The launcher sends nothing while it waits for the imports."""
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    flags = fcntl.fcntl(launcher, fcntl.F_GETFL)
    fcntl.fcntl(launcher, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(launcher, fcntl.F_SETFL, flags | os.O_ASYNC)
    if launcher.poll():
        raise EOFError
    yield
    fcntl.fcntl(launcher, fcntl.F_SETFL, flags)


def _open_devices() -> set[str]:
    found = set()
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if stat.S_ISCHR(link.stat().st_mode):
                found.add(os.readlink(link))
    return found - {os.devnull, "/dev/random", "/dev/urandom"}


def _other_threads() -> list[str]:
    """Those that are left after a fork. OpenBLAS ends its own then, and starts new ones later."""
    if (child := _fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
    deadline = time.monotonic() + _WAIT_FOR_THREADS_S
    while True:
        names = []
        for task in Path("/proc/self/task").iterdir():
            with suppress(OSError):
                name = (task / "comm").read_text().strip()
                if int(task.name) != os.getpid() and name != _HARMLESS_THREAD:
                    names.append(f"the thread {name}")
        if not names or time.monotonic() > deadline:
            return names
        time.sleep(0.01)


def _fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Python counts the harmless thread too.
        return os.fork()


def _serve(launcher: Connection) -> int:
    """Returns only in a new rank, with that rank's own socket to the launcher."""
    while True:
        request: ForkRequest = launcher.recv()
        with socket.socket(fileno=os.dup(launcher.fileno())) as same:
            _, descriptors, _, _ = socket.recv_fds(same, 1, maxfds=2)
        if not descriptors:
            raise EOFError
        if (pid := _fork_orphan()) == 0:
            return _become_rank(request, *descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        launcher.send(pid)


def _fork_orphan() -> int:
    """As `os.fork`, but the new process leads its own session, and has passed to the launcher as a child."""
    reading, writing = os.pipe()
    with open(reading, "rb") as answer, open(writing, "wb", buffering=0) as report:
        if between := _fork():
            report.close()
            os.waitpid(between, 0)
            return int(answer.read())
        if _fork():
            os._exit(0)
        os.setsid()
        report.write(b"%d" % os.getpid())
        return 0


def _become_rank(request: ForkRequest, channel: int, output: int | None = None) -> int:
    os.environ.update(request.variables)
    if not request.keeps_stdin:
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
    if output is not None:
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
    importlib.invalidate_caches()
    return channel


if __name__ == "__main__":
    main(int(sys.argv[1]))
