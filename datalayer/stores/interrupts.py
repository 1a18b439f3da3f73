"""Lets Ctrl-C end a program soon, although the bucket has stopped answering.

Requests cannot be cancelled, so they are left behind on threads that do not delay the exit. What they leave
in the storage is removed by the next build.
"""

import collections
import contextlib
import contextvars
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any, TypeVar

from datalayer.errors import StorageError, UnreachableError
from datalayer.stores import retries

WAIT_S = 0.5
"""How long an interrupted program waits for its uploads, and then for any one request that cleans up."""
_cleaning_up_after = contextvars.ContextVar[BaseException | None]("cleaning_up_after", default=None)

Result = TypeVar("Result")


def is_interrupt(error: BaseException | None) -> bool:
    return isinstance(error, KeyboardInterrupt | SystemExit)


@contextlib.contextmanager
def cleaning_up(after: BaseException | None = None) -> Iterator[None]:
    """For requests that we can do without. Retries are short, and a StorageError ends the block."""
    error = after or sys.exc_info()[1]
    token = _cleaning_up_after.set(error if is_interrupt(error) else None)
    try:
        with retries.short_retries(), contextlib.suppress(StorageError):
            yield
    finally:
        _cleaning_up_after.reset(token)


def unless_stalled(request: Callable[[], Result]) -> Result:
    """Make a request. While cleaning up after an interrupt, wait a moment only, and not at all after that."""
    interrupt = _cleaning_up_after.get()
    if interrupt is None:
        return request()
    future = RequestPool(1).submit(request)
    if not futures.wait([future], 0 if vars(interrupt).get("_has_stalled") else WAIT_S).done:
        vars(interrupt)["_has_stalled"] = True
        raise UnreachableError("The bucket did not answer in time.")
    return future.result()


class RequestPool(futures.Executor):
    """Threads for work that makes requests. If its block fails, no more work starts and retries are short."""

    def __init__(self, threads: int, is_remote: bool = True) -> None:
        """Work that is not remote is waited for after an interrupt too."""
        self._max_threads, self._is_remote = threads, is_remote
        self._queue: collections.deque[tuple[futures.Future[Any], Callable[[], Any]]] = collections.deque()
        self._changed, self._threads = threading.Condition(), 0
        self._has_failed = threading.Event()

    def submit(self, work: Callable[..., Result], /, *args: Any, **kwargs: Any) -> futures.Future[Result]:
        future = futures.Future[Result]()
        with self._changed:
            self._queue.append((future, lambda: work(*args, **kwargs)))
            if self._threads < self._max_threads:
                threading.Thread(target=self._work, name="datalayer-requests", daemon=True).start()
                self._threads += 1
        return future

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self._has_failed.set()
        wait_s = None
        if self._is_remote and is_interrupt(error):
            wait_s = 0 if vars(error).get("_has_waited") else WAIT_S
        with self._changed:
            self._changed.wait_for(lambda: not self._threads, wait_s)

    def result(self, future: futures.Future[Result], interrupt: BaseException | None) -> Result:
        """If an interrupt has been put off for this work's sake, it is raised unless the work ends soon."""
        if interrupt and self._is_remote and not futures.wait([future], WAIT_S).done:
            vars(interrupt)["_has_waited"] = True
            raise interrupt
        return future.result()

    def _work(self) -> None:
        with retries.short_retries(once=self._has_failed):
            while task := self._next():
                future, work = task
                if self._has_failed.is_set():
                    future.cancel()
                if future.set_running_or_notify_cancel():
                    try:
                        future.set_result(work())
                    except BaseException as error:
                        future.set_exception(error)

    def _next(self) -> tuple[futures.Future[Any], Callable[[], Any]] | None:
        with self._changed:
            if self._queue:
                return self._queue.popleft()
            self._threads -= 1
            self._changed.notify_all()
            return None
