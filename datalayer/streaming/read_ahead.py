"""Makes a stream's batches on threads, while the consumer uses earlier ones."""

import collections
import functools
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, Generic, TypeVar

from datalayer.base.ahead import WorkAhead
from datalayer.base.threads import own_cores
from datalayer.shards.writes import shard_writes
from datalayer.streaming.ranks import loader_worker

Item = TypeVar("Item")

# With the consumer's own, these use up the speed of memory. More would only queue for the GIL.
_MOST_THREADS = 3


def gathering_threads() -> int:
    """How many threads to use beside the consumer's. A DataLoader's workers are ahead of it already."""
    return 0 if loader_worker() else min(own_cores() - 1, _MOST_THREADS)


class Made(Generic[Item]):
    """The items of one read, as far as they could be made, and then the error. It holds no shard."""

    def __init__(self, make: Callable[[], Iterable[Item]]) -> None:
        self._make = make
        self._make_from(0)

    def __iter__(self) -> Iterator[Item]:
        for handed_out in itertools.count():
            if not (self._items or self._errors):
                return
            # A shard may have changed after its check, and before the copy.
            if shard_writes.mark() != self._writes_seen:
                self._make_from(handed_out)
            if not self._items:
                raise self._errors.pop()
            yield self._items.popleft()

    def _make_from(self, first: int) -> None:
        self._writes_seen = shard_writes.mark()
        self._items: collections.deque[Item] = collections.deque()
        self._errors: list[Exception] = []
        try:
            self._items.extend(itertools.islice(self._make(), first, None))
        except Exception as error:
            self._errors.append(error)


def made_ahead(
    makers: Iterator[Callable[[], Iterable[Item]]], threads: int, most_ahead: int
) -> Generator[Item, None, None]:
    """The items of each maker in turn. So many makers may run before their turn."""
    ahead: WorkAhead[Made[Any]] = WorkAhead(threads)
    try:
        while True:
            for make in itertools.islice(makers, 1 + min(2 * threads + 1, most_ahead) - len(ahead)):
                ahead.add(functools.partial(Made, make))
            if not len(ahead):
                return
            made = ahead.take()
            if not len(ahead):  # A consumer that knows the length never asks for more.
                ahead.stop_threads()
            yield from made
    finally:
        ahead.close()
