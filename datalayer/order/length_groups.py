"""The order of `group_by_length`: another order, with each run of positions sorted by length."""

from collections.abc import Callable
from typing import Any

import numpy as np

from datalayer.base.indices import Indices, ranges
from datalayer.order.base import Order

DEFAULT_GROUP_SIZE = 4096
MAX_GROUP_SIZE = 2**22
# These bound memory. Neither affects the order.
_SORTED_AT_ONCE = 2**16
_GROUPS_KEPT = 3


class LengthGroups(Order):
    """Each epoch is cut into groups of `size` positions. Each group is sorted by length.

    They ascend and descend in turn, so that neighbours are of similar length where two groups meet, too.
    Equal lengths keep their order.
    """

    def __init__(
        self, inner: Order, records: int, size: int, path: str, lengths_at: Callable[[Indices], Indices]
    ) -> None:
        self.inner, self.records, self.size, self.path = inner, records, size, path
        self.is_uniform, self._lengths_at = inner.is_uniform, lengths_at
        self._kept: dict[int, Indices] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": {}}

    @property
    def identity(self) -> str:
        return f"{self.inner.identity}, groups of {self.size} by the length of {self.path!r}"

    def bytes_needed(self, world_size: int) -> int:
        # Sorting moves records between the lanes of a windowed shuffle, so each rank reads them all.
        return self.inner.bytes_needed(1)

    def group_at(self, position: int) -> range:
        """The positions that are sorted together with this one."""
        offset = position % self.records
        start = position - offset % self.size
        return range(start, min(start + self.size, position - offset + self.records))

    def indices(self, positions: Indices) -> Indices:
        within = positions % self.records % self.size
        starts, result = positions - within, np.empty_like(positions)
        bounds = np.append(np.flatnonzero(np.diff(starts, prepend=-1)), len(starts))
        step = max(1, _SORTED_AT_ONCE // self.size)
        for first in range(0, len(bounds) - 1, step):
            edges = bounds[first : first + step + 1]
            groups, rows = self._groups(starts[edges[:-1]].tolist()), slice(edges[0], edges[-1])
            if len(groups) == 1:
                result[rows] = groups[0][within[rows]]
            else:
                sizes = np.fromiter(map(len, groups), np.int64, len(groups))
                firsts = np.repeat(np.cumsum(sizes) - sizes, np.diff(edges))
                result[rows] = np.concatenate(groups)[firsts + within[rows]]
        return result

    def _groups(self, starts: list[int]) -> list[Indices]:
        """The indices of the groups that begin at these positions."""
        known = self._kept  # Threads replace the dict whole.
        if missing := [start for start in starts if start not in known]:
            known = known | dict(zip(missing, self._sorted(np.array(missing, np.int64)), strict=True))
            self._kept = {start: known[start] for start in list(known)[-_GROUPS_KEPT:]}
        return [known[start] for start in starts]

    def _sorted(self, starts: Indices) -> list[Indices]:
        offsets = starts % self.records
        sizes = np.minimum(self.size, self.records - offsets)
        ends = np.cumsum(sizes)
        indices = self.inner.indices(ranges(starts, sizes))
        lengths = self._lengths_at(indices)
        longest = int(lengths.max())
        keys = np.where(np.repeat(offsets // self.size % 2 == 1, sizes), longest - lengths, lengths)
        # NumPy sorts keys of up to 16 bits in linear time.
        numbers = np.repeat(np.arange(len(starts), dtype=np.min_scalar_type(len(starts))), sizes)
        indices = indices[np.lexsort((keys.astype(np.min_scalar_type(longest)), numbers))]
        return [indices[end - size : end] for size, end in zip(sizes.tolist(), ends.tolist(), strict=True)]
