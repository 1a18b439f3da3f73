"""Hugging Face datasets: a mapped Arrow file, read as Arrow tables, which is its cheapest format."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import torch.utils.data  # noqa: F401  An iterable dataset would import it while the clock runs.

from benchmarks.loaders.base import Loader
from benchmarks.source import Batch, Record, pad
from benchmarks.workloads import Column

_SHARDS = 64


class HuggingFace(Loader):
    settings = ("indices", "iterable")
    shuffle = f"uniform with indices; as an iterable, {_SHARDS} shards and then a buffer"

    def write(self, records: Iterator[Record]) -> None:
        columns = self.workload.columns
        # Arrays go in as bytes: as Array2D or List features they are written and read many times slower.
        arrays = [column.name for column in columns if column.shape or column.is_padded]
        features = {c.name: datasets.Value(c.dtype if c.is_scalar else "large_binary") for c in columns}

        def rows() -> Iterator[Record]:
            return (record | {name: record[name].tobytes() for name in arrays} for record in records)

        with datasets.arrow_writer.ArrowWriter(
            features=datasets.Features(features),
            path=str(self.folder / "data.arrow"),
            writer_batch_size=max(self.workload.shuffle_buffer // 10, self.workload.batch_size),
        ) as writer:
            for row in rows():
                writer.write(row)
            writer.finalize()

    def read(self) -> Any:
        dataset, seeds = self._open(), itertools.count()

        class Epochs:
            def __iter__(_) -> Iterator[Batch]:
                return self._epoch(dataset, next(seeds))

        return Epochs()

    def resume(self, batches: int, path: Path) -> Iterator[Batch]:
        rest = range(batches * self.workload.batch_size, self.workload.count)
        return self._batches(self._open().shuffle(0, keep_in_memory=True).select(rest, keep_in_memory=True))

    def _open(self) -> Any:
        return datasets.Dataset.from_file(str(self.folder / "data.arrow"))

    def _epoch(self, dataset: Any, seed: int) -> Iterator[Batch]:
        if self.setting == "indices":
            return self._batches(dataset.shuffle(seed, keep_in_memory=True))
        iterable = dataset.to_iterable_dataset(_SHARDS).with_format("arrow")
        return self._batches(iterable.shuffle(seed, buffer_size=self.workload.shuffle_buffer))

    def _batches(self, dataset: Any) -> Iterator[Batch]:
        for table in dataset.with_format("arrow").iter(self.workload.batch_size):
            yield {column.name: _to_numpy(column, table[column.name]) for column in self.workload.columns}


def _to_numpy(column: Column, chunks: Any) -> Any:
    if column.is_scalar or column.dtype == "bytes":
        return chunks.to_numpy()
    array = chunks.combine_chunks()
    bounds = np.frombuffer(array.buffers()[1], np.int64)[array.offset : array.offset + len(array) + 1]
    flat = np.frombuffer(array.buffers()[2], np.uint8)[bounds[0] : bounds[-1]].view(column.dtype)
    return flat.reshape(-1, *column.shape) if column.shape else pad(flat, np.diff(bounds) // flat.itemsize)
