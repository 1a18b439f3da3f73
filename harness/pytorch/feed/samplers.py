"""A loader's sampler as one endless series that all ranks agree on, and that can begin anywhere."""

import itertools
import json
from collections.abc import Iterator, Sized
from typing import Any

import numpy as np
import xxhash
from torch.utils.data import RandomSampler, SequentialSampler, SubsetRandomSampler, WeightedRandomSampler

from datalayer.order.base import Order, StoredOrder
from datalayer.order.permutation import UniformShuffle
from harness.errors import HarnessError
from harness.pytorch.feed.draws import seeded
from harness.pytorch.random_state import keeping_random_state

_POSITIONS_AT_ONCE = 8192
_ITEMS_COMPARED = 4096
_STATELESS = (RandomSampler, SubsetRandomSampler, WeightedRandomSampler)


class ComputedSeries:
    """`shuffle=True` or `False`: the order of a cached dataset of this length."""

    def __init__(self, order: Order, length: int) -> None:
        self._order, self.length, self.identity = order, length, order.identity

    def first_epoch(self) -> list[Any]:
        return list(itertools.islice(self.every(1, 0), self.length))

    def every(self, step: int, start: int) -> Iterator[Any]:
        for first in itertools.count(start, step * _POSITIONS_AT_ONCE):
            yield from self._order.indices(first + step * np.arange(_POSITIONS_AT_ONCE)).tolist()


class SampledSeries:
    """Any other sampler or batch sampler. Each rank runs it an epoch at a time, with the same seeds."""

    def __init__(self, sampler: Any, role: str, seed: int) -> None:
        self._sampler, self._key = sampler, f"{seed}/{role}/order"
        self._name = f"the {role} loader's {type(sampler).__name__}"
        self._first = self._epoch(0)
        self.length = len(self._first)
        self.identity = f"sampled({digest(self._first)})"

    def first_epoch(self) -> list[Any]:
        return self._first

    def every(self, step: int, start: int) -> Iterator[Any]:
        """Call it once. A sampler that may have a state of its own runs through all earlier epochs."""
        is_stateless = type(self._sampler) in _STATELESS and self._sampler.generator is None
        first_epoch, offset = divmod(start, self.length) if is_stateless else (0, start)
        for epoch in itertools.count(first_epoch):
            items = self._epoch(epoch) if epoch else self._first
            yield from items[offset::step]
            offset = offset - len(items) if offset >= len(items) else (offset - len(items)) % step

    def _epoch(self, epoch: int) -> list[Any]:
        sampler = self._sampler
        # Workers read ahead, so this runs at another batch after a resume, and must leave no trace at all.
        with keeping_random_state(), seeded(f"{self._key}/{epoch}"):
            for each in (sampler, getattr(sampler, "sampler", ())):
                if hasattr(each, "set_epoch"):
                    each.set_epoch(epoch)
            # A batch sampler's length is often an estimate, and it may fill the same list again.
            limit = 2 * len(sampler) + 1000
            items = [item[:] if type(item) is list else item for item in itertools.islice(sampler, limit)]
        if not 0 < len(items) < limit:
            found = f"over {limit - 1:,}" if items else "no"
            raise HarnessError(
                f"{self._name} gave {found} items in epoch {epoch + 1}, but its length is {len(sampler):,}. "
                "Let each loop over it give one epoch: the harness repeats it."
            )
        return items


Series = ComputedSeries | SampledSeries


def series_of(sampler: Any, role: str, seed: int) -> Series:
    if not isinstance(sampler, Sized):
        raise HarnessError(
            f"the {role} loader's {type(sampler).__name__} has no __len__, so it may never end. Give it one, "
            "and let each loop over it give one epoch: the harness repeats it."
        )
    return _computed(sampler, role, seed) or SampledSeries(sampler, role, seed)


def _computed(sampler: Any, role: str, seed: int) -> ComputedSeries | None:
    if type(sampler) not in (SequentialSampler, RandomSampler):
        return None
    if not (length := len(sampler.data_source)):
        raise HarnessError(f"the {role} dataset is empty, but a trial needs at least one record.")
    if type(sampler) is SequentialSampler:
        return ComputedSeries(StoredOrder(length), length)
    if sampler.replacement or sampler.num_samples != length:
        return None
    seed = seed if sampler.generator is None else sampler.generator.initial_seed()
    return ComputedSeries(UniformShuffle(length, seed), length)


def digest(items: Any) -> str:
    """Enough of a list of indices to tell whether another process drew the same one."""

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else type(value).__name__

    text = json.dumps(list(itertools.islice(items, _ITEMS_COMPARED)), default=plain)
    return f"{len(items)}, {xxhash.xxh3_64_hexdigest(text.encode())}"
