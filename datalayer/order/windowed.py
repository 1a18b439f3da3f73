"""A shuffle that needs only a window of the shards at a time.

Positions go to lanes in turn, so that a rank reads only some of the lanes. The shards are divided into
strata of neighbours, one stratum for each shard that the window holds, and every lane gets strata from all
over the dataset. A lane takes one shard from each of its strata, shuffles their records together, and goes
on to the next shard of each. So the window is always an even sample of the dataset, however that is sorted.
"""

import math
from dataclasses import dataclass

import numpy as np
import xxhash

from datalayer.base.arguments import format_size, size_in_bytes, whole_number
from datalayer.base.indices import Indices
from datalayer.errors import UsageError
from datalayer.format.record_map import RecordMap
from datalayer.order.arithmetic import grouped
from datalayer.order.base import Order, Span
from datalayer.order.permutation import permute

FIXED_WINDOW_BYTES = 8 * 2**30
"""The window where only lanes are given, and for version 1 shards, whose saved positions depend on it."""

_DEFAULT_SHARDS_PER_LANE = 16
_MIN_WINDOWS_PER_LANE = 16
_MAX_CHOSEN_LANES = 8
_MIN_SHARDS_PER_LANE = 4
_MAX_DEFAULT_LANES = 64
_PLANS_KEPT = 3


@dataclass(frozen=True)
class WindowedShuffle:
    """A shuffle for data larger than the memory or the local cache.

    All ranks together need `window` bytes of shards at a time. Where the number of ranks divides
    `lanes`, each needs only its own share of the shards. Without arguments, both follow from the dataset.

        ref.stream(shuffle=datalayer.WindowedShuffle())
    """

    window: int | str | None = None
    lanes: int | None = None

    def __post_init__(self) -> None:
        if self.window is not None:
            object.__setattr__(self, "window", size_in_bytes("window", self.window))
        if self.lanes is not None:
            object.__setattr__(self, "lanes", whole_number("lanes", self.lanes, 1, 2**16))


def default_shuffle(sizes: Indices, max_lanes: int = _MAX_CHOSEN_LANES) -> WindowedShuffle:
    """What `WindowedShuffle()` stands for, given the shards' sizes. The cache's size must play no part.

    A rank may read a single lane, so each lane gets enough shards to be a fair sample of a sorted dataset.
    Lanes multiply the window, so there are several only where it stays a small part of the dataset.
    """
    fitting = len(sizes) // (_DEFAULT_SHARDS_PER_LANE * _MIN_WINDOWS_PER_LANE)
    lanes = 1 << min(max_lanes, max(1, fitting)).bit_length() - 1
    # Windows of about equal size, since a last one of a shard or two would hardly be shuffled.
    windows = max(1, round(len(sizes) / (lanes * _DEFAULT_SHARDS_PER_LANE)))
    return WindowedShuffle(lanes * -(-len(sizes) // (lanes * windows)) * int(sizes.max()), lanes)


@dataclass(frozen=True)
class _Epoch:
    """The epoch's shards end to end make a line of records, which is cut into lanes and then windows."""

    shards: Indices
    shard_starts: Indices
    lane_starts: Indices
    window_lows: Indices
    window_lengths: Indices
    window_starts: Indices
    """Where each window would start if its lane's windows lay in the order in which they are read."""


class WindowedOrder(Order):
    def __init__(self, shuffle: WindowedShuffle, record_map: RecordMap, seed: int, reshuffle: bool) -> None:
        self._seed, self._reshuffle, self._length = seed, reshuffle, record_map.records
        self._window_bytes = int(shuffle.window or FIXED_WINDOW_BYTES)
        self._total_bytes = int(record_map.sizes.sum())
        largest = int(record_map.sizes.max())
        capacity = self._window_bytes // largest
        fitting = min(_MAX_DEFAULT_LANES, max(1, capacity // _MIN_SHARDS_PER_LANE))
        self.lanes = shuffle.lanes or 1 << fitting.bit_length() - 1
        if capacity < self.lanes and self._window_bytes < self._total_bytes:
            raise UsageError(
                f"A window of {format_size(self._window_bytes)} cannot hold a shard for each of {self.lanes} "
                f"lanes. Raise it to {self.lanes * largest} bytes, or lower lanes or the shard_size."
            )
        self._shards_per_window = max(1, min(capacity // self.lanes, -(-len(record_map.sizes) // self.lanes)))
        # A shard's records are numbered together here, even if they lie in several segments.
        by_shard = np.argsort(record_map.shards, kind="stable")
        self._segment_starts = np.cumsum(record_map.counts[by_shard]) - record_map.counts[by_shard]
        self._segment_firsts = record_map.firsts[by_shard]
        self._counts = np.zeros(len(record_map.sizes), np.int64)
        np.add.at(self._counts, record_map.shards, record_map.counts)
        self._starts = np.cumsum(self._counts) - self._counts
        self._plans: dict[int, _Epoch] = {}

    @property
    def identity(self) -> str:
        numbers = [np.array([len(self._counts)]), self._counts, self._segment_starts, self._segment_firsts]
        digest = xxhash.xxh3_64_hexdigest(np.concatenate(numbers).astype("<i8").tobytes())
        return (
            f"windowed({self._length}, seed {self._seed}, reshuffle {self._reshuffle:d}, "
            f"{self.lanes} lanes of {self._shards_per_window} shards, layout {digest})"
        )

    def bytes_needed(self, world_size: int) -> int:
        """The size of the shards that one rank reads from at a time."""
        return min(self._window_bytes // math.gcd(world_size, self.lanes), self._total_bytes)

    def indices(self, positions: Indices) -> Indices:
        result = np.empty_like(positions)
        epochs = positions // self._length
        for epoch, places in grouped(epochs):
            result[places] = self._in_epoch(epoch * self._reshuffle, positions[places] % self._length)
        return result

    def shards_around(self, record_map: RecordMap, span: Span, first: int) -> tuple[list[int], list[int]]:
        """The shards of the windows that a rank is in after `first` records, and of the next in its lanes."""
        positions = span.positions(first, self.lanes // math.gcd(span.world_size, self.lanes))
        epoch = int(positions[0]) // self._length
        plan = self._plan(epoch * self._reshuffle)
        offsets = positions[positions // self._length == epoch] % self._length
        now = self._windows(plan, offsets)[0]
        ends = plan.window_starts[now] + plan.window_lengths[now]
        following = now[ends < plan.lane_starts[offsets % self.lanes + 1]] + 1

        def shards(windows: Indices) -> list[int]:
            lows = plan.window_lows[windows]
            bounds = np.searchsorted(
                plan.shard_starts, [lows, lows + plan.window_lengths[windows] - 1], "right"
            )
            return [int(shard) for low, high in bounds.T for shard in plan.shards[low - 1 : high]]

        return shards(now), shards(following)

    def _windows(self, plan: _Epoch, offsets: Indices) -> tuple[Indices, Indices]:
        """The window of each offset in the epoch, and how many of its records were read before."""
        places = plan.lane_starts[offsets % self.lanes] + offsets // self.lanes
        windows = np.searchsorted(plan.window_starts, places, side="right") - 1
        return windows, places - plan.window_starts[windows]

    def _in_epoch(self, epoch: int, offsets: Indices) -> Indices:
        plan = self._plan(epoch)
        windows, line = self._windows(plan, offsets)
        for window, places in grouped(windows):
            length, epochs = int(plan.window_lengths[window]), np.full(len(places), epoch)
            shuffled = permute(length, f"{self._seed}/window {window}", epochs, line[places])
            line[places] = plan.window_lows[window] + shuffled
        turn = np.searchsorted(plan.shard_starts, line, side="right") - 1
        numbered = self._starts[plan.shards[turn]] + line - plan.shard_starts[turn]
        segments = np.searchsorted(self._segment_starts, numbered, side="right") - 1
        indices: Indices = self._segment_firsts[segments] + numbered - self._segment_starts[segments]
        return indices

    def _shuffled(self, count: int, purpose: str, epoch: int) -> Indices:
        return permute(count, f"{self._seed}/{purpose}", np.full(count, epoch), np.arange(count))

    def _shard_order(self, epoch: int) -> Indices:
        count, strata = len(self._counts), self.lanes * self._shards_per_window
        random = self._shuffled(count, "shards", epoch)
        stratum = np.arange(count) * strata // count
        turn = np.empty(count, np.int64)
        turn[np.lexsort((random, stratum))] = np.arange(count) - np.searchsorted(stratum, stratum)
        # Each run of `lanes` neighbouring strata is dealt out, one to a lane.
        deal = self._shuffled(strata, "strata", epoch).reshape(-1, self.lanes)
        lane = np.argsort(deal, axis=1).ravel()[stratum]
        return np.lexsort((stratum, turn, lane))

    def _plan(self, epoch: int) -> _Epoch:
        # Each order keeps its own, since a mix may have a thousand orders. Threads replace the dict whole.
        plan = self._plans.get(epoch)
        if plan is None:
            plan = self._new_plan(epoch)
            self._plans = dict([*self._plans.items(), (epoch, plan)][-_PLANS_KEPT:])
        return plan

    def _new_plan(self, epoch: int) -> _Epoch:
        shards = self._shard_order(epoch)
        shard_starts = np.cumsum(self._counts[shards]) - self._counts[shards]
        lane_lengths = (self._length - np.arange(self.lanes) + self.lanes - 1) // self.lanes
        lane_starts = np.concatenate([[0], np.cumsum(lane_lengths)])
        lows, lengths = [], []
        for lane in np.flatnonzero(lane_lengths).tolist():
            low, high = lane_starts[lane : lane + 2]
            inside = shard_starts[slice(*np.searchsorted(shard_starts, [low + 1, high]))]
            edges = np.concatenate(
                [[low], inside[self._shards_per_window - 1 :: self._shards_per_window], [high]]
            )
            # Every other lane runs backwards, so that neighbours need the shard between them at one time.
            step = 1 if lane % 2 else -1
            lows.append(edges[:-1][::step])
            lengths.append(np.diff(edges)[::step])
        window_lengths = np.concatenate(lengths)
        window_starts = np.cumsum(window_lengths) - window_lengths
        return _Epoch(shards, shard_starts, lane_starts, np.concatenate(lows), window_lengths, window_starts)
