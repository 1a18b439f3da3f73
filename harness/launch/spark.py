"""Runs a trial's ranks on Spark's executors, as one barrier stage: Spark starts all of them or none.

Each task calls the driver back and hands that connection to a relay. The rest works as over ssh,
and every message is encrypted.
"""

import functools
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

from harness.base.heartbeat import heartbeat
from harness.distributed.hosts import Host
from harness.distributed.stopping import Preempted, Preemption
from harness.errors import HarnessError, RankError, UsageError
from harness.job.spec import Job, OnProgress, Slot, TrialResult
from harness.launch import handshake
from harness.launch.executors import Executor, ExecutorRank, by_host, run_task
from harness.launch.local import LocalLauncher
from harness.launch.messages import Placement
from harness.launch.supervision import supervise
from harness.trial.find_framework import framework_for_launcher

log = logging.getLogger("harness")

_WAIT_FOR_SLOTS_S = 900.0
_WAIT_FOR_STAGE_END_S = 10.0
_POLL_S = 0.1


class SparkLauncher:
    """Spark's own configuration names the cluster. Executors need this project and the trial's code."""

    def __init__(self, slots: int) -> None:
        # Spark's default is whichever python3 is on the PATH.
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        self._slots = slots
        self._prepared: set[int] = set()

    def run(self, job: Job, preemption: Preemption, on_progress: OnProgress) -> TrialResult:
        """The chief's result. Spark is stopped after each trial, to free the cluster for the next build."""
        if job.trial.trial_id not in self._prepared:
            # A task cannot use Spark, so a factory that does must have run before the ranks ask for it.
            log.info("Preparing the datasets on the driver")
            LocalLauncher(1).run(replace(job, prepare_only=True, downloads=False), preemption, on_progress)
            self._prepared.add(job.trial.trial_id)
        with _spark(job, self._slots) as context, ExitStack() as stack:
            address = socket.gethostbyname(context.getConf().get("spark.driver.host"))
            key = handshake.new_key()
            with _listen(address) as listener:
                task = functools.partial(run_task, listener.getsockname(), key)
                tasks = context.parallelize(range(self._slots), self._slots).barrier().mapPartitions(task)
                stage = _in_background(tasks.collect)
                with heartbeat(f"waiting for {self._slots} free slots of Spark"):
                    hosts = by_host(self._gather(listener, key, stage, preemption, stack), address)
            machines = [Host(name, len(executors)) for name, executors in hosts.items()]
            # Stopped under its running tasks, Spark would bury the trial's error beneath its own.
            stack.callback(wait, [stage], _WAIT_FOR_STAGE_END_S)
            framework = framework_for_launcher(job.code)
            with framework.rendezvous(machines, address) as variables:
                ranks = _start(job, hosts, variables, stage, preemption)
                return supervise(ranks, job, preemption, on_progress)

    def _gather(
        self,
        listener: socket.socket,
        key: bytes,
        stage: Future[Any],
        preemption: Preemption,
        stack: ExitStack,
    ) -> list[Executor]:
        executors: list[Executor] = []
        deadline = time.monotonic() + _WAIT_FOR_SLOTS_S
        while len(executors) < self._slots:
            if preemption.requested:
                raise Preempted
            if stage.done():
                raise HarnessError(
                    "Spark could not start the ranks. Each needs a free slot, this project in the Python "
                    f"that PYSPARK_PYTHON names, and a route to the driver. Spark says:\n{_reason(stage)}"
                )
            if time.monotonic() > deadline:
                raise HarnessError(
                    f"Spark started {len(executors)} of {self._slots} ranks in {_WAIT_FOR_SLOTS_S:.0f} s. "
                    "Free or add executors, or lower resources.slots_per_trial."
                )
            try:
                connection, (host, _) = listener.accept()
            except TimeoutError:
                continue
            try:
                session_key = handshake.admit(connection, key)
            except OSError as error:
                connection.close()
                log.warning("Refused a connection from %s: %s", host, error)
                continue
            try:
                executors.append(Executor.greet(stack.enter_context(connection), host, session_key))
            except (OSError, EOFError) as error:
                raise RankError(f"no rank could start on {host}: {error}. See the executor's log.") from None
        return executors


def _start(
    job: Job,
    hosts: dict[str, list[Executor]],
    variables: list[dict[str, str]],
    stage: Future[Any],
    preemption: Preemption,
) -> Iterator[ExecutorRank]:
    ranks = [(peers, local_rank) for peers in hosts.values() for local_rank in range(len(peers))]
    for number, (peers, local_rank) in enumerate(ranks):
        rank = ExecutorRank(number, peers[local_rank], stage, preemption)
        yield rank
        gpus = [peer.gpu for peer in peers if peer.gpu is not None]
        environ = {"CUDA_VISIBLE_DEVICES": ",".join(gpus)} if gpus else {}
        slot = Slot(number, len(ranks), local_rank, sees_output=number == 0)
        rank.send(Placement(job, slot, len(peers), environ, variables[number], os.getcwd()))


@contextmanager
def _spark(job: Job, slots: int) -> Iterator[Any]:
    from pyspark import SparkConf, SparkContext

    # Spark's progress bar would draw over the trial's.
    settings = SparkConf().set("spark.ui.showConsoleProgress", "false")
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        context = SparkContext(appName=f"harness trial {job.trial.trial_id}", conf=settings)
    except Exception as error:
        raise HarnessError(
            f"Spark did not start. Check that Java 17 or later is installed, and spark.master: {error}"
        ) from None
    try:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)  # Spark has put its own there.
        # A cluster may yet grow, but here Spark would wait ten minutes in vain.
        if context.master.partition("[")[0] == "local" and context.defaultParallelism < slots:
            raise UsageError(
                f"resources.slots_per_trial is {slots}, but Spark's master {context.master} offers "
                f"{context.defaultParallelism}. Lower it, or set spark.master to a cluster or local[{slots}]."
            )
        yield context
    finally:
        with suppress(ConnectionError):  # Java has ended already.
            context.stop()


def _listen(address: str) -> socket.socket:
    try:
        listener = socket.create_server((address, 0), backlog=socket.SOMAXCONN)
    except OSError as error:
        raise UsageError(
            f"cannot listen on {address}: {error.strerror}. Set spark.driver.host to an address of this "
            "machine that the executors reach."
        ) from None
    listener.settimeout(_POLL_S)
    return listener


def _in_background(work: Callable[[], Any]) -> Future[Any]:
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="spark-stage", daemon=True).start()
    return outcome


def _reason(stage: Future[Any]) -> str:
    """Spark's error without its Java frames."""
    return "\n".join(line for line in str(stage.exception()).splitlines() if not line.startswith("\tat "))
