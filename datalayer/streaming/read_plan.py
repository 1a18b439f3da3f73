"""How a pass is cut into reads, and into the steps of training."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from datalayer.base.indices import Indices
from datalayer.order.base import Span

Result = TypeVar("Result")


class Batches(NamedTuple):
    """One read: the numbers of its records in the pass, and the rows at which its batches begin and end."""

    steps: Indices
    bounds: list[int]

    @classmethod
    def joined(cls, batches: list[Indices]) -> "Batches":
        return cls(np.concatenate(batches), [0, *itertools.accumulate(map(len, batches))])


@dataclass(frozen=True)
class ReadPlan:
    """Each read is whole batches, or the short last batch alone.

    The first is one batch, so that it waits for no shard that a later batch needs.
    """

    batch_size: int
    records_per_read: int
    drop_remainder: bool = False

    def count(self, records: int) -> int:
        """The number of reads in a pass over so many records."""
        has_tail = records % self.batch_size > 0 and not self.drop_remainder
        return self._whole_reads(records) + has_tail

    def at(self, records: int, number: int) -> tuple[int, int]:
        """How many records come before a read, and how many it has."""
        whole = records - records % self.batch_size
        if number >= self._whole_reads(records):
            return whole, records - whole
        first = max(0, self.batch_size + (number - 1) * self._step)
        return first, min(self.batch_size + number * self._step, whole) - first

    def reads(self, span: Span, skip: int = 0) -> Iterator[Batches]:
        records = span.count
        for number in range(skip, self.count(records)):
            first, count = self.at(records, number)
            yield Batches(span.steps(first, count), [*range(0, count, self.batch_size), count])

    @property
    def _step(self) -> int:
        return max(1, self.records_per_read // self.batch_size) * self.batch_size

    def _whole_reads(self, records: int) -> int:
        whole = records - records % self.batch_size
        return 1 + -(-(whole - self.batch_size) // self._step) if whole else 0


@dataclass(frozen=True)
class Steps:
    """A pass as training steps, each of which gives every rank a batch.

    Where the last step would leave a rank without a record, it takes half the records of the step before it.
    """

    span: Span
    batch_size: int
    drop_last: bool = False

    @property
    def count(self) -> int:
        whole, left = divmod(self._records, self.batch_size * self.span.world_size)
        return whole + (left > 0 and not self.drop_last)

    @property
    def is_equal(self) -> bool:
        """Whether all ranks get `count` batches. If not, some get one fewer."""
        return not self._leaves_a_rank_empty or self._shares_last_two

    @functools.cached_property
    def own_count(self) -> int:
        return self.count - (self.count > 0 and self.before(self.count - 1) >= self.span.count)

    def before(self, step: int) -> int:
        """How many records each rank has had when this step begins."""
        if self._shares_last_two and step == self.count - 1:
            return step * self.batch_size - self.batch_size // 2
        return step * self.batch_size

    def records(self, step: int) -> Indices:
        """The numbers of this rank's records in a step."""
        return self.span.steps(self.before(step), self.before(step + 1) - self.before(step))

    def position(self, step: int) -> int:
        """The first position of a step, over all ranks."""
        return self.span.start + self.before(step) * self.span.world_size

    @functools.cached_property
    def _records(self) -> int:
        return Span(self.span.start, self.span.stop).count

    @functools.cached_property
    def _leaves_a_rank_empty(self) -> bool:
        left = self._records % (self.batch_size * self.span.world_size)
        return 0 < left < self.span.world_size and not self.drop_last and self.span.stop is not None

    @functools.cached_property
    def _shares_last_two(self) -> bool:
        return self._leaves_a_rank_empty and self.batch_size > 1 and self.count > 1


def grouped_reads(batches: Iterable[Indices], records: int) -> Iterator[Batches]:
    """Reads of about this many records, but the first batch alone."""
    rest, count = iter(batches), 1
    while group := list(itertools.islice(rest, count)):
        count = max(1, records // len(group[-1]))
        yield Batches.joined(group)


def with_bounds(
    reads: Iterable[Batches], read: Callable[[Iterator[Indices]], Iterator[Result]]
) -> Iterator[tuple[list[int], Result]]:
    """Gives each result of `read`, which may take its records ahead, with the bounds of its batches."""
    bounds: collections.deque[list[int]] = collections.deque()

    def steps() -> Iterator[Indices]:
        for each in reads:
            bounds.append(each.bounds)
            yield each.steps

    def paired(result: Result) -> tuple[list[int], Result]:
        return bounds.popleft(), result

    # A generator would hold on to the last read, and so to its shards.
    return map(paired, read(steps()))


def read_together(
    batches: Iterable[Indices], records: int, read: Callable[[Iterator[Indices]], Iterator[Result]]
) -> Iterator[tuple[list[int], Result]]:
    """Reads about this many records at once, but the first batch alone. Gives each read's batch sizes too."""
    found = with_bounds(grouped_reads(batches, records), read)
    return itertools.starmap(lambda bounds, result: (np.diff(bounds).tolist(), result), found)
