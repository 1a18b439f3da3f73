"""One rank's process, as the launcher sees it."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, Protocol

from harness.launch.failures import describe_exit
from harness.launch.messages import Failure


class Process(Protocol):
    """The part of `subprocess.Popen` that a rank needs."""

    pid: int

    def poll(self) -> int | None: ...

    def wait(self, timeout: float) -> int: ...

    def send_signal(self, sig: int) -> None: ...


class RankProcess:
    """Runs `harness.launch.rank_main` and talks to it over a private socket.

    The job travels over that socket because it holds secrets, which a command line or the
    environment would show to `ps`. The rank ends itself when the socket closes.
    `output` is a descriptor that takes the rank's stdout and stderr. It then has no stdin.
    `fork` is given the rank's end of the socket. If it starts no process, a new program is run.
    """

    host = ""

    def __init__(
        self,
        rank: int,
        environ: Mapping[str, str],
        is_ssh: bool = False,
        output: int | None = None,
        fork: Callable[[int], Process | None] = lambda descriptor: None,
    ) -> None:
        self.rank = rank

        def run_program(descriptor: int) -> Process:
            command, popen_options = self._command(descriptor)
            if output is not None:
                popen_options |= {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            return start_program(command, environ, is_ssh, **popen_options)

        for start in (fork, run_program):
            # A socket for each attempt, so that a rank which is forked too late gets no job, and ends.
            ours, theirs = socket.socketpair()
            with ours, theirs:
                if process := start(theirs.fileno()):
                    self._process: Process = process
                    self.channel = Connection(ours.detach())
                    return

    def _command(self, descriptor: int) -> tuple[list[str], dict[str, Any]]:
        """The command, and the arguments of `Popen` that connect it to its end of the socket."""
        command = [sys.executable, "-u", "-m", "harness.launch.rank_main", str(descriptor)]
        return command, {"pass_fds": [descriptor], "stdin": None if self.rank == 0 else subprocess.DEVNULL}

    @property
    def returncode(self) -> int | None:
        return self._process.poll()

    def describe_end(self, returncode: int) -> Failure:
        """For a rank that ended without reporting a result or an error."""
        return describe_exit(self.rank, returncode)

    def send(self, message: Any) -> None:
        # A rank that has already died is noticed by its exit status.
        with suppress(OSError):
            self.channel.send(message)

    def receive(self) -> Iterator[Any]:
        """The messages that have arrived. Does not wait for more."""
        try:
            while not self.channel.closed and self.channel.poll():
                yield self.channel.recv()
        except (EOFError, OSError):
            self.channel.close()

    def wait_until(self, deadline: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(0.0, deadline - time.monotonic()))

    def interrupt(self) -> None:
        # Not its children, which would each print a traceback.
        self._process.send_signal(signal.SIGINT)

    def kill_with_children(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)


def start_program(
    command: list[str], environ: Mapping[str, str], is_ssh: bool = False, **options: Any
) -> "subprocess.Popen[bytes]":
    """In its own session it can be ended with whatever it has started, and Ctrl-C does not reach it."""
    # A child inherits the block. Without it, an interrupt during its imports would print a traceback.
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, [] if is_ssh else [signal.SIGINT])
    try:
        return subprocess.Popen(command, env=environ, start_new_session=True, **options)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def accept_interrupts() -> None:
    """For a started process to call once it can catch `KeyboardInterrupt`."""
    # A shell starts background jobs with SIGINT ignored, and children inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])


def wait_for_all(ranks: Sequence[RankProcess], timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    for rank in ranks:
        rank.wait_until(deadline)


def end_all(ranks: Sequence[RankProcess], grace_s: float = 2.0) -> None:
    """Interrupts the ranks, so that a dataset build can free its lease, and then kills what is left."""
    try:
        for rank in ranks:
            rank.interrupt()
        wait_for_all(ranks, grace_s)
    finally:
        for rank in ranks:
            rank.kill_with_children()
            rank.channel.close()
        wait_for_all(ranks, grace_s)
