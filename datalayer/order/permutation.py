"""The uniform shuffle, and the keyed permutations that other orders build on."""

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np

from datalayer.base.indices import ORDER_VERSION, Indices
from datalayer.order.arithmetic import Words, key_of
from datalayer.order.base import Order

# A Feistel network over tiny halves is measurably uneven, so small datasets sort random keys instead.
_SORT_UP_TO = 2**12
_ROUNDS = 8
# These bound memory. None affects the order.
_WINDOWS_UP_TO = 2**22
_TABLE_UP_TO = 2**15
_SORT_CELLS = 2**17


@dataclass(frozen=True)
class UniformShuffle(Order):
    """A shuffle of the whole dataset that depends on (length, seed, epoch) alone."""

    length: int
    seed: int
    reshuffle: bool = True
    is_uniform = True

    def indices(self, positions: Indices) -> Indices:
        epochs = positions // self.length
        offsets = positions - epochs * self.length
        return permute(self.length, f"{self.seed}", epochs * self.reshuffle, offsets)

    @property
    def identity(self) -> str:
        return f"uniform({self.length}, seed {self.seed}, reshuffle {self.reshuffle:d})"


def permute(length: int, seed: str, epochs: Indices, offsets: Indices) -> Indices:
    """Look `offsets` up in the permutations of range(length) that `seed` and the ascending `epochs` pick."""
    result = np.empty_like(offsets)
    if len(offsets) == 0:
        return result
    root = key_of(f"{ORDER_VERSION}/{length}/{seed}")
    changes = [] if epochs[0] == epochs[-1] else (np.flatnonzero(np.diff(epochs)) + 1).tolist()
    bounds = [0, *changes, len(epochs)]
    keys = hashed(root, epochs[bounds[:-1]])
    if length > _SORT_UP_TO:
        network_of = _network if length <= _WINDOWS_UP_TO else _large_network
        for key, (low, high) in zip(keys.tolist(), itertools.pairwise(bounds), strict=True):
            result[low:high] = network_of(length, key).apply(offsets[low:high])
        return result
    step = _SORT_CELLS // length
    for first in range(0, len(keys), step):
        edges = bounds[first : first + step + 1]
        # Only a single epoch's order is worth remembering, and small enough for that.
        sort = _sorted_orders if len(keys) == 1 else _sorted_orders.__wrapped__
        orders = sort(length, keys[first : first + step].tobytes())
        rows = np.repeat(np.arange(len(orders)), np.diff(edges))
        result[edges[0] : edges[-1]] = orders[rows, offsets[edges[0] : edges[-1]]]
    return result


def hashed(key: Words, values: Indices) -> Words:
    """Output number `values` of the SplitMix64 generator seeded with `key`: one-to-one for each key."""
    words: Words = (values.view(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15) + key
    words ^= words >> np.uint64(30)
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    words ^= words >> np.uint64(31)
    return words


@functools.lru_cache(maxsize=128)
def _sorted_orders(length: int, keys: bytes) -> Indices:
    # The hashes of a row never tie, so the result does not depend on the sorting algorithm.
    hashes = hashed(np.frombuffer(keys, np.uint64)[:, None], np.arange(length, dtype=np.int64))
    return np.argsort(hashes, axis=1)


class _Network:
    """A keyed bijection of range(length): a Feistel network on a grid that is barely larger than that.

    A round adds a hash of one coordinate to the other. The few cells past `length` are permuted again.
    """

    def __init__(self, length: int, key: int) -> None:
        self._length = length
        columns = math.isqrt(length - 1) + 1
        self._sides = (-(-length // columns), columns)
        self._keys = hashed(np.array([key], np.uint64), np.arange(_ROUNDS, dtype=np.int64))
        self._tables = None
        if columns <= _TABLE_UP_TO:
            coordinates = np.arange(columns, dtype=np.int64)
            self._tables = [self._shift(number, coordinates) for number in range(_ROUNDS)]

    def apply(self, offsets: Indices) -> Indices:
        cells = self._encrypt(offsets)
        outside = np.flatnonzero(cells >= self._length)
        while len(outside):
            cells[outside] = self._encrypt(cells[outside])
            outside = outside[cells[outside] >= self._length]
        return cells

    def _shift(self, number: int, coordinates: Indices) -> Words:
        high_bits = hashed(self._keys[number : number + 1], coordinates) >> np.uint64(32)
        return (high_bits * np.uint64(self._sides[number % 2])) >> np.uint64(32)

    def _encrypt(self, cells: Indices) -> Indices:
        rows = cells // self._sides[1]
        halves = (rows, cells - rows * self._sides[1])
        words = [half.view(np.uint64) for half in halves]
        sides = [np.uint64(side) for side in self._sides]
        for number in range(_ROUNDS):
            target, source = words[number % 2], halves[1 - number % 2]
            if self._tables is None:
                shift = self._shift(number, source)
            else:
                shift = self._tables[number].take(source, mode="clip")
            target += shift
            # The modulo without a division: below the side, the unsigned difference wraps to a huge value.
            np.minimum(target, np.subtract(target, sides[number % 2], out=shift), out=target)
        return halves[0] * self._sides[1] + halves[1]


# A windowed shuffle has a small network in use for each lane.
_network = functools.lru_cache(maxsize=128)(_Network)
_large_network = functools.lru_cache(maxsize=4)(_Network)
