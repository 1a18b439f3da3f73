"""The members of a side of a split or of a filter, computed on demand and in ascending order."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import xxhash

from datalayer.base.indices import Indices
from datalayer.order.arithmetic import Flags, find_ranges, key_of, starts_of
from datalayer.order.origins import Origins
from datalayer.order.partition import Partition, bit_counts, set_bit
from datalayer.order.permutation import hashed
from datalayer.order.sides import Side, sides_of

_AT_ONCE = 2**16


@dataclass(frozen=True)
class Part:
    """A side of a split by counts. Revisions hash its `repr`, so its names are frozen."""

    partition: Partition
    number: int

    def __len__(self) -> int:
        return self.partition.sizes[self.number]

    def __getitem__(self, places: Indices) -> Indices:
        return self.partition.members(self.number, places)

    @property
    def recipe(self) -> tuple[str, ...]:
        return "split", repr(self)

    @property
    def origins(self) -> Origins:
        return Origins.of_sequence(len(self), int(key_of(repr(self))[0]))


class Share:
    """A side of a split by fractions. What it has of each sequence is a new sequence, for further splits."""

    def __init__(self, whole: Origins, side: Side, rule: str, number: int) -> None:
        keys = hashed(key_of(rule), whole.keys.view(np.int64))
        firsts = side.below(keys, whole.firsts)
        lengths = side.below(keys, whole.firsts + whole.lengths) - firsts
        runs = np.flatnonzero(lengths)
        self._side, self._keys, self._starts = side, keys[runs], starts_of(lengths[runs])
        self._shifts = (starts_of(whole.lengths)[:-1] - whole.firsts)[runs]
        self.origins = Origins(hashed(self._keys, np.array([~number])), firsts[runs], lengths[runs])
        # Parts can get other keys while the records, and so the source's revision, stay the same.
        content = np.concatenate([whole.keys.view(np.int64), whole.firsts, whole.lengths]).astype("<i8")
        self.recipe = ("split", f"side {number} of {rule}", xxhash.xxh3_128_hexdigest(content.data))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, places: Indices) -> Indices:
        runs, within = (slice(1), places) if len(self._keys) == 1 else find_ranges(self._starts, places)
        return self._shifts[runs] + self._side.members(self._keys[runs], self.origins.firsts[runs] + within)

    @staticmethod
    def joined(shares: "Sequence[Share]") -> "Share | None":
        """Their members end to end, at the cost of one. None unless they are one side of equal splits."""
        if len({share.recipe[1] for share in shares}) != 1:
            return None
        joined = copy.copy(shares[0])
        joined.origins = Origins.joined([share.origins for share in shares])
        joined._keys = np.concatenate([share._keys for share in shares])
        joined._shifts = np.concatenate([share._shifts for share in shares])
        joined._starts = starts_of(joined.origins.lengths)
        return joined


class Mask:
    """The records that a filter keeps, as a bit for each record of its source, from the lowest bit up."""

    def __init__(self, count: int, members: Iterable[Indices]) -> None:
        """`members` are runs of ascending numbers below `count`."""
        words = np.zeros(-(-count // 64), np.uint64)
        for run in filter(len, members):
            numbers, bits = run >> 6, np.uint64(1) << (run & 63).astype(np.uint64)
            firsts = np.flatnonzero(np.diff(numbers, prepend=-1))
            words[numbers[firsts]] |= np.bitwise_or.reduceat(bits, firsts)
        self._words, self._starts = words, starts_of(bit_counts(words))
        self.recipe = ("filter", xxhash.xxh3_128_hexdigest(words.data))

    def among(self, share: Share) -> "Mask":
        """The mask of a side's members, by their places in that side."""
        runs = (np.arange(low, min(low + _AT_ONCE, len(share))) for low in range(0, len(share), _AT_ONCE))
        return Mask(len(share), (places[self._has(share[places])] for places in runs))

    def _has(self, numbers: Indices) -> Flags:
        return np.asarray(self._words[numbers >> 6] >> (numbers & 63).astype(np.uint64) & np.uint64(1), bool)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, places: Indices) -> Indices:
        numbers, ranks = find_ranges(self._starts, places)
        return 64 * numbers + set_bit(self._words[numbers], ranks)


def shares_of(whole: Origins, weights: tuple[int, ...], seed: int) -> list[Share]:
    rule = f"weights {weights}, seed {seed}"
    return [Share(whole, side, rule, number) for number, side in enumerate(sides_of(weights))]
