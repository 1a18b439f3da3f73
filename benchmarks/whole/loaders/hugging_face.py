"""Hugging Face datasets: a mapped Arrow file, read as Arrow tables, which is its cheapest format."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import datasets
import pyarrow as pa
from torch.utils.data import IterableDataset, get_worker_info

from benchmarks.whole.jobs.base import Batch, Job
from benchmarks.whole.loaders.base import Epochs, Loader, Setting
from benchmarks.whole.loaders.data_loaders import epochs_of, sampled_epochs, unchanged

_SHARDS = 64


class HuggingFace(Loader):
    def settings(self) -> list[Setting]:
        return [{"kind": kind} | each for each in super().settings() for kind in ("indices", "iterable")]

    def shuffle(self, setting: Setting) -> str:
        buffered = f"{_SHARDS} shards, then a buffer of {self.job.shuffle_buffer:,}"
        return "uniform" if setting["kind"] == "indices" else buffered

    def write(self) -> None:
        with datasets.arrow_writer.ArrowWriter(path=str(self.folder / "data.arrow")) as writer:
            for run in self.job.runs(1_000):
                writer.write_table(pa.table({"record": run}))
            writer.finalize()

    def read(self, kind: str, workers: int) -> Epochs:
        job, dataset = self.job, datasets.Dataset.from_file(str(self.folder / "data.arrow"))
        if kind == "indices":
            tables = dataset.with_format("arrow")
            return sampled_epochs(job, lambda indices: _collate(job, tables[indices]), workers)
        return epochs_of(_Batches(job, dataset), workers, batch_size=None, collate_fn=unchanged)


@dataclass
class _Batches(IterableDataset):  # type: ignore[misc]
    """`iter` is far faster than a loop over records, but does not divide them among the workers."""

    job: Job
    dataset: Any
    epoch: int = 0

    def __iter__(self) -> Iterator[Batch]:
        self.epoch += 1
        worker, job = get_worker_info(), self.job
        share = self.dataset.shard(worker.num_workers, worker.id, contiguous=True) if worker else self.dataset
        tables = share.to_iterable_dataset(_SHARDS).with_format("arrow")
        tables = tables.shuffle(self.epoch, buffer_size=job.shuffle_buffer)
        return (_collate(job, table) for table in tables.iter(job.batch_size))


def _collate(job: Job, table: Any) -> Batch:
    return job.collate(table["record"].to_numpy())
