"""A Lance dataset, from which a DataLoader takes each batch's rows in one call."""

import functools
import warnings
from typing import Any

import lance
import pyarrow as pa

from benchmarks.whole.jobs.base import Batch
from benchmarks.whole.loaders.base import Epochs, Loader, Setting
from benchmarks.whole.loaders.data_loaders import sampled_epochs

# Only processes that have opened no dataset fork.
warnings.filterwarnings("ignore", "lance is not fork-safe")


class Lance(Loader):
    def shuffle(self, setting: Setting) -> str:
        return "uniform"

    def write(self) -> None:
        # This is the layout that its guide advises for random access.
        encoding = {"lance-encoding:structural-encoding": "fullzip", "lance-encoding:compression": "none"}
        schema = pa.schema([pa.field("record", pa.binary(), metadata=encoding)])
        batches = (pa.record_batch([run], schema) for run in self.job.runs(1_000))
        lance.write_dataset(batches, self.folder, schema)

    def read(self, workers: int) -> Epochs:
        return sampled_epochs(self.job, self._fetch, workers)

    def _fetch(self, indices: list[int]) -> Batch:
        return self.job.collate(self._dataset.take(indices)["record"].to_numpy())

    @functools.cached_property
    def _dataset(self) -> Any:
        """Each worker opens its own, since an open one does not survive a fork."""
        options = self.bucket and {"aws_endpoint": self.bucket.endpoint_url, "allow_http": "true"}
        return lance.dataset(self.place, storage_options=options)
