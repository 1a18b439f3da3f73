"""Fetches shards before their reader asks for them."""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterable

from datalayer.base import forks
from datalayer.errors import DataLayerError
from datalayer.format.manifest import Shard


class Prefetcher:
    """Works through one reader's wishes on daemon threads, which end when none is left."""

    def __init__(self, fetch: Callable[[Shard], bool], most_threads: int) -> None:
        """`fetch` returns False if there was no room."""
        self._fetch, self._most_threads = fetch, most_threads
        self.after_fork()
        forks.watch(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._wanted: collections.deque[Shard] = collections.deque()
        self._threads = 0

    def want(self, shards: Iterable[Shard]) -> None:
        """Get these, in this order, in place of whatever was still wanted."""
        with self._lock:
            self._wanted = collections.deque(shards)
            while self._threads < min(self._most_threads, len(self._wanted)):
                self._threads += 1
                threading.Thread(target=self._work, name="datalayer-prefetch", daemon=True).start()

    def cancel(self) -> None:
        """Takes no lock, so that a finalizer may call it."""
        self._wanted = collections.deque()

    def _work(self) -> None:
        while True:
            with self._lock:
                try:
                    shard = self._wanted.popleft()
                except IndexError:
                    self._threads -= 1
                    return
            fetched = False
            # The reader meets the same error when it gets there, and can raise it.
            with contextlib.suppress(DataLayerError):
                fetched = self._fetch(shard)
            if not fetched:
                self.cancel()
