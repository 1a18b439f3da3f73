"""The steps on arrays of indices that splits and mixes share."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import xxhash

from datalayer.base.indices import Indices

Words = npt.NDArray[np.uint64]
Flags = npt.NDArray[np.bool_]
Numbers = Indices | int


def key_of(text: str) -> Words:
    """A key for `hashed`, as an array of one."""
    return np.array([xxhash.xxh3_64_intdigest(text.encode())], np.uint64)


def unit_interval(words: Words) -> npt.NDArray[np.float64]:
    """Hashes as numbers from 0 up to 1. The conversion is exact."""
    return (words >> np.uint64(11)).view(np.int64).astype(np.float64) * 2.0**-53


def scaled(numbers: Indices, factor: Numbers, shift: Numbers, divisor: Numbers) -> Indices:
    """(numbers * factor + shift) // divisor, in Python's integers where 64 bits might not do."""
    largest, max_factor, max_shift = (int(np.abs(each).max(initial=0)) for each in (numbers, factor, shift))
    wide: Any = numbers if largest * max_factor + max_shift < 2**63 else numbers.astype(object)
    return np.asarray((wide * factor + shift) // divisor, np.int64)


def starts_of(lengths: Sequence[int] | Indices) -> Indices:
    """Where ranges of these lengths begin when they lie end to end, and then where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def find_ranges(starts: Indices, indices: Indices) -> tuple[Indices, Indices]:
    """For ranges that lie end to end: the one that holds each index, and the offset in it."""
    ranges = np.searchsorted(starts, indices, side="right") - 1
    return ranges, indices - starts[ranges]


def grouped(numbers: Indices) -> Iterator[tuple[int, Indices]]:
    """Each distinct number, with its ascending indices in `numbers`."""
    if not len(numbers):
        return
    # NumPy sorts 16-bit numbers by radix, in linear time.
    by_number = np.argsort(numbers.astype(np.uint16) if numbers.max() < 2**16 else numbers, kind="stable")
    ascending = numbers[by_number]
    bounds = [0, *(np.flatnonzero(np.diff(ascending)) + 1).tolist(), len(numbers)]
    for number, (low, high) in zip(ascending[bounds[:-1]].tolist(), itertools.pairwise(bounds), strict=True):
        yield number, by_number[low:high]


class HalvingTree:
    """Halves a list of parts again and again. A node divides `totals` numbers, `firsts` to its first half.

    All nodes of one depth are worked on together, so 1,000 parts take 10 steps.
    """

    def __init__(self, sizes: Sequence[int]) -> None:
        self.nodes: list[tuple[tuple[int, ...], str]] = []
        """The sizes of the parts below each node, and the route to it from the root."""
        self._children = np.zeros((len(sizes) - 1, 2), np.int64)
        self._root = self._add(tuple(sizes), 0, "")
        self.totals = np.array([sum(below) for below, _ in self.nodes], np.int64)
        self.firsts = np.array([sum(below[: len(below) // 2]) for below, _ in self.nodes], np.int64)

    def descend(
        self, numbers: Indices, divide: Callable[[Indices, Indices, Indices], tuple[Flags, Indices]]
    ) -> tuple[Indices, Indices]:
        """The part that each number falls to, and its place there.

        `divide` gets where some numbers stand in `numbers`, their nodes and their places in those. It says
        whether each goes to the first half, and its place in its half.
        """
        nodes, places = np.full(len(numbers), self._root), numbers.copy()
        while len(where := np.flatnonzero(nodes >= 0)):
            at = nodes[where]
            is_first, places[where] = divide(where, at, places[where])
            nodes[where] = self._children.take(2 * at + ~is_first)
        return ~nodes, places

    def path(self, part: int) -> list[tuple[int, bool]]:
        """The nodes from the root down to a part, and whether it is in the first half of each."""
        steps, node = [], self._root
        while node >= 0:
            half = len(self.nodes[node][0]) // 2
            steps.append((node, part < half))
            node, part = (
                (self._children[node, 0], part) if part < half else (self._children[node, 1], part - half)
            )
        return steps

    def _add(self, sizes: tuple[int, ...], first_part: int, route: str) -> int:
        """A node's number. For a single part, the complement of that part's."""
        if len(sizes) == 1:
            return ~first_part
        node, half = len(self.nodes), len(sizes) // 2
        self.nodes.append((sizes, route))
        self._children[node] = (
            self._add(sizes[:half], first_part, f"{route}/first"),
            self._add(sizes[half:], first_part + half, f"{route}/second"),
        )
        return node
