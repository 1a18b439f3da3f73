"""A workload's records, generated once and mapped by every process that builds from them."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.targets.workloads import Column, Workload

Record = dict[str, Any]
Batch = dict[str, Any]


class Source:
    def __init__(self, workload: Workload, root: Path) -> None:
        self.workload, self.folder = workload, root / "source"

    def generate(self) -> None:
        self.folder.mkdir(parents=True)
        generated = self.workload.generate(self.workload.count, np.random.default_rng(0))
        for column in self.workload.columns:
            values = generated[column.name]
            if column.shape is None:
                np.save(self.folder / f"{column.name}.bounds.npy", np.cumsum([0, *map(len, values)]))
                values = np.frombuffer(b"".join(values), column.dtype if column.is_padded else np.uint8)
            np.save(self.folder / f"{column.name}.npy", values)

    def array(self, name: str) -> Any:
        return np.asarray(np.load(self.folder / f"{name}.npy", mmap_mode="r"))

    def records(self, low: int = 0, high: int | None = None) -> Iterator[Record]:
        high = self.workload.count if high is None else high
        names = [column.name for column in self.workload.columns]
        rows = zip(*(self._values(column, low, high) for column in self.workload.columns), strict=True)
        return map(dict, map(zip, itertools.repeat(names), rows))

    def batches(self) -> Iterator[Batch]:
        return (collate(self.workload, run) for run in runs(self.records(), self.workload.batch_size))

    def _values(self, column: Column, low: int, high: int) -> Iterator[Any]:
        array = self.array(column.name)
        if column.shape is not None:
            rows: Iterator[Any] = iter(array[low:high])
            return rows
        bounds = self.array(f"{column.name}.bounds")[low : high + 1].tolist()
        pieces = map(array.__getitem__, map(slice, bounds, bounds[1:]))
        return pieces if column.is_padded else map(np.ndarray.tobytes, pieces)


def runs(records: Iterator[Record], length: int) -> Iterator[list[Record]]:
    while run := list(itertools.islice(records, length)):
        yield run


def collate(workload: Workload, records: Sequence[Record]) -> Batch:
    return {column.name: stack(column, [r[column.name] for r in records]) for column in workload.columns}


def stack(column: Column, values: Sequence[Any]) -> Any:
    """One column of a batch. An array may also be given as its bytes."""
    if column.is_scalar:
        return np.array(values, column.dtype)
    if column.dtype == "bytes":
        return values
    flat = np.frombuffer(b"".join(values), column.dtype)
    if column.shape is not None:
        return flat.reshape(len(values), *column.shape)
    return pad(flat, np.array([memoryview(value).nbytes for value in values]) // flat.itemsize)


def pad(flat: Any, lengths: Any) -> Any:
    padded = np.zeros((len(lengths), lengths.max()), flat.dtype)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = flat
    return padded
