"""PyTorch's DataLoader over a file for each photo, or else over one mapped file. It fetches whole batches."""

import functools
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from benchmarks.whole.jobs import Packed, Photos, Table
from benchmarks.whole.jobs.base import LABEL_BYTES, Batch, labelled
from benchmarks.whole.jobs.packed import LENGTH, with_segments
from benchmarks.whole.jobs.table import ROW, columns
from benchmarks.whole.loaders.base import Epochs, Loader, Setting
from benchmarks.whole.loaders.data_loaders import sampled_epochs

_REQUESTS_AT_ONCE = 32


class Plain(Loader):
    def shuffle(self, setting: Setting) -> str:
        return "uniform"

    def write(self) -> None:
        if isinstance(self.job, Photos):
            for photo in self.job.values():
                (self.folder / f"{photo['label']}.jpg").write_bytes(photo["image"])
        else:
            shutil.copy(self.job.folder / "source.bin", self.folder / "data.bin")

    def read(self, workers: int) -> Epochs:
        return sampled_epochs(self.job, self._fetcher(), workers)

    def _fetcher(self) -> Callable[[list[int]], Batch]:
        if isinstance(self.job, Photos):
            return lambda indices: self.job.collate(list(map(labelled, indices, self.files(indices))))
        # A bare array is sliced several times faster than an np.memmap.
        data = np.asarray(np.memmap(self.folder / "data.bin", np.int32, "r"))
        if isinstance(self.job, Packed):
            return lambda indices: with_segments(data.reshape(-1, LENGTH).take(indices, 0))
        if isinstance(self.job, Table):
            return lambda indices: columns(data.view(ROW).take(indices))
        bounds = self.job.bounds() // data.itemsize
        starts, labels = bounds[:-1] + LABEL_BYTES // data.itemsize, data[bounds[:-1]].astype(np.int64)
        return functools.partial(_padded, data, starts, bounds[1:] - starts, labels)

    def files(self, indices: list[int]) -> Iterator[bytes]:
        if self.bucket:
            return self._threads.map(functools.partial(self._download, self._client), indices)
        return ((self.folder / f"{index}.jpg").read_bytes() for index in indices)

    def _download(self, client: Any, index: int) -> Any:
        assert self.bucket
        return client.get_object(Bucket=self.bucket.name, Key=f"{self.folder.name}/{index}.jpg")[
            "Body"
        ].read()

    @functools.cached_property
    def _client(self) -> Any:
        assert self.bucket
        return self.bucket.client()

    @functools.cached_property
    def _threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(_REQUESTS_AT_ONCE)


def _padded(data: Any, starts: Any, lengths: Any, labels: Any, indices: list[int]) -> Batch:
    rows = np.array(indices)
    sizes = lengths[rows].tolist()
    tokens = np.zeros((len(rows), max(sizes)), data.dtype)
    for row, (start, size) in enumerate(zip(starts[rows].tolist(), sizes, strict=True)):
        tokens[row, :size] = data[start : start + size]
    return {"tokens": tokens, "label": labels[rows]}
