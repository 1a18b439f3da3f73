"""Grain over an uncompressed ArrayRecord file with one record a group, as its guide advises for shuffles."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grain
from array_record.python.array_record_module import ArrayRecordWriter

from benchmarks.loaders.base import Loader
from benchmarks.loaders.packed import Packer
from benchmarks.source import Record


class Grain(Loader):
    settings = ("0 threads", "2 threads", "16 threads")
    shuffle = "uniform"

    def write(self, records: Iterator[Record]) -> None:
        writer = ArrayRecordWriter(str(self.folder / "data.array_record"), "group_size:1,uncompressed")
        for packed in map(Packer(self.workload).pack, records):
            writer.write(packed)
        writer.close()

    def read(self) -> Any:
        source, seeds = self._source(), itertools.count()

        class Epochs:
            def __iter__(_) -> Any:
                return iter(self._epoch(source, next(seeds), 0))

        return Epochs()

    def resume(self, batches: int, path: Path) -> Any:
        return self._epoch(self._source(), 0, batches)

    def _source(self) -> Any:
        # The source switches the reader's read-ahead off by itself.
        options = {"max_parallelism": "0"}
        return grain.sources.ArrayRecordDataSource(str(self.folder / "data.array_record"), options)

    def _epoch(self, source: Any, seed: int, first_batch: int) -> Any:
        threads = int(self.setting.split()[0])
        shuffled = grain.MapDataset.source(source).shuffle(seed)
        batches = shuffled.batch(self.workload.batch_size, batch_fn=Packer(self.workload).unpack)
        return batches[first_batch:].to_iter_dataset(grain.ReadOptions(threads, 2 * threads))
