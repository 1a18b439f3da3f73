"""Hugging Face datasets: a mapped Arrow file, read as Arrow tables, which is its cheapest format.

With "indices" its shuffle is uniform. As an "iterable" it shuffles 64 shards, and then a buffer. Encoded
files come as an array of `bytes` objects, as datalayer's NumPy batches have them. It makes no tensors.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import datasets
import numpy as np
import torch.utils.data  # noqa: F401  An iterable dataset would import it while the clock runs.

from benchmarks.targets.loaders.base import Loader
from benchmarks.targets.source import Batch, Record, pad
from benchmarks.targets.workloads import Column

_SHARDS = 64


class HuggingFace(Loader):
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

    def epochs(self) -> Iterator[Iterable[Batch]]:
        dataset = datasets.Dataset.from_file(str(self.folder / "data.arrow"))
        return (self._epoch(dataset, seed) for seed in itertools.count())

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
