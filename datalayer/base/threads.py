"""Background threads that never delay the exit, and what a forked child needs to carry on without them.

None of these uses a ThreadPoolExecutor: at exit Python waits for its threads, through all their retries.
"""

import collections
import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, Protocol, TypeVar

from datalayer.errors import DataLayerError

Item = TypeVar("Item")
Result = TypeVar("Result")


class Forkable(Protocol):
    def after_fork(self) -> None:
        """Replace the locks that another thread may have held, and forget the threads."""


_forkables: "weakref.WeakValueDictionary[int, Forkable]" = weakref.WeakValueDictionary()


def reset_after_fork(owner: Forkable) -> None:
    """Call `owner.after_fork()` in every forked child. Owners are called in the order of registration."""
    _forkables[id(owner)] = owner


def _reset_all() -> None:
    for owner in list(_forkables.values()):
        owner.after_fork()


os.register_at_fork(after_in_child=_reset_all)


def own_cores() -> int:
    """This process's share of the cores, which it divides with the other ranks on its machine."""
    counts = (os.environ.get(name, "") for name in ("LOCAL_WORLD_SIZE", "HOROVOD_LOCAL_SIZE"))
    ranks_here = max([1, *map(int, filter(str.isdecimal, counts))])
    return max(1, len(os.sched_getaffinity(0)) // ranks_here)


@contextlib.contextmanager
def every(period_s: float, tick: Callable[[], object]) -> Iterator[None]:
    """Call `tick` from a thread after each period, for as long as the block runs."""
    done = threading.Event()

    def run() -> None:
        while not done.wait(period_s):
            tick()

    thread = threading.Thread(target=run, name="datalayer-ticker", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def all_in_parallel(work: Callable[[Item], bool], items: Iterable[Item], threads: int) -> bool:
    """Whether `work` succeeds for every item. No more items are started after one fails or raises."""
    queue = collections.deque(items)
    failures: list[Item] = []
    errors: list[BaseException] = []
    cancelled = getattr(_in_this_thread, "cancelled", None)

    def run() -> None:
        _in_this_thread.cancelled = cancelled  # They work for the caller's Task, if it is one.
        while not failures:
            try:
                item = queue.popleft()
            except IndexError:
                return
            try:
                if not work(item):
                    failures.append(item)
            except BaseException as error:
                errors.append(error)
                failures.append(item)

    workers = [threading.Thread(target=run, daemon=True) for _ in range(min(threads, len(queue)))]
    try:
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    finally:
        queue.clear()
    # An error's traceback refers to this list. Left in it, the error would keep the work's memory.
    del errors[1:]
    if errors:
        raise errors.pop()
    return not failures


def map_in_parallel(work: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    if min(threads, len(items)) <= 1:
        return list(map(work, items))
    results: dict[int, Result] = {}

    def run(number: int) -> bool:
        results[number] = work(items[number])
        return True

    all_in_parallel(run, range(len(items)), threads)
    return [results[number] for number in range(len(items))]


class Prefetcher(Generic[Item]):
    """Fetches items before their reader asks for them. Its threads end when the queue is empty."""

    def __init__(self, fetch: Callable[[Item], bool], max_threads: int) -> None:
        """The rest of the queue is dropped when `fetch` returns False."""
        self._fetch, self._max_threads = fetch, max_threads
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._queue: collections.deque[Item] = collections.deque()
        self._threads = 0

    def want(self, items: Iterable[Item]) -> None:
        """Replace the queue with these items."""
        with self._lock:
            self._queue = collections.deque(items)
            while self._threads < min(self._max_threads, len(self._queue)):
                self._threads += 1
                threading.Thread(target=self._work, name="datalayer-prefetch", daemon=True).start()

    def cancel(self) -> None:
        """Empty the queue. This takes no lock, so that a finalizer may call it."""
        self._queue = collections.deque()

    def _work(self) -> None:
        while True:
            with self._lock:
                try:
                    item = self._queue.popleft()
                except IndexError:
                    self._threads -= 1
                    return
            fetched = False
            # The reader meets the same error when it gets there, and can raise it.
            with contextlib.suppress(DataLayerError):
                fetched = self._fetch(item)
            if not fetched:
                self.cancel()


class _CancelledError(Exception):
    pass


_in_this_thread = threading.local()


def raise_if_cancelled() -> None:
    """Ends the work of a Task that nobody wants any more. Elsewhere it does nothing."""
    if getattr(_in_this_thread, "cancelled", None):
        raise _CancelledError


class Task(Generic[Item]):
    """Work that begins at once, on a thread of its own.

    Without `in_background`, or in a forked child, it is done by whoever asks for the result.
    """

    def __init__(self, work: Callable[[], Item], in_background: bool = True) -> None:
        self._work, self._pid = work, os.getpid() if in_background else None
        self._results: list[Item] = []
        self._errors: list[BaseException] = []
        self._cancelled: list[bool] = []
        self._thread = threading.Thread(target=self._run, name="datalayer-window", daemon=True)
        if in_background:
            self._thread.start()

    def result(self) -> Item:
        if os.getpid() != self._pid:
            return self._work()
        self._thread.join()
        if self._errors:
            raise self._errors.pop()
        return self._results[0]

    def cancel(self) -> None:
        self._cancelled.append(True)
        self._errors.clear()

    def _run(self) -> None:
        _in_this_thread.cancelled = self._cancelled
        try:
            self._results.append(self._work())
        except BaseException as error:
            self._errors.append(error)
        if self._cancelled:  # An error's traceback would keep this task, and all that it had fetched.
            self._errors.clear()
