"""Tells whether an epoch gave the source's records, in whatever order and batches."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from benchmarks import page_cache
from benchmarks.errors import BenchmarkError
from benchmarks.targets.source import Batch, Source
from benchmarks.targets.workloads import Column, Workload


def generate_with_hashes(workload: Workload, root: Path) -> None:
    """Write the source in a new folder. That gets its name last, so that a kept one is complete."""
    root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root.parent) as parent:
        source = Source(workload, Path(parent, "root"))
        source.generate()
        np.save(source.folder / "hashes.npy", record_hashes(workload, source.batches()))
        page_cache.flush(source.folder)
        source.folder.parent.rename(root)


def check_epoch(found: Any, stored: Any, count: int, different: int) -> None:
    """Both arrays are hashes of records. No two records of a workload are the same."""
    distinct = np.unique(found)
    if strangers := np.count_nonzero(~np.isin(distinct, stored, assume_unique=True)):
        raise BenchmarkError(f"An epoch gave {strangers:,} records that were never stored.")
    if (len(found), len(distinct)) != (count, different):
        raise BenchmarkError(
            f"An epoch gave {len(found):,} records, {len(distinct):,} of them different, but should give "
            f"{count:,} and {different:,}."
        )


def record_hashes(workload: Workload, batches: Iterable[Batch]) -> Any:
    hashes = []
    for batch in batches:
        fixed = [_rows(column, batch[column.name]) for column in workload.columns if column.shape is not None]
        varying = [
            _strings(column, batch[column.name]) for column in workload.columns if column.shape is None
        ]
        for pieces in zip(np.concatenate(fixed, axis=1), *varying, strict=True):
            hashes.append(xxhash.xxh3_64_intdigest(b"".join(pieces)))
    return np.array(hashes, np.uint64)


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
