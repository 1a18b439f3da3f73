"""Grain over an uncompressed ArrayRecord file with one record a group, as its guide advises for shuffles.

It reads with threads. Its worker processes are not tried: they are spawned, and take seconds to start.
"""

import itertools

import grain
from array_record.python.array_record_module import ArrayRecordWriter

from benchmarks.whole.jobs.base import CORES
from benchmarks.whole.loaders.base import Epochs, Loader, Setting
from benchmarks.whole.loaders.data_loaders import tensors


class Grain(Loader):
    def settings(self) -> list[Setting]:
        return [{"threads": threads} for threads in (*self.job.workers, 2 * CORES)]

    def shuffle(self, setting: Setting) -> str:
        return "uniform"

    def write(self) -> None:
        writer = ArrayRecordWriter(str(self.folder / "data.array_record"), "group_size:1,uncompressed")
        for record in self.job.records():
            writer.write(record)
        writer.close()

    def read(self, threads: int) -> Epochs:
        job, path = self.job, str(self.folder / "data.array_record")
        # The source switches the reader's read-ahead off by itself.
        source = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(path, {"max_parallelism": "0"}))
        dataset = source.shuffle(0).repeat().batch(job.batch_size, batch_fn=job.collate)
        batches = map(tensors, dataset.to_iter_dataset(grain.ReadOptions(threads, 2 * threads)))
        return (itertools.islice(batches, job.count // job.batch_size) for _ in itertools.count())
