"""Deals range(length) out to parts of given sizes, at random, with no list of the members.

Like `order`, the arithmetic is frozen: a change would move records between a user's training and held-out
data. Every block of 64 neighbours is divided in the proportion of the whole, so a part's members can be
found by arithmetic, and in ascending order, which keeps their reads local.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import xxhash

from datalayer.order import Indices, hashed

_BLOCK = 64
_PATTERNS = 64


@dataclass(frozen=True)
class Partition:
    sizes: tuple[int, ...]
    seed: str

    def members(self, part: int, places: Indices) -> Indices:
        """The numbers at these places among those of a part."""
        if len(self.sizes) == 1:
            return places
        cut, first, second = self._halves
        if part < len(first.sizes):
            return cut.members(True, first.members(part, places))
        return cut.members(False, second.members(part - len(first.sizes), places))

    def locate(self, numbers: Indices) -> Iterator[tuple[int, Indices, Indices]]:
        """For each part that has some of the numbers: itself, where they are in `numbers`, and in it."""
        if len(self.sizes) == 1 or not len(numbers):
            yield from [(0, np.arange(len(numbers)), numbers)] if len(numbers) else ()
            return
        cut, first, second = self._halves
        is_first, places = cut.locate(numbers)
        for half, chosen, before in ((first, is_first, 0), (second, ~is_first, len(first.sizes))):
            where = np.flatnonzero(chosen)
            for part, inner, found in half.locate(places[where]):
                yield before + part, where[inner], found

    @functools.cached_property
    def _halves(self) -> tuple["_Cut", "Partition", "Partition"]:
        first, second = self.sizes[: len(self.sizes) // 2], self.sizes[len(self.sizes) // 2 :]
        cut = _Cut(
            sum(self.sizes), sum(first), xxhash.xxh3_64_intdigest(f"{self.sizes}/{self.seed}".encode())
        )
        return cut, Partition(first, f"{self.seed}/first"), Partition(second, f"{self.seed}/second")


def apportion(total: int, shares: Sequence[float]) -> tuple[int, ...]:
    """Whole numbers that add up to `total`. Those that rounding down cost most get what is left."""
    exact = [total * (share / sum(shares)) for share in shares]
    sizes = [int(size) for size in exact]
    by_loss = sorted(range(len(sizes)), key=lambda number: round(sizes[number] - exact[number], 6))
    for turn in range(total - sum(sizes)):
        sizes[by_loss[turn % len(sizes)]] += 1
    return tuple(sizes)


@dataclass(frozen=True)
class _Cut:
    """Divides range(length) in two. The first side has `count` members, and each number the same chance."""

    length: int
    count: int
    key: int

    def members(self, is_first: bool, places: Indices) -> Indices:
        count, phase = self._side(is_first)
        blocks = _scaled(places + 1, self.length, -phase - 1, count) // _BLOCK
        within = places - self._before(is_first, blocks * _BLOCK)
        result = blocks * _BLOCK
        for where, quota, rows, table, _ in self._patterns_of(blocks):
            result[where] += table[rows, within[where] + (0 if is_first else quota)]
        return result

    def locate(self, numbers: Indices) -> tuple[np.ndarray[tuple[int], np.dtype[np.bool_]], Indices]:
        """Whether each number is on the first side, and its place on its side."""
        blocks, within = np.divmod(numbers, _BLOCK)
        places = self._before(True, blocks * _BLOCK)
        is_first = np.empty(len(numbers), bool)
        for where, quota, rows, _, inverse in self._patterns_of(blocks):
            column, before = inverse[rows, within[where]].astype(np.int64), places[where]
            is_first[where] = column < quota
            on_second = blocks[where] * _BLOCK - before + column - quota
            places[where] = np.where(column < quota, before + column, on_second)
        return is_first, places

    def _side(self, is_first: bool) -> tuple[int, int]:
        phase = self.key % self.length
        return (self.count, phase) if is_first else (self.length - self.count, self.length - 1 - phase)

    def _before(self, is_first: bool, starts: Indices) -> Indices:
        """How many members a side has in the blocks before these starts."""
        return _scaled(starts, *self._side(is_first), self.length)

    def _patterns_of(self, blocks: Indices) -> Iterator[tuple[Indices, int, Indices, Indices, Indices]]:
        """For each kind of block: where it is among `blocks`, its quota, their rows, and the two tables."""
        starts = blocks * _BLOCK
        sizes = np.minimum(self.length - starts, _BLOCK)
        kinds = sizes * (_BLOCK + 1) + self._before(True, starts + sizes) - self._before(True, starts)
        for kind in np.flatnonzero(np.bincount(kinds)).tolist():
            size, quota = divmod(kind, _BLOCK + 1)
            where, tables = np.flatnonzero(kinds == kind), _tables(self.key, size, quota)
            rows = hashed(np.array([self.key], np.uint64), blocks[where]) % np.uint64(len(tables[0]))
            yield where, quota, rows.astype(np.int64), *tables


@functools.lru_cache(maxsize=128)
def _tables(key: int, size: int, quota: int) -> tuple[Indices, Indices]:
    """Ways to divide a block: a row is the first side's offsets and then the second's. And their inverses.

    Each pattern stands in all its rotations, so no offset is favoured, whatever period the data has.
    """
    luck = hashed(np.array([key ^ 1], np.uint64), np.arange(_PATTERNS * size)).reshape(_PATTERNS, size)
    is_second = np.argsort(luck, axis=1) >= quota
    rotated = np.concatenate([np.roll(is_second, shift, axis=1) for shift in range(size)])
    table = np.argsort(rotated, axis=1, kind="stable")
    return table.astype(np.int8), np.argsort(table, axis=1).astype(np.int8)


def _scaled(numbers: Indices, factor: int, shift: int, divisor: int) -> Indices:
    """(numbers * factor + shift) // divisor, in Python's integers where 64 bits might not do."""
    if (int(numbers.max(initial=0)) + 1) * factor + abs(shift) < 2**63:
        return (numbers * factor + shift) // divisor
    exact: Indices = ((numbers.astype(object) * factor + shift) // divisor).astype(np.int64)
    return exact
