"""What every order can do, and the positions that one rank reads in one pass."""

import itertools
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from datalayer.base.indices import MAX_POSITION, Indices
from datalayer.format.record_map import RecordMap

_SHARDS_AHEAD = 6


@dataclass(frozen=True)
class Span:
    """The positions of one pass, and one rank's share of them. Without a `stop` it is endless."""

    start: int
    stop: int | None
    rank: int = 0
    world_size: int = 1

    @property
    def count(self) -> int:
        """How many positions this rank reads. For an endless span, more than anyone can."""
        stop = MAX_POSITION if self.stop is None else self.stop
        return len(range(self.start + self.rank, stop, self.world_size))

    def steps(self, first: int, limit: int) -> Indices:
        """The numbers of this rank's next `limit` records after it has read `first`; fewer at the end."""
        return np.arange(first, min(first + limit, self.count), dtype=np.int64)

    def positions(self, first: int, limit: int) -> Indices:
        return self.at(self.steps(first, limit))

    def at(self, steps: Indices) -> Indices:
        """The positions of this rank's records with these numbers."""
        return steps * self.world_size + (self.start + self.rank)


class Order(ABC):
    """A pure function from positions to record indices, which makes each epoch a permutation."""

    is_uniform = False
    """Whether any record may come next, so that a reader needs all the shards at once."""
    is_mix = False
    """Whether it draws from several sources, each in an order of its own."""

    @abstractmethod
    def indices(self, positions: Indices) -> Indices:
        """The record at each of the ascending `positions`."""

    @property
    @abstractmethod
    def identity(self) -> str:
        """All that decides the order. Checkpoints store it, so its spelling must not change."""

    def replaces(self, identity: str) -> bool:
        """Whether an earlier release used that other order for the same data and options."""
        return False

    def bytes_needed(self, world_size: int) -> int:
        """The size of one rank's window of shards, or 0 for an order without a window."""
        return 0

    def shards_around(self, record_map: RecordMap, span: Span, first: int) -> tuple[list[int], list[int]]:
        """The shards that a rank is reading after `first` records, and the next ones in stored order."""
        length, position = record_map.records, span.start + span.rank + first * span.world_size
        index = position % length
        end = index + (length if span.stop is None else min(span.stop - position, length))
        if len(record_map.counts) > len(record_map.sizes):
            # The shards of a dataset that has grown take turns, so a few segments do not look far enough.
            reach = (1 + _SHARDS_AHEAD) * length // len(record_map.sizes)
            numbers = record_map.shards_between(index, min(end, index + reach + 1, length))
            return numbers[:1], numbers[1:]
        segments = itertools.chain(
            record_map.segments(index, min(end, length)), record_map.segments(0, end - length)
        )
        numbers = [segment.shard for segment in itertools.islice(segments, 1 + _SHARDS_AHEAD)]
        return numbers[:1], numbers[1:]

    def source_positions(self, position: int) -> list[tuple["Order | None", int]]:
        """For a mix at this position: each source's own order, if any, and its rough position in that."""
        return []


@dataclass(frozen=True)
class StoredOrder(Order):
    """Every epoch in the order in which the records were written."""

    length: int

    def indices(self, positions: Indices) -> Indices:
        return positions % self.length

    @property
    def identity(self) -> str:
        return f"stored({self.length})"
