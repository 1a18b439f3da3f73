"""The steps on arrays of indices that splits and mixes share."""

import itertools
from collections.abc import Iterator, Sequence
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
    largest, max_factor, max_shift = (
        abs(each) if isinstance(each, int) else int(np.abs(each).max(initial=0))
        for each in (numbers, factor, shift)
    )
    wide: Any = numbers if largest * max_factor + max_shift < 2**63 else numbers.astype(object)
    return np.asarray((wide * factor + shift if max_shift else wide * factor) // divisor, np.int64)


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
