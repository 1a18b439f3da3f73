"""The threads that transform the records of the next batches while the consumer uses this one."""

import atexit
import collections
import math
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, Protocol, TypeVar

from datalayer.base.memory import size_of
from datalayer.base.threads import reset_after_fork

READ_AHEAD_BYTES = 256 * 2**20

_BATCHES_AHEAD = 2
_RECORDS_AHEAD_PER_THREAD = 8
_IDLE_TIMEOUT_S = 1.0
# Only a function that hangs takes longer to finish its record.
_JOIN_TIMEOUT_S = 10.0


class Job(Protocol):
    """The records of one batch."""

    count: int

    def run(self, row: int) -> Any:
        """Transform one record, and give the result."""

    def reload(self) -> None:
        """Read the records again, since a function may have changed some of them in place."""


AnyJob = TypeVar("AnyJob", bound=Job)


class _Progress:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.rows = collections.deque(range(job.count))
        """Those that no thread has begun. Threads take them without a lock."""
        self.busy_threads = self.size_bytes = 0
        self.errors: dict[int, BaseException] = {}
        self.is_wanted = True

    @property
    def has_work(self) -> bool:
        return bool(self.rows) and not self.errors

    @property
    def is_done(self) -> bool:
        return not self.busy_threads and not self.has_work

    def run(self, room_bytes: float) -> int:
        """Transform records until none is left or the results fill the room. Gives their size."""
        take, run, size_bytes = self.rows.popleft, self.job.run, 0
        while size_bytes < room_bytes and self.is_wanted and not self.errors:
            try:
                row = take()
            except IndexError:
                break
            try:
                size_bytes += size_of(run(row))
            except BaseException as error:
                self.errors[row] = error
        return size_bytes


def run_ahead(jobs: Iterable[AnyJob], threads: int) -> Iterator[AnyJob]:
    """Gives each job once it is done. An error is raised in its turn, whichever thread met it and when."""
    workers, rest = _Workers(threads), iter(jobs)
    waiting: collections.deque[AnyJob] = collections.deque()
    failure: Exception | None = None
    records, min_records = 0, threads * _RECORDS_AHEAD_PER_THREAD
    try:
        while True:
            while failure is None and (len(waiting) <= _BATCHES_AHEAD or records < min_records):
                try:
                    waiting.append(next(rest))
                except StopIteration:
                    break
                except Exception as error:
                    failure = error
                else:
                    records += waiting[-1].count
                    workers.add(waiting[-1])
            if not waiting:
                break
            workers.finish_first()
            if len(waiting) == 1:  # A consumer that knows the length never asks for more.
                workers.close()
            records -= waiting[0].count
            yield waiting.popleft()
        if failure:
            raise failure
    finally:
        workers.close()


class _Workers:
    """Its threads end when it is closed, and also when they have had nothing to do for a moment."""

    def __init__(self, threads: int) -> None:
        self._max_threads = threads
        self._queue: collections.deque[_Progress] = collections.deque()
        self._is_awaited = self._is_closed = False
        self.after_fork()
        self._was_forked = False
        reset_after_fork(self)
        _running.add(self)

    def after_fork(self) -> None:
        lock = threading.RLock()  # The garbage collector may close it from anywhere.
        self._has_work, self._has_finished = threading.Condition(lock), threading.Condition(lock)
        self._threads: list[threading.Thread] = []
        self._was_forked = True

    def add(self, job: Job) -> None:
        self._start_again_if_forked()
        with self._has_work:
            self._queue.append(_Progress(job))
            self._wake()

    def finish_first(self) -> None:
        self._start_again_if_forked()
        first = self._queue[0]
        with self._has_finished:
            if not first.is_done:
                self._is_awaited = True
                self._wake()
                self._has_finished.wait_for(lambda: first.is_done)
                self._is_awaited = False
            self._queue.popleft()
            self._wake()
        if first.errors:
            raise first.errors[min(first.errors)]

    def close(self) -> None:
        with self._has_work:
            self._is_closed, threads = True, list(self._threads)
            for progress in self._queue:
                progress.is_wanted = False
            self._has_work.notify_all()
        if threading.current_thread() not in threads and not sys.is_finalizing():
            for thread in threads:
                thread.join(_JOIN_TIMEOUT_S)

    def _start_again_if_forked(self) -> None:
        if self._was_forked:
            for progress in self._queue:
                progress.job.reload()
            self._queue = collections.deque(_Progress(progress.job) for progress in self._queue)
            self._was_forked = False

    def _wake(self) -> None:
        if self._next() is None:
            return
        self._has_work.notify_all()
        while len(self._threads) < self._max_threads:
            self._threads.append(threading.Thread(target=self._work, name="datalayer-map", daemon=True))
            self._threads[-1].start()

    def _next(self) -> tuple[_Progress, float] | None:
        """The job to work on, and how many bytes of results one thread may add before it asks again."""
        room_bytes = READ_AHEAD_BYTES
        for place, progress in enumerate(self._queue):
            room_bytes -= progress.size_bytes
            if progress.errors or self._is_closed:
                break
            if progress.rows:
                if self._is_awaited and not place:
                    return progress, math.inf
                return (progress, room_bytes / self._max_threads) if room_bytes > 0 else None
        return None

    def _work(self) -> None:
        while self._do_some():
            pass

    def _do_some(self) -> bool:
        with self._has_work:
            found = self._has_work.wait_for(lambda: self._is_closed or self._next(), _IDLE_TIMEOUT_S)
            if not isinstance(found, tuple):
                if not self._is_closed:
                    self._threads.remove(threading.current_thread())
                return False
            progress, room_bytes = found
            progress.busy_threads += 1
        size_bytes = progress.run(room_bytes)
        with self._has_finished:
            progress.busy_threads -= 1
            progress.size_bytes += size_bytes
            if progress.is_done:
                self._has_finished.notify()
        return True


_running: "weakref.WeakSet[_Workers]" = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """A daemon thread that returns from native code while Python shuts down can abort the process."""
    for workers in list(_running):
        workers.close()
