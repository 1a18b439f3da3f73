"""Deals range(length) out to parts of given sizes, at random, with no list of the members.

It gives the members of a split by counts, and the stored order of a mix. Every block of 64 neighbours is
divided in the same proportion as the whole. So a part's members can be computed, and in ascending order,
which keeps their reads local.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from datalayer.base.indices import Indices, ranges
from datalayer.order.arithmetic import Flags, Words, key_of, scaled, starts_of
from datalayer.order.halving import HalvingTree
from datalayer.order.permutation import hashed

_BLOCK = 64
_PATTERNS = 64
_LOW_BITS = np.array([2**count - 1 for count in range(_BLOCK + 1)], np.uint64)
_BITS_OF_BYTE = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_SET_BITS_OF_BYTE = np.argsort(1 - _BITS_OF_BYTE, axis=1, kind="stable")
_EACH_BYTE = np.uint64(0x0101010101010101)


@dataclass(frozen=True)
class Partition:
    """Revisions hash its `repr`, so its names must not change."""

    sizes: tuple[int, ...]
    seed: str

    def members(self, part: int, places: Indices) -> Indices:
        """The numbers at these places among those of a part."""
        for node, is_first in reversed(self._tree.path(part)):
            places = self._cuts.members(np.array([node]), is_first, places)
        return places

    def find(self, numbers: Indices) -> tuple[Indices, Indices]:
        """The part of each number, and its place in it."""
        return self._tree.descend(
            numbers, lambda _, *each: self._cuts.locate(*each), lambda _, *runs: self._cuts.locate_runs(*runs)
        )

    @functools.cached_property
    def _tree(self) -> HalvingTree:
        return HalvingTree(self.sizes)

    @functools.cached_property
    def _cuts(self) -> "BlockCuts":
        return BlockCuts([(sizes, self.seed + way) for sizes, way in self._tree.nodes])


class BlockCuts:
    """Each cut divides a range in two, and gives every number the same chance of being on the first side.

    A cut is defined by a seed and the sizes of some parts. The first half of the parts are its first side.
    The methods' `cuts` argument holds the number of a cut for each element, or one number for all.
    """

    def __init__(self, cuts: Sequence[tuple[tuple[int, ...], str]]) -> None:
        self._lengths = np.array([sum(sizes) for sizes, _ in cuts], np.int64)
        self._counts = np.array([sum(sizes[: len(sizes) // 2]) for sizes, _ in cuts], np.int64)
        self._keys = np.array([key_of(f"{sizes}/{seed}")[0] for sizes, seed in cuts], np.uint64)
        self._phases = (self._keys % self._lengths.view(np.uint64)).view(np.int64)
        self._least_quotas = scaled(self._counts, _BLOCK, 0, self._lengths)
        self._patterns = np.array([self._patterns_of(cut) for cut in range(len(cuts))], np.uint64)

    def members(self, cuts: Indices, is_first: bool, places: Indices) -> Indices:
        """The numbers at these places on one side."""
        lengths, counts, phases = self._lengths[cuts], self._counts[cuts], self._phases[cuts]
        if not is_first:
            counts, phases = lengths - counts, lengths - 1 - phases
        starts = scaled(places + 1, lengths, -phases - 1, counts) // _BLOCK * _BLOCK
        before, masks = self._blocks(cuts, starts)
        if is_first:
            return starts + set_bit(masks, places - before)
        return starts + set_bit(~masks, places - (starts - before))

    def locate(self, cuts: Indices, numbers: Indices) -> tuple[Flags, Indices]:
        """Whether each number is on the first side, and its place on its side."""
        within = numbers & (_BLOCK - 1)
        before, masks = self._blocks(cuts, numbers - within)
        is_first = (masks >> within.view(np.uint64) & np.uint64(1)).astype(bool)
        before += bit_counts(masks & _LOW_BITS[within])
        return is_first, np.where(is_first, before, numbers - before)

    def locate_runs(self, cuts: Indices, lows: Indices, lengths: Indices) -> tuple[Flags, Indices]:
        """Whether each number of these runs is on the first side, and how many are below each run."""
        firsts, skipped = np.divmod(lows, _BLOCK)
        sizes = (lows + lengths - 1) // _BLOCK + 1 - firsts
        before, masks = self._blocks(cuts.repeat(sizes), _BLOCK * ranges(firsts, sizes))
        bits, heads = np.unpackbits(masks.view(np.uint8), bitorder="little"), starts_of(sizes)[:-1]
        is_first = bits.view(bool).take(ranges(_BLOCK * heads + skipped, lengths))
        return is_first, before[heads] + bit_counts(masks[heads] & _LOW_BITS[skipped])

    def _blocks(self, cuts: Indices, starts: Indices) -> tuple[Indices, Words]:
        """For the blocks at `starts`: the first side's members before each, and a bit for each in it."""
        lengths, counts, phases = self._lengths[cuts], self._counts[cuts], self._phases[cuts]
        sizes = np.minimum(lengths - starts, _BLOCK)
        before, after = (scaled(edges, counts, phases, lengths) for edges in (starts, starts + sizes))
        kinds = np.where(sizes < _BLOCK, 2, after - before - self._least_quotas[cuts])
        widths = sizes.view(np.uint64)
        rows = hashed(self._keys[cuts], starts // _BLOCK) % (widths * np.uint64(_PATTERNS))
        # Each pattern is used in all its rotations, so no offset is favoured, whatever period the data has.
        shifts, patterns = rows >> np.uint64(6), (rows & np.uint64(_PATTERNS - 1)).view(np.int64)
        masks = self._patterns.take((3 * cuts + kinds) * _PATTERNS + patterns)
        return before, (masks << shifts | masks >> (widths - shifts) % widths) & _LOW_BITS[sizes]

    def _patterns_of(self, cut: int) -> list[Words]:
        """Ways to divide a whole block with either of its two quotas, and the short last block."""
        length, count, least = (int(each[cut]) for each in (self._lengths, self._counts, self._least_quotas))
        short = length % _BLOCK
        short_quota = count - ((length - short) * count + int(self._phases[cut])) // length
        whole, last = (self._shuffles(cut, size) for size in (_BLOCK, short))
        return [_as_bits(whole < least), _as_bits(whole <= least), _as_bits(last < short_quota)]

    def _shuffles(self, cut: int, size: int) -> Indices:
        random = hashed(self._keys[cut : cut + 1] ^ np.uint64(1), np.arange(_PATTERNS * size))
        return np.argsort(random.reshape(_PATTERNS, size), axis=1)


def _as_bits(rows: Flags) -> Words:
    words: Words = rows.astype(np.uint64) @ (_LOW_BITS[: rows.shape[1]] + np.uint64(1))
    return words


def _running_bit_counts(words: Words) -> Words:
    """Byte i of the result counts the set bits of bytes 0 to i. NumPy 1 has no `bitwise_count`."""
    pairs, nibbles, halves = (_EACH_BYTE * np.uint64(mask) for mask in (0x55, 0x33, 0x0F))
    words = words - (words >> np.uint64(1) & pairs)
    words = (words & nibbles) + (words >> np.uint64(2) & nibbles)
    counts: Words = (words + (words >> np.uint64(4)) & halves) * _EACH_BYTE
    return counts


def bit_counts(words: Words) -> Indices:
    return (_running_bit_counts(words) >> np.uint64(56)).view(np.int64)


def set_bit(words: Words, ranks: Indices) -> Indices:
    """The place of the set bit that has so many others below it."""
    counts, byte = _running_bit_counts(words), np.uint64(255)
    # A byte's top bit survives the subtraction where its count is at most the rank.
    passed = ((ranks + 128).view(np.uint64) * _EACH_BYTE - counts) >> np.uint64(7) & _EACH_BYTE
    shifts = (passed * _EACH_BYTE >> np.uint64(56)) * np.uint64(8)
    ranks = ranks - (counts << np.uint64(8) >> shifts & byte).view(np.int64)
    within: Indices = _SET_BITS_OF_BYTE.take((words >> shifts & byte).view(np.int64) * 8 + ranks)
    return shifts.view(np.int64) + within
