"""Tells whether two passes gave the same records, in whatever order and batches."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xxhash

from benchmarks.errors import BenchmarkError
from benchmarks.source import Batch
from benchmarks.workloads import Column, Workload


def checksum(workload: Workload, batches: Iterable[Batch]) -> str:
    """A sum of the records' hashes, because under XOR a repeated pair would vanish."""
    total = 0
    for batch in batches:
        fixed = [_rows(column, batch[column.name]) for column in workload.columns if column.shape is not None]
        varying = [
            _strings(column, batch[column.name]) for column in workload.columns if column.shape is None
        ]
        for pieces in zip(np.concatenate(fixed, axis=1), *varying, strict=True):
            total += xxhash.xxh3_128_intdigest(b"".join(pieces))
    return f"{total % 2**128:032x}"


def _rows(column: Column, values: Any) -> Any:
    array = _typed(column, values)
    if array.shape[1:] != column.shape:
        raise BenchmarkError(f"{column.name} came with shape {array.shape[1:]}, but has {column.shape}.")
    return array.reshape(len(array), -1).view(np.uint8)


def _strings(column: Column, values: Any) -> list[bytes]:
    if not column.is_padded:
        return list(values.numpy() if hasattr(values, "numpy") else values)
    array = _typed(column, values)
    return [row[:length].tobytes() for row, length in zip(array, np.count_nonzero(array, 1), strict=True)]


def _typed(column: Column, values: Any) -> Any:
    array = np.ascontiguousarray(values)
    if array.dtype != column.dtype:
        raise BenchmarkError(f"{column.name} came as {array.dtype}, but is {column.dtype}.")
    return array
