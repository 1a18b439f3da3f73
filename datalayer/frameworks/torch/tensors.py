"""Batches of a stream as tensors, read in a DataLoader's worker or in the main process."""

import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Dataset, get_worker_info

from datalayer.errors import UsageError
from datalayer.frameworks.nulls import refuse_nulls
from datalayer.records.selection.base import Selection
from datalayer.records.spec import Schema
from datalayer.streaming.engine import StreamEngine
from datalayer.streaming.read_plan import Steps
from datalayer.streaming.transforms.mapped import MappedBatch


class Request(NamedTuple):
    """All that decides a batch. So workers need to know nothing of epochs, ranks or resumes."""

    steps: Steps
    step: int


class Batches(Dataset):  # type: ignore[misc]
    """The dataset of a stream's loader. With `as_records`, a batch is a list for the user's `collate_fn`."""

    def __init__(self, stream: StreamEngine, as_records: bool) -> None:
        if not as_records and not stream.chain:
            refuse_nulls_in_tensors(stream.source.schema)
        self.stream, self._as_records = stream, as_records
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
        rows = slice(0, mapped.count)
        return mapped.records(rows) if self._as_records else _batch(mapped, rows, tensors_of)

    def _read_from(self, request: Request) -> dict[Request, Any]:
        """This batch and the next few that this process will be asked for: one read is faster than many."""
        steps, first = request
        worker = get_worker_info()
        stride = worker.num_workers if worker else 1
        at_once = 1 if first < stride else max(1, self.stream.records_at_once // steps.batch_size)
        records = {step: steps.records(step) for step in range(first, steps.own_count, stride)[:at_once]}
        selection = self.stream.select_at(steps.span, np.concatenate(list(records.values())))
        ready, low = {}, 0
        for step, numbers in records.items():
            rows, low = slice(low, low + len(numbers)), low + len(numbers)
            ready[Request(steps, step)] = (
                selection.records(rows) if self._as_records else _batch(selection, rows, tensors_of)
            )
        return ready


def unchanged(batch: Any) -> Any:
    return batch


def refuse_nulls_in_tensors(schema: Schema) -> None:
    """The fields that are lists in a batch can hold None."""
    refuse_nulls(schema, "a PyTorch batch", lambda field: field.stacks)


def numpy_batch(selection: Selection | MappedBatch, rows: slice) -> Any:
    return _batch(selection, rows, unchanged)


def _batch(selection: Selection | MappedBatch, rows: slice, convert: Callable[[Any], Any]) -> Any:
    """Python objects come as a list, and untouched."""
    if isinstance(selection, MappedBatch):
        selection, rows = selection.collated(rows)
        refuse_nulls_in_tensors(selection.schema)
    columns = [
        selection.values(number, rows) if field.dtype == "object" else convert(selection.column(number, rows))
        for number, field in enumerate(selection.schema.fields)
    ]
    return selection.schema.tree.build(columns)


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
