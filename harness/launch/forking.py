"""Starts ranks in milliseconds, by forking them from a process that has imported their framework."""

import ctypes
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection

from harness.base.heartbeat import heartbeat
from harness.distributed.stopping import Preempted, Preemption
from harness.launch.messages import ForkRequest
from harness.launch.processes import Process, RankProcess, start_program
from harness.trial.framework import Framework

log = logging.getLogger("harness")

_POLL_S = 0.1
_POLL_FOR_EXIT_S = 0.005
_WAIT_FOR_FORK_S = 60.0
_PR_SET_CHILD_SUBREAPER = 36
# That flag belongs to the whole process.
_adopting = threading.Lock()


class RankStarter:
    """Starts all ranks of one run on this machine. Threads may share it. Its fork server ends with it.

    Where forking is unsafe or fails, a rank is started as a program of its own, and only takes longer.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._servers: dict[object, _ForkServer] = {}

    def start(
        self,
        number: int,
        environ: Mapping[str, str],
        own_names: Collection[str],
        framework: Framework,
        preemption: Preemption,
        output: int | None = None,
    ) -> RankProcess:
        """`own_names` are the variables that differ among ranks. No import of a framework may read them."""
        own = {name: environ[name] for name in own_names if name in environ}
        key = (type(framework), os.getcwd(), frozenset(own), frozenset(environ.items() - own.items()))
        request = ForkRequest(own, keeps_stdin=number == 0 and output is None)

        def fork(channel: int) -> Process | None:
            with self._lock:
                if key not in self._servers or self._servers[key].has_died:
                    self._servers[key] = _ForkServer(environ, framework)
                    weakref.finalize(self, self._servers[key].close)
                descriptors = [channel] if output is None else [channel, output]
                return self._servers[key].fork(request, descriptors, preemption)

        return RankProcess(number, environ, output=output, fork=fork)


class _ForkServer:
    """The launcher's end of `harness.launch.fork_server`."""

    def __init__(self, environ: Mapping[str, str], framework: Framework) -> None:
        ours, theirs = socket.socketpair()
        self._channel = Connection(ours.detach())
        self._channel.send(framework)
        with theirs:
            command = [sys.executable, "-u", "-m", "harness.launch.fork_server", str(theirs.fileno())]
            self._process = start_program(command, environ, pass_fds=[theirs.fileno()])
        self._is_ready = self._has_forked = False

    @property
    def has_died(self) -> bool:
        """Whether it worked once, so that another would too."""
        return self._has_forked and self._process.poll() is not None

    def fork(self, request: ForkRequest, descriptors: list[int], preemption: Preemption) -> Process | None:
        """None if this server cannot fork a rank."""
        try:
            self._wait_until_ready(preemption)
            with _adopting_orphans(), socket.socket(fileno=os.dup(self._channel.fileno())) as same:
                self._channel.send(request)
                socket.send_fds(same, [b"\0"], descriptors)
                if not self._channel.poll(_WAIT_FOR_FORK_S):
                    raise TimeoutError
                pid = self._channel.recv()
        except (EOFError, OSError):
            self.close()
            return None
        self._has_forked = True
        return _AdoptedChild(pid)

    def _wait_until_ready(self, preemption: Preemption) -> None:
        if self._is_ready:
            return
        with heartbeat("importing the trial's framework"):
            while not self._channel.poll(_POLL_S):
                if preemption.requested:
                    raise Preempted
        if obstacles := self._channel.recv():
            log.info(
                "Each rank imports the framework anew, since a process with %s cannot be forked.",
                obstacles[0],
            )
            raise EOFError
        self._is_ready = True

    def close(self) -> None:
        if self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._channel.close()


@contextmanager
def _adopting_orphans() -> Iterator[None]:
    """A rank is this process's child, so that its exit status comes here and outlasts the fork server."""

    def adopt(enabled: bool) -> None:
        if ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(enabled)):
            raise OSError("this system cannot adopt orphans")

    with _adopting:
        adopt(True)
        try:
            yield
        finally:
            adopt(False)


class _AdoptedChild:
    """A `Process` that another process has forked."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._returncode: int | None = None

    def poll(self) -> int | None:
        if self._returncode is None:
            try:
                ended, status = os.waitpid(self.pid, os.WNOHANG)
            except ChildProcessError:  # With SIGCHLD ignored, no status is kept.
                ended, status = self.pid, 0
            self._returncode = os.waitstatus_to_exitcode(status) if ended else None
        return self._returncode

    def wait(self, timeout: float) -> int:
        deadline = time.monotonic() + timeout
        while (returncode := self.poll()) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            time.sleep(_POLL_FOR_EXIT_S)
        return returncode

    def send_signal(self, sig: int) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, sig)
