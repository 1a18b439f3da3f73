"""Makes a stream's batches on threads, while the consumer uses earlier ones."""

import collections
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Generic, TypeVar

from datalayer.base.ahead import WorkAhead
from datalayer.base.threads import own_cores
from datalayer.records.selection.base import Selection
from datalayer.shards.writes import shard_writes
from datalayer.streaming.ranks import loader_worker

Item = TypeVar("Item")

# With the consumer's own, these use up the speed of memory. More would only queue for the GIL.
_MOST_THREADS = 3


def gathering_threads() -> int:
    """How many threads to use beside the consumer's. A DataLoader's workers are ahead of it already."""
    return 0 if loader_worker() else min(own_cores() - 1, _MOST_THREADS)


class MadeRead(Generic[Item]):
    """The items of one read, as far as they could be made, and then the error. It pins no shard meanwhile.

    If it is told the number of items as `in_turn`, it advances `make`'s iterator only as they are asked for.
    """

    def __init__(
        self, select: Callable[[], Selection], make: Callable[[Selection], Iterable[Item]], in_turn: int
    ) -> None:
        self._select, self._make, self._in_turn = select, make, in_turn
        self._make_from(0)

    def __iter__(self) -> Iterator[Item]:
        handed_out = 0
        while self._items or self._errors or handed_out < self._in_turn:
            # A shard may have changed after its check, and before the copy.
            if shard_writes.mark() != self._writes_seen:
                self._make_from(handed_out)
            if self._unmade:
                self._make_next(*self._unmade)
            if self._items:
                handed_out += 1
                yield self._items.popleft()
            elif self._errors:
                raise self._errors.pop()

    def _make_from(self, first: int) -> None:
        self._writes_seen = shard_writes.mark()
        self._items: collections.deque[Item] = collections.deque()
        self._errors: list[Exception] = []
        self._unmade: tuple[Selection, Iterator[Item]] | None = None
        try:
            selection = self._select()
            try:
                items = itertools.islice(self._make(selection), first, None)
                if self._in_turn:
                    self._unmade = selection, items
                else:
                    self._items.extend(items)
            finally:
                selection.unpin()
        except Exception as error:
            self._errors.append(error)

    def _make_next(self, selection: Selection, items: Iterator[Item]) -> None:
        selection.pin()
        try:
            self._items.append(next(items))
        finally:
            selection.unpin()


def made_ahead(
    reads: Iterator[Callable[[], MadeRead[Item]]], threads: int, most_ahead: int
) -> Generator[Item, None, None]:
    """The items of each read in turn. At most so many reads are made before their turn."""
    ahead: WorkAhead[MadeRead[Item]] = WorkAhead(threads)
    try:
        while True:
            for read in itertools.islice(reads, 1 + min(2 * threads + 1, most_ahead) - len(ahead)):
                ahead.add(read)
            if not len(ahead):
                return
            made = ahead.take()
            if not len(ahead):  # A consumer that knows the length never asks for more.
                ahead.stop_threads()
            yield from made
            del made
    finally:
        ahead.close()
