"""Batches of a stream as tensors, read in a DataLoader's worker or in the main process."""

import functools
import itertools
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Dataset, get_worker_info

from datalayer.errors import UsageError
from datalayer.frameworks.nulls import refuse_nulls
from datalayer.records.selection.base import Selection
from datalayer.records.spec import Schema
from datalayer.streaming.engine import StreamEngine
from datalayer.streaming.positions import without_positions
from datalayer.streaming.read_plan import Steps, read_together
from datalayer.streaming.transforms.mapped import MappedBatch


class Request(NamedTuple):
    """All that decides a batch. So workers need to know nothing of epochs, ranks or resumes."""

    steps: Steps
    step: int


class Batches(Dataset):  # type: ignore[misc]
    """The dataset of a stream's loader. With `as_records`, a batch is a list for the user's `collate_fn`."""

    def __init__(self, stream: StreamEngine, as_records: bool, pad: Any = None) -> None:
        self.stream, self._batcher = stream, None if as_records else Batcher(stream, pad, tensors_of)
        self._due: tuple[Request, int, Iterator[Any]] | None = None
        """The request that is due, the process, and the batches from there."""

    def __len__(self) -> int:
        return len(self.stream.source)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_due": None}

    def __getitem__(self, request: Request) -> Any:
        if not isinstance(request, Request):
            raise UsageError(
                "The dataset of to_torch_loader() serves only that loader. Read single records from the "
                "DataRef, and give a DataLoader of your own stream.to_torch()."
            )
        (steps, step), worker = request, get_worker_info()
        stride, due, self._due = worker.num_workers if worker else 1, self._due, None
        if due and due[:2] == (request, os.getpid()):
            batches = due[2]
        else:
            batches = self._read(steps, range(step, steps.own_count, stride))
        batch = next(batches)
        if step + stride < steps.own_count:
            self._due = (Request(steps, step + stride), os.getpid(), batches)
        return batch

    def _read(self, steps: Steps, numbers: range) -> Iterator[Any]:
        """The batches that this process will be asked for. Reading several at once is faster."""
        stream = self.stream
        records, read = (
            1 if stream.chain else stream.records_at_once,
            functools.partial(stream.read, steps.span),
        )
        reads = read_together(map(steps.records, numbers), records, read)
        # It must not refer to this object, so that its threads end as soon as the loader is dropped.
        return itertools.chain.from_iterable(itertools.starmap(functools.partial(_cut, self._batcher), reads))


def _cut(batcher: "Batcher | None", sizes: list[int], read: Selection | MappedBatch) -> list[Any]:
    bounds = [0, *itertools.accumulate(sizes)]
    if batcher is None:
        return [read.records(slice(low, high)) for low, high in itertools.pairwise(bounds)]
    return batcher(read, bounds)


def unchanged(batch: Any) -> Any:
    return batch


def refuse_nulls_in_tensors(schema: Schema, padded: Collection[int] = ()) -> None:
    """The fields that are lists in a batch can hold None."""
    held = [number for number, field in enumerate(schema.fields) if field.stacks or number in padded]
    refuse_nulls(schema, "a PyTorch batch", held)


class Batcher:
    """Cuts reads into batches. Python objects come as a list, and other fields through `convert`."""

    def __init__(self, stream: StreamEngine, pad: Any, convert: Callable[[Any], Any]) -> None:
        self._padding, self._convert, self._skipped = stream.padding(pad), convert, int(stream.with_position)
        if not stream.chain:
            self._refuse_nulls(stream.schema)

    def __call__(self, read: Selection | MappedBatch, bounds: Iterable[int]) -> list[Any]:
        batches = []
        for selection, rows in self._padding.batches(read, bounds):
            if isinstance(read, MappedBatch):
                self._refuse_nulls(selection.schema)
            columns = [
                selection.values(number, rows)
                if field.dtype == "object"
                else self._convert(selection.column(number, rows))
                for number, field in enumerate(selection.schema.fields)
            ]
            batches.append(selection.schema.tree.build(columns))
        return batches

    def _refuse_nulls(self, schema: Schema) -> None:
        """PyTorch would take a masked array's data, and drop its mask."""
        padded = [number - self._skipped for number in self._padding.values(schema)]
        refuse_nulls_in_tensors(without_positions(schema) if self._skipped else schema, padded)


def tensors_of(value: Any) -> Any:
    """Numbers become a tensor, and values that do not stack a list. Other values stay as they are."""
    if not isinstance(value, np.ndarray | np.number | np.bool_):
        return value
    array = np.asarray(value)
    if array.dtype.hasobject:
        return [tensors_of(item) for item in array] if array.ndim else array.item()
    dtype = getattr(torch, array.dtype.name, None)
    if not isinstance(dtype, torch.dtype) or array.dtype.name in ("int2", "int4", "uint2", "uint4"):
        return value
    array = np.require(array, requirements="W")
    if array.dtype.isbuiltin == 1:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)  # bfloat16, say.
