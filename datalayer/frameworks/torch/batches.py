"""Reads the batches of a stream's loader, in the main process or in a DataLoader's worker.

A round trip to a worker costs far more than a small batch does. So a worker is asked for several at once.
"""

import functools
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from torch.utils.data import Dataset, get_worker_info

from datalayer.errors import UsageError
from datalayer.frameworks.torch.shared_memory import Sender
from datalayer.frameworks.torch.tensors import Batcher, FlatBatch, tensor_batch
from datalayer.records.selection.base import Selection
from datalayer.streaming.engine import StreamEngine
from datalayer.streaming.read_plan import Batches, Steps, grouped_reads
from datalayer.streaming.transforms.mapped import MappedBatch


class Request(NamedTuple):
    """All that decides some batches. So workers need to know nothing of epochs, ranks or resumes."""

    steps: Steps
    numbers: range
    """The steps that are asked for."""
    group_size: int | None
    """How many steps the later requests have. With None, the answer is one batch, and not a list of them."""

    def with_later(self, workers: int = 1) -> Iterator["Request"]:
        """This request, and those that the same worker gets after it."""
        steps, size = self.steps, self.group_size or 1
        yield self
        for first in range(self.numbers.stop + (workers - 1) * size, steps.own_count, workers * size):
            yield Request(steps, range(first, min(first + size, steps.own_count)), self.group_size)


def requests(steps: Steps, group_size: int | None, first: int = 0) -> Iterator[Request]:
    """The first is for one batch, so that it comes soon."""
    has_steps = first < steps.own_count
    return Request(steps, range(first, first + 1), group_size).with_later() if has_steps else iter(())


class LoaderDataset(Dataset):  # type: ignore[misc]
    """With `as_records`, a batch is a list for the user's `collate_fn`."""

    def __init__(self, stream: StreamEngine, as_records: bool, pad: Any = None) -> None:
        self.stream, self._batcher = stream, None if as_records else Batcher(stream, pad)
        self._due: tuple[Request, Iterator[Request], Iterator[Any]] | None = None
        """In a worker: the request that is due, the later ones, and their batches."""
        self._sender: Sender | None = None

    def __len__(self) -> int:
        return len(self.stream.source)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_due": None, "_sender": None}

    def __getitem__(self, request: Request) -> Any:
        if not isinstance(request, Request):
            raise UsageError(
                "The dataset of to_torch_loader() serves only that loader. Read single records from the "
                "DataRef, and give a DataLoader of your own stream.to_torch()."
            )
        workers, due, self._due = get_worker_info().num_workers, self._due, None
        if due and due[0] == request:
            _, later, batches = due
        else:
            later = itertools.islice(request.with_later(workers), 1, None)
            batches = self._read(request, workers)
        found = list(itertools.islice(batches, len(request.numbers)))
        if following := next(later, None):
            self._due = following, later, batches
        if request.group_size is None:
            return tensor_batch(*found[0]) if self._batcher else found[0]
        self._sender = self._sender or Sender()
        return self._sender.message(_tensor_batches, found)

    def group_size(self, batch_size: int, is_for_workers: bool = True) -> int | None:
        """How many batches to read at once. A `collate_fn` gets them one by one."""
        if self._batcher is None:
            return None
        stream, padding = self.stream, self._batcher.padding
        records = stream.plan_ahead(batch_size, False, padding).records_per_read
        if is_for_workers and not stream.chain:
            # Each has several groups waiting. Padding can make one far larger than its stored records.
            is_padded = bool(padding.values(stream.schema))
            records = min(records, stream.records_at_once if is_padded else stream.records_ahead)
        return max(1, records // batch_size)

    def without_workers(self, steps: Steps) -> Iterator[Any]:
        """The batches of a pass. They become tensors here, since a thread would need the GIL for that."""
        size, step = self.group_size(steps.batch_size, is_for_workers=False), 0
        while first := next(requests(steps, size, step), None):
            pid = os.getpid()
            for batch in self._read(first, 1):
                yield tensor_batch(*batch) if self._batcher else batch
                step += 1
                if os.getpid() != pid:  # The threads that read ahead are not in this child.
                    break

    def _read(self, first: Request, workers: int) -> Iterator[Any]:
        """The batches of a request and the later ones. Nothing refers to this object, so no cycle forms."""
        stream, steps = self.stream, first.steps
        numbers = (request.numbers for request in first.with_later(workers))
        reads: Iterable[Batches] = map(functools.partial(_read_of, steps), numbers)
        if first.group_size is None and not stream.chain:
            reads = grouped_reads((read.steps for read in reads), stream.records_at_once)
        make = functools.partial(self._batcher, pool=stream.buffers) if self._batcher else _record_lists
        on_demand = self._batcher is None or self._batcher.gives_objects
        return stream.make_ahead(steps.span, reads, make, on_demand=on_demand)


def _read_of(steps: Steps, numbers: range) -> Batches:
    first = steps.before(numbers.start)
    records = steps.span.steps(first, steps.before(numbers.stop) - first)
    return Batches(records, [*(steps.before(number) - first for number in numbers), len(records)])


def _record_lists(read: Selection | MappedBatch, bounds: list[int]) -> Iterator[list[Any]]:
    return (read.records(slice(low, high)) for low, high in itertools.pairwise(bounds))


def _tensor_batches(batches: list[FlatBatch]) -> list[Any]:
    return list(itertools.starmap(tensor_batch, batches))
