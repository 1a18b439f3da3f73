"""Batches of a stream as tensors, read in a DataLoader's worker or in the main process."""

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
from datalayer.streaming.read_plan import Steps
from datalayer.streaming.transforms.mapped import MappedBatch


class Request(NamedTuple):
    """All that decides a batch. So workers need to know nothing of epochs, ranks or resumes."""

    steps: Steps
    step: int


class Batches(Dataset):  # type: ignore[misc]
    """The dataset of a stream's loader. With `as_records`, a batch is a list for the user's `collate_fn`."""

    def __init__(self, stream: StreamEngine, as_records: bool, pad: Any = None) -> None:
        self.stream, self._batcher = stream, None if as_records else Batcher(stream, pad, tensors_of)
        self._ready: dict[Request, Any] = {}
        self._mapped: tuple[Request, int, Iterator[Any]] | None = None
        """For a stream with transforms: the request that is due, the process, and the batches from there."""

    def __len__(self) -> int:
        return len(self.stream.source)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ready": {}, "_mapped": None}

    def __getitem__(self, request: Request) -> Any:
        if not isinstance(request, Request):
            raise UsageError(
                "The dataset of to_torch_loader() serves only that loader. Read single records from the "
                "DataRef, and give a DataLoader of your own stream.to_torch()."
            )
        if self.stream.chain:
            return self._next_mapped(request)
        if request not in self._ready:
            self._ready = self._read_from(request)
        return self._ready.pop(request)

    def _next_mapped(self, request: Request) -> Any:
        (steps, step), worker = request, get_worker_info()
        stride, due, self._mapped = worker.num_workers if worker else 1, self._mapped, None
        if due and due[:2] == (request, os.getpid()):
            batches = due[2]
        else:
            batches = self.stream.read(steps.span, map(steps.records, range(step, steps.own_count, stride)))
        mapped = next(batches)
        if step + stride < steps.own_count:
            self._mapped = (Request(steps, step + stride), os.getpid(), batches)
        return self._batches(mapped, [0, mapped.count])[0]

    def _read_from(self, request: Request) -> dict[Request, Any]:
        """This batch and the next few that this process will be asked for: one read is faster than many."""
        steps, first = request
        worker = get_worker_info()
        stride = worker.num_workers if worker else 1
        at_once = 1 if first < stride else max(1, self.stream.records_at_once // steps.batch_size)
        records = {step: steps.records(step) for step in range(first, steps.own_count, stride)[:at_once]}
        selection = self.stream.select_at(steps.span, np.concatenate(list(records.values())))
        batches = self._batches(selection, [0, *itertools.accumulate(map(len, records.values()))])
        return {Request(steps, step): batch for step, batch in zip(records, batches, strict=True)}

    def _batches(self, read: Selection | MappedBatch, bounds: list[int]) -> list[Any]:
        if self._batcher is None:
            return [read.records(slice(low, high)) for low, high in itertools.pairwise(bounds)]
        return self._batcher(read, bounds)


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
