"""Cuts a read into batches, and makes tensors of their fields."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from datalayer.frameworks.nulls import refuse_nulls
from datalayer.records.nesting import Node
from datalayer.records.selection.base import Selection
from datalayer.records.selection.buffers import BufferPool
from datalayer.records.spec import Schema
from datalayer.streaming.engine import StreamEngine
from datalayer.streaming.positions import without_positions
from datalayer.streaming.transforms.mapped import MappedBatch

FlatBatch = tuple[Node, Sequence[Any]]
"""A batch's nesting, and its fields in NumPy."""

_COMMON_DTYPES = frozenset(map(np.dtype, "?bBhilefd"))


def unchanged(batch: Any) -> Any:
    return batch


def refuse_nulls_in_tensors(schema: Schema, padded: Collection[int] = ()) -> None:
    """The fields that are lists in a batch can hold None."""
    held = [number for number, field in enumerate(schema.fields) if field.stacks or number in padded]
    refuse_nulls(schema, "a PyTorch batch", held)


class Batcher:
    """Cuts reads into batches. Python objects come as a list, and other fields as in a NumPy batch."""

    def __init__(self, stream: StreamEngine, pad: Any) -> None:
        self.padding, self._skipped = stream.padding(pad), int(stream.with_position)
        self.gives_objects = stream.gives_objects(self.padding)
        if not stream.chain:
            self._refuse_nulls(stream.schema)

    def __call__(
        self, read: Selection | MappedBatch, bounds: list[int], pool: BufferPool | None = None
    ) -> Iterator[FlatBatch]:
        """After a transform, the read must be one batch."""
        selection = self.padding.over(read)
        schema = selection.schema
        if isinstance(read, MappedBatch):
            self._refuse_nulls(schema)
        selection.preload(range(len(schema.fields)))
        columns = [_columns(selection, field, bounds, pool) for field in range(len(schema.fields))]
        return zip(itertools.repeat(schema.tree), zip(*columns, strict=True))

    def _refuse_nulls(self, schema: Schema) -> None:
        """PyTorch would take a masked array's data, and drop its mask."""
        padded = [number - self._skipped for number in self.padding.values(schema)]
        refuse_nulls_in_tensors(without_positions(schema) if self._skipped else schema, padded)


def _columns(selection: Selection, field: int, bounds: list[int], pool: BufferPool | None) -> Iterable[Any]:
    if selection.schema.fields[field].dtype == "object":
        return (selection.values(field, slice(low, high)) for low, high in itertools.pairwise(bounds))
    return selection.columns(field, bounds, pool)


def tensor_batch(tree: Node, fields: Sequence[Any]) -> Any:
    return tree.build(list(map(tensors_of, fields)))


def tensors_of(value: Any) -> Any:
    """Numbers become a tensor, and values that do not stack a list. Other values stay as they are."""
    if type(value) is np.ndarray and value.dtype in _COMMON_DTYPES and value.flags.writeable:
        return torch.from_numpy(value)  # The general way takes several times as long.
    if not isinstance(value, np.ndarray | np.number | np.bool_):
        return value
    array = np.asarray(value)
    if array.dtype.hasobject:
        items = array.tolist() if array.ndim == 1 else array
        if array.ndim == 1 and set(map(type, items)) <= {str, bytes}:
            return items
        return list(map(tensors_of, items)) if array.ndim else array.item()
    dtype = getattr(torch, array.dtype.name, None)
    if not isinstance(dtype, torch.dtype) or array.dtype.name in ("int2", "int4", "uint2", "uint4"):
        return value
    array = np.require(array, requirements="W")
    if array.dtype.isbuiltin == 1:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)  # bfloat16, say.
