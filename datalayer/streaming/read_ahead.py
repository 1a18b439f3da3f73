"""Makes a stream's batches on threads, while the consumer uses earlier ones."""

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
        self._make, self._writes_seen = make, shard_writes.mark()
        self._items: list[Item] = []
        self._errors: list[Exception] = []
        try:
            self._items.extend(make())
        except Exception as error:
            self._errors.append(error)

    def checked(self) -> "Made[Item]":
        """A shard that was written to since may have changed after its check, and before the copy."""
        return self if shard_writes.mark() == self._writes_seen else Made(self._make)

    def __iter__(self) -> Iterator[Item]:
        self._items.reverse()
        while self._items:
            yield self._items.pop()
        if self._errors:
            raise self._errors.pop()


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
            made = ahead.take().checked()
            if not len(ahead):  # A consumer that knows the length never asks for more.
                ahead.stop_threads()
            yield from made
    finally:
        ahead.close()
