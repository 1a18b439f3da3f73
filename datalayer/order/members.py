"""The members of a side of a split or of a filter, computed on demand and in ascending order."""

from dataclasses import dataclass

import numpy as np
import xxhash

from datalayer.base.indices import Indices
from datalayer.order.arithmetic import Words, find_ranges, key_of, starts_of
from datalayer.order.origins import Origins
from datalayer.order.partition import Partition, bit_counts, set_bit
from datalayer.order.permutation import hashed
from datalayer.order.sides import Side, sides_of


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


class Mask:
    """The records that a filter keeps, as a bit for each record of its source, from the lowest bit up."""

    def __init__(self, words: Words) -> None:
        self._words, self._starts = words, starts_of(bit_counts(words))
        self.recipe = ("filter", xxhash.xxh3_128_hexdigest(words.data))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, places: Indices) -> Indices:
        numbers, ranks = find_ranges(self._starts, places)
        return 64 * numbers + set_bit(self._words[numbers], ranks)


def shares_of(whole: Origins, weights: tuple[int, ...], seed: int) -> list[Share]:
    rule = f"weights {weights}, seed {seed}"
    return [Share(whole, side, rule, number) for number, side in enumerate(sides_of(weights))]
