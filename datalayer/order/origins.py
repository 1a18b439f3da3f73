"""How a split by fractions identifies a record: by the sequence that holds it, and its number there.

A sequence is a dataset without parts, or one part of a dataset. It grows only at its end, so a record keeps
its key and number as the data grows. It also keeps them in views that join or pick records.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from datalayer.base.indices import Indices
from datalayer.order.arithmetic import Words, find_ranges, starts_of
from datalayer.order.permutation import hashed


@dataclass(frozen=True, eq=False)
class Origins:
    """Runs of records, end to end. Each has consecutive numbers, from its first, in its key's sequence."""

    keys: Words
    firsts: Indices
    lengths: Indices

    @classmethod
    def of_sequence(cls, length: int, key: int = 0) -> "Origins":
        return cls(np.array([key], np.uint64), np.zeros(1, np.int64), np.array([length], np.int64))

    @classmethod
    def of_parts(cls, keys: Words, lengths: Indices) -> "Origins":
        return cls(keys, np.zeros_like(lengths), lengths)

    @classmethod
    def joined(cls, each: Sequence["Origins"]) -> "Origins":
        return cls(
            np.concatenate([origins.keys for origins in each]),
            np.concatenate([origins.firsts for origins in each]),
            np.concatenate([origins.lengths for origins in each]),
        )

    def picked(self, which: range | Indices) -> "Origins":
        """The origins of some of the records. An ascending range is handled without listing them."""
        starts = starts_of(self.lengths)
        if not isinstance(which, range) or which.step < 0:
            runs, within = find_ranges(starts, as_indices(which))
            return Origins(self.keys[runs], self.firsts[runs] + within, np.ones_like(runs))
        before = np.clip(-((which.start - starts) // which.step), 0, len(which))
        firsts = self.firsts + which.start + before[:-1] * which.step - starts[:-1]
        keys = self.keys
        if which.step > 1:  # Every n-th record of a sequence is a sequence too.
            firsts, remainders = np.divmod(firsts, which.step)
            keys = hashed(hashed(keys, np.array([which.step])), remainders)
        lengths = np.diff(before)
        return Origins(keys[lengths > 0], firsts[lengths > 0], lengths[lengths > 0])


def as_indices(which: range | Indices) -> Indices:
    return np.arange(which.start, which.stop, which.step) if isinstance(which, range) else which
