"""Turns the byte ranges that a read needs into few requests. It does no I/O."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from datalayer.base.indices import Indices

# Far bytes go in separate requests, which run in parallel.
_REQUEST_BITS = 21
# A short window fits one round. A second would wait behind the requests of the later windows.
_BYTES_AT_ONCE = 48 * 2**20
_REQUESTS_AT_ONCE = 8192


class Ranges(NamedTuple):
    """For each range: its shard's number, its offset in that file, and its length."""

    shards: Indices
    starts: Indices
    sizes: Indices

    def at(self, which: Indices | slice) -> "Ranges":
        return Ranges(self.shards[which], self.starts[which], self.sizes[which])

    def in_order(self) -> Indices:
        return np.argsort(self.shards << 40 | self.starts)


def joined(ranges: Ranges, gap_bytes: float, spare_bytes: float) -> tuple[Ranges, Indices]:
    """The requests for sorted ranges that do not overlap, and each range's offset in all the replies.

    Requests span the shortest gaps: none over `gap_bytes`, and no more than `spare_bytes` in all.
    """
    gaps = _gaps(ranges)
    gap_bytes = min(gap_bytes, _affordable(gaps[(gaps > 0) & (gaps <= gap_bytes)], spare_bytes))
    is_first = (gaps > gap_bytes) | (np.diff(ranges.starts >> _REQUEST_BITS, prepend=-1) != 0)
    ends = np.cumsum(ranges.sizes + gaps * ~is_first)
    firsts = np.flatnonzero(is_first)
    offsets = ends - ranges.sizes
    sizes = np.diff(offsets[firsts], append=ends[-1])
    return Ranges(ranges.shards[firsts], ranges.starts[firsts], sizes), offsets


def in_rounds(ranges: Ranges, gap_bytes: int, extra_bytes: int) -> Iterator[slice]:
    """Cuts sorted ranges into runs whose replies take bounded memory. A request has `extra_bytes` more."""
    gaps = _gaps(ranges)
    is_first = gaps > gap_bytes
    least_bytes = _BYTES_AT_ONCE // _REQUESTS_AT_ONCE
    costs = np.where(is_first, np.maximum(ranges.sizes + extra_bytes, least_bytes), ranges.sizes + gaps)
    rounds = (np.cumsum(np.maximum(costs, 0)) - 1) // _BYTES_AT_ONCE
    bounds = [0, *(np.flatnonzero(np.diff(rounds)) + 1).tolist(), len(gaps)]
    return map(slice, bounds, bounds[1:])


def _affordable(gaps: Indices, spare_bytes: float) -> float:
    """The longest gap such that those up to it have no more than `spare_bytes` in all."""
    ascending = np.sort(gaps)
    too_long = ascending[np.cumsum(ascending) > spare_bytes]
    return int(too_long[0]) - 1 if len(too_long) else math.inf


def _gaps(ranges: Ranges) -> Indices:
    """The bytes before each range that follow the one before it. Very many at the start of a shard."""
    gaps = np.full(len(ranges.starts), 2**40)
    follows = ranges.shards[1:] == ranges.shards[:-1]
    gaps[1:][follows] = (ranges.starts[1:] - ranges.starts[:-1] - ranges.sizes[:-1])[follows]
    return gaps
