"""Makes a stream's batches on threads, while the consumer uses earlier ones."""

import collections
import functools
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from datalayer.base.ahead import WorkAhead
from datalayer.base.memory import size_of
from datalayer.base.threads import own_cores
from datalayer.records.selection.base import Selection
from datalayer.shards.writes import shard_writes
from datalayer.streaming.ranks import loader_worker

Item = TypeVar("Item")

# With the consumer's thread, this many use all the memory bandwidth. More would only queue for the GIL.
_MAX_THREADS = 3


def _thread_count() -> int:
    """How many threads to use beside the consumer's. A DataLoader's workers are ahead of it already."""
    return 0 if loader_worker() else min(own_cores() - 1, _MAX_THREADS)


@dataclass
class PreparedRead(Generic[Item]):
    """The items of one read, and then its error, if it has one. It pins no shard between its steps."""

    select: Callable[[], Selection]
    make: Callable[[Selection], Iterable[Item]]
    batches: int
    """It has at most an item for each."""
    room_bytes: int | None
    """Once its items take this much, the rest are made only as they are asked for."""

    def begin(self, first: int = 0) -> "PreparedRead[Item]":
        self._writes_seen = shard_writes.mark()
        self._items: collections.deque[Item] = collections.deque()
        self._errors: list[Exception] = []
        self._unmade: tuple[Selection, Iterator[Item]] | None = None
        try:
            selection = self.select()
            try:
                items, room_bytes = itertools.islice(self.make(selection), first, None), self.room_bytes
                if room_bytes is None:
                    self._items.extend(items)
                    return self
                while room_bytes > 0 and self._make_next(items):
                    room_bytes -= size_of(self._items[-1])
                self._unmade = (selection, items) if room_bytes <= 0 else None
            finally:
                selection.unpin()
        except Exception as error:
            self._errors.append(error)
        return self

    def __iter__(self) -> Iterator[Item]:
        for handed_out in range(self.batches):
            # A shard may have changed after its check, and before the copy.
            if shard_writes.mark() != self._writes_seen:
                self.begin(handed_out)
            if self._unmade and not self._items:
                self._make_on_demand(*self._unmade)
            if not self._items:
                break
            yield self._items.popleft()
        if self._errors:
            raise self._errors.pop()

    def _make_on_demand(self, selection: Selection, items: Iterator[Item]) -> None:
        selection.pin()
        try:
            self._make_next(items)
        finally:
            selection.unpin()

    def _make_next(self, items: Iterator[Item]) -> bool:
        count = len(self._items)
        self._items.extend(itertools.islice(items, 1))
        return len(self._items) > count


def made_ahead(reads: Iterator[PreparedRead[Item]], max_ahead: int) -> Generator[Item, None, None]:
    """The items of each read in turn. At most `max_ahead` reads are made before they are needed."""
    threads = _thread_count()
    max_ahead = min(max_ahead, threads + 2) if threads else 0
    ahead: WorkAhead[PreparedRead[Item]] = WorkAhead(threads)
    try:
        while True:
            for read in itertools.islice(reads, 1 + max_ahead - len(ahead)):
                ahead.add(functools.partial(_begun, read))
            if not len(ahead):
                return
            made = ahead.take()
            if not len(ahead):  # A consumer that knows the length never asks for more.
                ahead.stop_threads()
            yield from made
            del made
    finally:
        ahead.close()


def _begun(read: PreparedRead[Item]) -> PreparedRead[Item]:
    """A copy, so that only the result refers to the items."""
    return replace(read).begin()
