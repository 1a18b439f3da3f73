"""The batches of a `harness.pytorch.DataLoader`. Only those that a rank trains on are ever loaded."""

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch.utils.data import BatchSampler, Subset, TensorDataset, default_collate
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from datalayer.frameworks.torch.tensors import unchanged
from harness.job.spec import Slot
from harness.pytorch.feed.draws import RecordSeeds, seeded
from harness.pytorch.feed.samplers import digest, series_of
from harness.pytorch.feed.source import stop_iteration_error
from harness.pytorch.feed.workers import worker_options

# Keeps apart the seeds of the records in two batches of a batch sampler.
_MAX_BATCH_SIZE = 2**32


class Request(NamedTuple):
    """One batch: what to ask the dataset for, and the positions that seed the records' draws."""

    indices: Any
    first_position: int
    step: int = 1
    epoch: int | None = None


class _SeedingIndices(list[Any]):
    """Seeds the generators as each index is taken, and then for the `collate_fn`."""

    def __init__(self, indices: Iterable[Any], request: Request, seeds: RecordSeeds) -> None:
        super().__init__(indices)
        self._request, self._seeds = request, seeds

    def __iter__(self) -> Iterator[Any]:
        first, step = self._request.first_position, self._request.step
        for position, index in zip(itertools.count(first, step), super().__iter__()):
            self._seeds.seed(position)
            yield index
        self._seeds.seed(f"batch {first}")


class _Batches:
    """Loads the batch of a request, in the rank or in a worker."""

    def __init__(self, loader: Any, key: str) -> None:
        self._collates = loader.batch_sampler is not None
        self._key, self._seeds = key, RecordSeeds(key)
        self.users_dataset = loader.dataset
        self._epoch: int | None = None
        # One subset of another takes all its indices before the first record, which would seed only once.
        inner, self.subsets = loader.dataset, list[Sequence[int]]()
        while type(inner) is Subset and self._collates:
            self.subsets.append(inner.indices)
            inner = inner.dataset
        self.inner = inner
        self._fetcher = _MapDatasetFetcher(inner, self._collates, loader.collate_fn, False)
        is_plain = type(inner) is TensorDataset and self._collates and loader.collate_fn is default_collate
        self._plain = inner if is_plain and all(map(_is_dense, inner.tensors)) else None

    def __getitem__(self, request: Request) -> Any:
        if request.epoch != self._epoch:
            self._epoch = request.epoch
            if hasattr(self.inner, "set_epoch"):
                with seeded(f"{self._key}/epoch {request.epoch}"):
                    self.inner.set_epoch(request.epoch)
        indices = request.indices
        for subset in self.subsets:
            indices = [subset[index] for index in indices]
        if self._plain is not None and all(type(index) is int and index >= 0 for index in indices):
            # Nothing draws here, and one gather gives the batch that stacking the rows would.
            rows = torch.tensor(indices, dtype=torch.int64, device="cpu")
            return [tensor.index_select(0, rows) for tensor in self._plain.tensors]
        try:
            return self._seeds.run(self._load, indices, request)
        except StopIteration as error:
            raise stop_iteration_error() from error

    def _load(self, indices: Any, request: Request) -> Any:
        if self._seeds.are_needed:
            self._seeds.seed(f"batch {request.first_position}")
            indices = _SeedingIndices(indices, request, self._seeds) if self._collates else indices
        return self._fetcher.fetch(indices)


def _is_dense(tensor: Any) -> bool:
    return type(tensor) is torch.Tensor and tensor.is_cpu and tensor.layout is torch.strided


class MapStyleSource:
    """Shares out records, unless the loader has a batch sampler of its own or `batch_size=None`."""

    def __init__(self, loader: Any, role: str, seed: int) -> None:
        self._loader, self._key = loader, f"{seed}/{role}"
        self._batches = _Batches(loader, self._key)
        self._passes: dict[Slot, Iterable[Any]] = {}
        sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        self.batch_size: int | None = None
        self.drops_last = False
        if type(loader.batch_sampler) is BatchSampler:
            sampler, self.batch_size, self.drops_last = sampler.sampler, sampler.batch_size, sampler.drop_last
        self._series = series_of(sampler, role, seed)
        self.length = self._series.length
        self.read_ahead = {"sampler": sampler, "dataset": self._batches.inner}
        self.identity = " of ".join([self._series.identity, *map(digest, self._batches.subsets)])

    def endless(self, position: int, slot: Slot) -> Iterator[Any]:
        first = position + slot.rank
        items = self._series.every(slot.size, first)
        if size := self.batch_size:
            positions = itertools.count(first, size * slot.size)
            requests = (
                Request(list(itertools.islice(items, size)), at, slot.size, (at - slot.rank) // self.length)
                for at in positions
            )
        else:
            positions = itertools.count(first, slot.size)
            requests = (
                Request(item, at * _MAX_BATCH_SIZE, 1, (at - slot.rank) // self.length)
                for at, item in zip(positions, items, strict=True)
            )
        return iter(self._loading(requests, f"{self._key}/{first}"))

    def sizes(self, slot: Slot) -> list[int | None]:
        # Without a batch sampler, a list of indices is a batch too, but a tuple is one index.
        kind = list if self._loader.batch_sampler is None else Sized
        return [len(each.indices) if isinstance(each.indices, kind) else None for each in self._share(slot)]

    def one_pass(self, slot: Slot) -> Iterator[Any]:
        if not (requests := self._share(slot)):
            return iter(())
        if slot not in self._passes or not self._loader.persistent_workers:
            self._passes[slot] = self._loading(requests, f"{self._key}/{slot.rank}")
        return iter(self._passes[slot])

    def close(self) -> None:
        self._passes.clear()

    def _share(self, slot: Slot) -> list[Request]:
        return self._first_epoch[slot.rank :: slot.size]

    @cached_property
    def _first_epoch(self) -> list[Request]:
        items = self._series.first_epoch()
        if not (size := self.batch_size):
            return [Request(item, at * _MAX_BATCH_SIZE) for at, item in enumerate(items)]
        stop = len(items) - len(items) % size if self.drops_last else len(items)
        return [Request(items[at : at + size], at) for at in range(0, stop, size)]

    def _loading(self, requests: Iterable[Request], key: str) -> Iterable[Any]:
        if not self._loader.num_workers and not self._loader.pin_memory:
            return map(self._batches.__getitem__, requests)
        options = worker_options(self._loader, key)
        loader: Iterable[Any] = torch.utils.data.DataLoader(
            self._batches, batch_size=None, sampler=requests, collate_fn=unchanged, **options
        )
        return loader
