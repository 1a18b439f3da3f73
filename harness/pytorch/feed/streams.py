"""The batches of a cached dataset's `to_torch_loader`, which the harness reads from any position."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from datalayer.frameworks.torch.batches import LoaderDataset, Request
from datalayer.frameworks.torch.iterators import batches_of
from datalayer.frameworks.torch.loader import StepSampler, StreamLoader
from datalayer.frameworks.torch.tensors import unchanged
from datalayer.order.base import Span
from datalayer.streaming.read_plan import Steps
from harness.job.spec import Slot
from harness.pytorch.feed.draws import seeded
from harness.pytorch.feed.source import stop_iteration_error
from harness.pytorch.feed.workers import worker_options


class _RecordsWithPosition(LoaderDataset):
    """Gives each batch's first position with its records, so that a `collate_fn` can be seeded."""

    def __getitem__(self, request: Request) -> Any:
        return _first_position(request.steps, request.numbers.start), super().__getitem__(request)

    def without_workers(self, steps: Steps) -> Iterator[Any]:
        for step, records in enumerate(super().without_workers(steps)):
            yield _first_position(steps, step), records


def _first_position(steps: Steps, step: int) -> int:
    return steps.position(step) + steps.span.rank


class _SeededCollation:
    def __init__(self, collate_fn: Callable[[list[Any]], Any], key: str) -> None:
        self._collate_fn, self._key = collate_fn, key

    def __call__(self, positioned: tuple[int, list[Any]]) -> Any:
        position, records = positioned
        try:
            with seeded(f"{self._key}/batch {position}"):
                return self._collate_fn(records)
        except StopIteration as error:
            raise stop_iteration_error() from error


class StreamSource:
    """Reads through a loader of its own, so that the user's loops over theirs move nothing."""

    def __init__(self, loader: StreamLoader, role: str, seed: int) -> None:
        self._loader, self._key = loader, f"{seed}/{role}"
        self._own_loader: StreamLoader | None = None
        self.identity = loader.stream.order.identity
        self.length = len(loader.stream.ref)
        self.batch_size: int | None = loader.batch_size
        self.drops_last: bool = loader.drop_last
        self.read_ahead: dict[str, Any] = {}

    def endless(self, position: int, slot: Slot) -> Iterator[Any]:
        return self._batches(Steps(Span(position, None, slot.rank, slot.size), self._loader.batch_size))

    def sizes(self, slot: Slot) -> list[int | None]:
        steps = self._share(slot)
        bounds = [min(steps.before(step), steps.span.count) for step in range(steps.own_count + 1)]
        return [high - low for low, high in itertools.pairwise(bounds)]

    def one_pass(self, slot: Slot) -> Iterator[Any]:
        steps = self._share(slot)
        return self._batches(steps) if steps.own_count else iter(())

    def close(self) -> None:
        self._own_loader = None

    def _share(self, slot: Slot) -> Steps:
        return Steps(Span(0, self.length, slot.rank, slot.size), self._loader.batch_size, self.drops_last)

    def _batches(self, steps: Steps) -> Iterator[Any]:
        loader, stream = self._loader, self._loader.stream
        stream.lookahead.require_room(steps.span.world_size)
        if self._own_loader is None or not loader.persistent_workers:
            dataset, collate_fn = loader.dataset, loader.collate_fn
            if collate_fn is not unchanged:
                dataset = _RecordsWithPosition(stream, as_records=True)
                collate_fn = _SeededCollation(collate_fn, self._key)
            sampler = StepSampler(stream, loader.batch_size, loader.drop_last)
            options = worker_options(loader, f"{self._key}/{_first_position(steps, 0)}")
            self._own_loader = StreamLoader(dataset, sampler, collate_fn=collate_fn, **options)
        return batches_of(self._own_loader, steps)
