"""Runs jobs on threads ahead of the one who needs their results, and gives the results in order."""

import atexit
import collections
import contextlib
import os
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")

_IDLE_TIMEOUT_S = 1.0
# Only a job that waits for a disk or the network takes longer. It is then left to end by itself.
_JOIN_TIMEOUT_S = 2.0


class _Job(Generic[Result]):
    def __init__(self, work: Callable[[], Result]) -> None:
        self.work = work
        self.results: list[Result] = []
        self.errors: list[BaseException] = []
        self.claim, self.unfinished = threading.Lock(), threading.Lock()
        self.unfinished.acquire()

    def run_unless_claimed(self, caught: type[BaseException]) -> bool:
        """An error of the type `caught` is saved, and raised when the job's result is taken."""
        if not self.claim.acquire(blocking=False):
            return False
        try:
            self.results.append(self.work())
        except caught as error:
            self.errors.append(error)
        self.unfinished.release()
        return True


class WorkAhead(Generic[Result]):
    """Serves one consumer, which runs the next job itself rather than wait. So no job depends on a thread.

    A job may run twice if the process forks. Threads end when they have had nothing to do for a moment.
    """

    def __init__(self, threads: int) -> None:
        self._max_threads, self._pid = threads, os.getpid()
        self._jobs: collections.deque[_Job[Result]] = collections.deque()
        self._queue: queue.SimpleQueue[_Job[Result] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        _in_use[id(self)] = self

    def __len__(self) -> int:
        return len(self._jobs)

    def add(self, work: Callable[[], Result]) -> None:
        self._start_again_if_forked()
        self._jobs.append(job := _Job(work))
        self._queue.put(job)
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if len(self._threads) < min(self._max_threads, len(self._jobs) - 1):
            thread = threading.Thread(target=_serve, args=(self._queue,), name="datalayer-ahead", daemon=True)
            with contextlib.suppress(RuntimeError):  # Python is exiting, or may start no more threads.
                thread.start()
                self._threads.append(thread)

    def take(self) -> Result:
        """The result of the oldest job, or its error."""
        self._start_again_if_forked()
        first = self._jobs[0]
        while first.unfinished.locked() and any(job.run_unless_claimed(Exception) for job in self._jobs):
            pass
        first.unfinished.acquire()
        self._jobs.popleft()
        if first.errors:
            raise first.errors.pop()
        return first.results.pop()

    def close(self) -> None:
        self.stop_threads()
        for job in self._jobs:
            job.errors.clear()  # Its traceback refers to the job.
        self._jobs.clear()

    def stop_threads(self) -> None:
        """The next `add` starts new ones."""
        threads, waiting, self._threads, self._queue = self._threads, self._queue, [], queue.SimpleQueue()
        with contextlib.suppress(queue.Empty):
            while True:
                waiting.get_nowait()
        waiting.put(None)
        deadline = time.monotonic() + _JOIN_TIMEOUT_S
        if threading.current_thread() not in threads and not sys.is_finalizing():
            for thread in threads:
                thread.join(max(0, deadline - time.monotonic()))

    def _start_again_if_forked(self) -> None:
        if self._pid != os.getpid():
            self._pid, self._threads, self._queue = os.getpid(), [], queue.SimpleQueue()
            self._jobs = collections.deque(_Job(job.work) for job in self._jobs)


def _serve(jobs: "queue.SimpleQueue[_Job[Any] | None]") -> None:
    with contextlib.suppress(queue.Empty):
        while job := jobs.get(timeout=_IDLE_TIMEOUT_S):
            job.run_unless_claimed(BaseException)
            del job
        jobs.put(None)  # For the other threads.


_in_use: "weakref.WeakValueDictionary[int, WorkAhead[Any]]" = weakref.WeakValueDictionary()


def _stop_all() -> None:
    """A child must inherit no lock that a job holds, and a job that outlives Python can abort the process."""
    for reference in _in_use.valuerefs():
        if (ahead := reference()) is not None:
            ahead.stop_threads()


atexit.register(_stop_all)
os.register_at_fork(before=_stop_all)
