"""A rank on a Spark executor: the task that starts its relay, and the launcher's end of the connection."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

from harness.distributed.stopping import Preemption
from harness.launch import handshake
from harness.launch.encryption import EncryptedConnection
from harness.launch.messages import GREETING, Failure
from harness.launch.processes import RankProcess

_RELAY_START_S = 120.0
_WAIT_FOR_SIGNAL_S = 1.0
_WAIT_FOR_CHECKPOINT_S = 600.0
_POLL_S = 0.1
_MAX_GPU_NAME_BYTES = 256


def run_task(address: tuple[str, int], key: bytes, _: Any) -> list[int]:
    """On an executor. Keeps its Spark slot for as long as the rank runs."""
    from pyspark import TaskContext

    gpu = TaskContext.get().resources().get("gpu")
    connection, session_key = handshake.call(address, key)
    key_pipe, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write(session_key)
    with connection, open(key_pipe, "rb"):
        with Connection(connection.dup().detach()) as channel:
            channel.send_bytes(gpu.addresses[0].encode() if gpu else b"")
        command = [sys.executable, "-m", "harness.launch.relay", str(key_pipe)]
        # In its own session, it outlasts an executor that is shut down, and the rank can save its work.
        relay = subprocess.Popen(
            command,
            stdin=connection.fileno(),
            stdout=connection.fileno(),
            pass_fds=[key_pipe],
            start_new_session=True,
        )
    return [relay.wait()]


@dataclass(frozen=True)
class Executor:
    """A task that has connected to the driver. `gpu` is the one that Spark gave it, if any."""

    host: str
    gpu: str | None
    connection: socket.socket
    session_key: bytes = field(repr=False)

    @classmethod
    def greet(cls, connection: socket.socket, host: str, session_key: bytes) -> "Executor":
        """For a connection that has been admitted."""
        with Connection(connection.dup().detach()) as channel:
            if not channel.poll(_RELAY_START_S):
                raise TimeoutError("the task fell silent")
            gpu = channel.recv_bytes(_MAX_GPU_NAME_BYTES).decode(errors="replace") or None
        if handshake.read_exactly(connection, len(GREETING), time.monotonic() + _RELAY_START_S) != GREETING:
            raise ConnectionError("its Python printed something as it started")
        return cls(host, gpu, connection, session_key)


def by_host(executors: Sequence[Executor], own_address: str) -> dict[str, list[Executor]]:
    """In the order of their ranks. The chief writes the output folder, so it runs here if any rank does."""
    hosts: dict[str, list[Executor]] = {}
    for executor in sorted(executors, key=lambda each: (each.host != own_address, each.host)):
        hosts.setdefault(executor.host, []).append(executor)
    return hosts


class ExecutorRank(RankProcess):
    """A rank with no local process. Its relay ends it when the connection closes."""

    def __init__(self, rank: int, executor: Executor, stage: Future[Any], preemption: Preemption) -> None:
        self.rank, self._executor, self._stage, self._preemption = rank, executor, stage, preemption
        self._stage_failed_at: float | None = None
        descriptor = executor.connection.dup().detach()
        self.channel = EncryptedConnection(descriptor, executor.session_key, is_launcher=True)
        self.host = executor.host

    @property
    def returncode(self) -> int | None:
        return 0 if self.channel.closed or self._stage_is_lost() else None

    def describe_end(self, returncode: int) -> Failure:
        return Failure(self.rank, "its Spark task was lost. See the executor's log.", host=self.host)

    def _stage_is_lost(self) -> bool:
        """A SIGTERM to all processes ends Spark at once, while the ranks still have a checkpoint to save."""
        if not self._stage.done() or self._stage.exception() is None:
            return False
        self._stage_failed_at = self._stage_failed_at or time.monotonic()
        grace_s = _WAIT_FOR_CHECKPOINT_S if self._preemption.requested else _WAIT_FOR_SIGNAL_S
        return time.monotonic() - self._stage_failed_at > grace_s

    def wait_until(self, deadline: float) -> None:
        while not self.channel.closed and time.monotonic() < deadline:
            self.channel.poll(_POLL_S)
            list(self.receive())

    def interrupt(self) -> None:
        with suppress(OSError):
            self._executor.connection.shutdown(socket.SHUT_WR)

    def kill_with_children(self) -> None:
        self._executor.connection.close()
