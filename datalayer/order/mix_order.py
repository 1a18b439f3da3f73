"""The order of a shuffled mix.

Each epoch deals its positions out to the sources, evenly and in a new way. A source goes through its records
in laps, each in another order. If its draws do not fill the last lap, that lap is short, and the records take
turns to be in it. A source that is itself a mix has one lap in each epoch, stretched to cover all its draws,
so that these rules also hold for its own sources.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import xxhash

from datalayer.base.indices import MAX_POSITION, Indices
from datalayer.order.arithmetic import Flags, Words, grouped, key_of
from datalayer.order.base import Order
from datalayer.order.block_cache import BlockCache
from datalayer.order.halving import HalvingTree
from datalayer.order.permutation import UniformShuffle, hashed
from datalayer.order.strata import StratifiedCut, locate_runs

_ROUNDS = 8


@dataclass(frozen=True)
class Draws:
    """An epoch draws `count` times from a source of `length` records.

    Its laps are the epochs of `order`: windowed, or that of a mix. Without one, they are uniform shuffles.
    """

    count: int
    length: int
    order: Order | None = None
    bytes_needed: int | None = None
    """In a windowed shuffle, the size of the shards that it needs at once."""

    @property
    def laps(self) -> int:
        return -(-self.count // self.length)

    def in_one_lap(self) -> "Draws":
        """Stretch a source that is a mix. Each further lap of it would cut its own sources' laps short."""
        if not isinstance(self.order, MixOrder) or self.count == self.length:
            return self
        return replace(self, length=self.count, order=self.order.stretched(self.count))


class MixOrder(Order):
    """Its indices are those of the sources, each shifted by its entry in `starts`. See `Joined`."""

    is_mix = True

    def __init__(self, draws: Sequence[Draws], starts: Indices, seed: int, reshuffle: bool) -> None:
        draws = [each.in_one_lap() for each in draws]
        self.draws, self._starts, self._seed, self._reshuffle = draws, starts, seed, reshuffle
        self.is_uniform = all(each.bytes_needed is None for each in draws)
        self._counts, self._lengths, self._laps = np.array([(d.count, d.length, d.laps) for d in draws]).T
        self._has_order = np.array([each.order is not None for each in draws])
        self._length, self._tree = int(self._counts.sum()), HalvingTree(self._counts.tolist())
        self._node_keys = hashed(key_of(f"mix/sources/{seed}"), np.arange(len(draws) - 1))
        self._lap_keys = hashed(key_of(f"mix/laps/{seed}"), np.arange(len(draws)))
        self._turn_keys = hashed(key_of(f"mix/turns/{seed}"), np.arange(len(draws)))
        self._blocks = BlockCache(self._length, MAX_POSITION)

    def stretched(self, length: int) -> "MixOrder":
        """The same mix with a longer epoch."""
        ends = [0, *(end * length // self._length for end in np.cumsum(self._counts).tolist())]
        draws = [replace(each, count=ends[n + 1] - ends[n]) for n, each in enumerate(self.draws)]
        return MixOrder(draws, self._starts, self._seed, self._reshuffle)

    def indices(self, positions: Indices) -> Indices:
        return self._blocks.apply(self._indices, positions)

    def _indices(self, positions: Indices) -> Indices:
        epochs = positions // self._length
        offsets = positions - epochs * self._length
        epochs *= self._reshuffle
        sources, draws = self._deal(epochs, offsets)
        indices, has_order = np.empty_like(positions), self._has_order[sources]
        uniform, own = np.flatnonzero(~has_order), np.flatnonzero(has_order)
        indices[uniform] = self._uniform(sources[uniform], epochs[uniform], draws[uniform])
        for source, places in grouped(sources[own]):
            where, order = own[places], self.draws[source].order
            if order is not None:
                indices[where] = order.indices(self._in_own_order(source, epochs[where], draws[where]))
        return indices + self._starts[sources]

    @property
    def identity(self) -> str:
        sources = ", ".join(f"{d.count} of {d.order.identity if d.order else d.length}" for d in self.draws)
        return (
            f"shuffled mix({self._length}, seed {self._seed}, reshuffle {self._reshuffle:d}, "
            f"sources {xxhash.xxh3_64_hexdigest(sources.encode())})"
        )

    def replaces(self, identity: str) -> bool:
        if self.is_uniform:
            return identity == UniformShuffle(self._length, self._seed, self._reshuffle).identity
        return identity.startswith("mix(")

    def bytes_needed(self, world_size: int) -> int:
        return sum(each.bytes_needed or 0 for each in self.draws)

    def source_positions(self, position: int) -> list[tuple[Order | None, int]]:
        return [
            (each.order, self._position_in(source, position) if each.order else 0)
            for source, each in enumerate(self.draws)
        ]

    def _position_in(self, source: int, position: int) -> int:
        """A source's rough position in its own order, when the mix is at this position."""
        epoch, offset = divmod(position, self._length)
        draw = offset * self.draws[source].count // self._length
        epochs, draws = np.array([epoch * self._reshuffle]), np.array([draw])
        return int(self._in_own_order(source, epochs, draws)[0])

    def _deal(self, epochs: Indices, offsets: Indices) -> tuple[Indices, Indices]:
        """The source at each offset, and how often the epoch has drawn from it before."""

        def divide(where: Indices, nodes: Indices, places: Indices) -> tuple[Flags, Indices]:
            firsts, totals = self._tree.firsts[nodes], self._tree.totals[nodes]
            cut = StratifiedCut(np.minimum(firsts, totals - firsts), totals)
            is_smaller, places = cut.locate(hashed(self._node_keys[nodes], epochs[where]), places)
            return is_smaller == (2 * firsts <= totals), places

        def divide_runs(
            where: Indices, nodes: Indices, lows: Indices, lengths: Indices
        ) -> tuple[Flags, Indices]:
            firsts, totals = self._tree.firsts[nodes], self._tree.totals[nodes]
            keys, is_second = hashed(self._node_keys[nodes], epochs[where]), 2 * firsts > totals
            is_smaller, below = locate_runs(np.minimum(firsts, totals - firsts), totals, keys, lows, lengths)
            return is_smaller ^ is_second.repeat(lengths), np.where(is_second, lows - below, below)

        return self._tree.descend(offsets, divide, divide_runs, epochs)

    def _uniform(self, sources: Indices, epochs: Indices, draws: Indices) -> Indices:
        lengths = self._lengths[sources]
        laps, places = np.divmod(draws, lengths)
        sizes = np.minimum(lengths, self._counts[sources] - laps * lengths)
        places = _shuffled(
            hashed(self._lap_keys[sources], epochs * self._laps[sources] + laps), sizes, places
        )
        if len(short := np.flatnonzero(sizes < lengths)):
            # Each epoch's short lap is the next stretch of one ring, until all records have had equal turns.
            lengths, sizes, epochs = lengths[short], sizes[short], epochs[short]
            keys = hashed(self._turn_keys[sources[short]], epochs // (lengths // np.gcd(lengths, sizes)))
            places[short] = _shuffled(keys, lengths, (epochs * sizes + places[short]) % lengths)
        return places

    def _in_own_order(self, source: int, epochs: Indices, draws: Indices) -> Indices:
        each = self.draws[source]
        laps, places = np.divmod(draws, each.length)
        is_short, laps = laps == each.count // each.length, epochs * each.laps + laps
        if not (each.order and each.order.is_mix):
            # Some shards are always early in a windowed order, so a short lap begins anywhere in it.
            shifts = hashed(self._turn_keys[source : source + 1], laps) % np.uint64(each.length)
            places = (places + shifts.view(np.int64) * is_short) % each.length
        return laps * each.length + places


def _shuffled(keys: Words, lengths: Indices, places: Indices) -> Indices:
    """Look each place up in the permutation of range(its length) that its key picks.

    This is the uniform shuffle's network with a grid for each element, so many sources cost as much as one.
    """
    columns = np.ceil(np.sqrt(lengths)).astype(np.int64)
    grid = (-(-lengths // columns)).view(np.uint64), columns.view(np.uint64)
    cells, where = places.view(np.uint64).copy(), np.arange(len(places))
    while len(where):  # The few cells past the length are permuted again.
        sides, own_keys = [side[where] for side in grid], keys[where]
        halves = list(np.divmod(cells[where], sides[1]))
        for number in range(_ROUNDS):
            side, other = sides[number % 2], halves[1 - number % 2].view(np.int64)
            high_bits = hashed(own_keys, other * _ROUNDS + number) >> np.uint64(32)
            moved = halves[number % 2] + (high_bits * side >> np.uint64(32))
            halves[number % 2] = np.minimum(moved, moved - side)
        cells[where] = halves[0] * sides[1] + halves[1]
        where = where[cells[where].view(np.int64) >= lengths[where]]
    # A network over a tiny grid is uneven. After a random rotation, each record is as likely at each place.
    rotations = (hashed(keys, np.array([-2])) >> np.uint64(2)).view(np.int64)
    return (cells.view(np.int64) + rotations) % lengths
