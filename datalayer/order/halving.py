"""Deals numbers out to many parts, by dividing them in two again and again."""

from collections.abc import Callable, Sequence

import numpy as np

from datalayer.base.indices import Indices, ranges
from datalayer.order.arithmetic import Flags, starts_of

Divide = Callable[[Indices, Indices, Indices], tuple[Flags, Indices]]
"""Gets where some numbers stand among all, their nodes and their places in those.

It says whether each goes to the first half, and its place in its half.
"""
DivideRuns = Callable[[Indices, Indices, Indices, Indices], tuple[Flags, Indices]]
"""The same division for runs of places. Gets where each run began, its node, its lowest place and its length.

It says whether each place goes to the first half, and how many do below each run.
"""

# Neither affects the result. Dividing a whole run is quicker even if only some of its numbers are wanted.
_LONGEST_GAP, _SHORTEST_RUN = 3, 16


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
        self, numbers: Indices, divide: Divide, divide_runs: DivideRuns, epochs: Indices | None = None
    ) -> tuple[Indices, Indices]:
        """The part that each number falls to, and its place there. A run has only numbers of one epoch."""
        gaps = np.diff(numbers)
        is_apart = (gaps <= 0) | (gaps > _LONGEST_GAP)
        heads = np.append(
            0, np.flatnonzero(is_apart if epochs is None else is_apart | (np.diff(epochs) != 0)) + 1
        )
        if len(heads) * _SHORTEST_RUN > len(numbers):
            return self._descend_each(numbers, divide)
        sizes, lows = np.diff(heads, append=len(numbers)), numbers[heads]
        lengths = numbers[heads + sizes - 1] + 1 - lows
        parts, places = self._descend_runs(heads, lows, lengths, divide_runs)
        if len(parts) == len(numbers):
            return parts, places
        wanted = numbers + (starts_of(lengths)[:-1] - lows).repeat(sizes)
        return parts.take(wanted), places.take(wanted)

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

    def _descend_each(self, numbers: Indices, divide: Divide) -> tuple[Indices, Indices]:
        nodes, places = np.full(len(numbers), self._root), numbers.copy()
        while len(where := np.flatnonzero(nodes >= 0)):
            at = nodes[where]
            is_first, places[where] = divide(where, at, places[where])
            nodes[where] = self._children.take(2 * at + ~is_first)
        return ~nodes, places

    def _descend_runs(
        self, heads: Indices, lows: Indices, lengths: Indices, divide: DivideRuns
    ) -> tuple[Indices, Indices]:
        """The numbers of a run that go to one half have consecutive places there, so they stay a run."""
        nodes, where = np.full(len(lows), self._root), np.arange(lengths.sum())
        parts, places = np.empty_like(where), np.empty_like(where)
        while True:
            if (is_done := nodes < 0).any():
                has_arrived = is_done.repeat(lengths)
                arrived, where = where[has_arrived], where[~has_arrived]
                parts[arrived] = (~nodes[is_done]).repeat(lengths[is_done])
                places[arrived] = ranges(lows[is_done], lengths[is_done])
            if not len(where):
                return parts, places
            left = np.flatnonzero(~is_done & (lengths > 0))
            heads, nodes, lows, lengths = heads[left], nodes[left], lows[left], lengths[left]
            is_first, below = divide(heads, nodes, lows, lengths)
            firsts = np.flatnonzero(is_first)
            counts = np.diff(np.searchsorted(firsts, starts_of(lengths)))
            where = where.take(np.concatenate([firsts, np.flatnonzero(~is_first)]))
            heads, nodes = np.concatenate([heads, heads]), self._children[nodes].T.ravel()
            lows, lengths = np.concatenate([below, lows - below]), np.concatenate([counts, lengths - counts])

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
