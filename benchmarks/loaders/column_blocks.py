"""datalayer with its default settings, and the variations that have a target of their own."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import datalayer
from benchmarks.bucket import Bucket
from benchmarks.loaders.base import Loader
from benchmarks.loaders.tf_data import batched, brighten
from benchmarks.source import Record

# TensorFlow is imported here, as every peer imports its own library, before any clock starts.
from datalayer.frameworks.tensorflow import dataset  # noqa: F401

_WINDOW = "512MiB"


class ThroughTfData(Loader):
    shuffle = "uniform"
    order: ClassVar[bool | datalayer.WindowedShuffle] = True

    def write(self, records: Iterator[Record]) -> int | None:
        datalayer.open_storage(self.folder).submit(records, "benchmark", "v1")
        return None

    def read(self) -> Any:
        return self._batches(self._stream(datalayer.open_storage(self.folder)))

    def resume(self, batches: int, path: Path) -> Any:
        start = batches * self.workload.batch_size
        return self._batches(self._stream(datalayer.open_storage(self.folder), start))

    def read_bucket(self, bucket: Bucket, cache: Path) -> Any:
        keys = {"access_key": bucket.access_key, "secret_key": bucket.secret_key}
        url = bucket.url(self.folder.name)
        storage = datalayer.open_storage(url, endpoint_url=bucket.endpoint_url, cache_dir=cache, **keys)
        return self._batches(self._stream(storage))

    def _stream(self, storage: datalayer.Storage, start: int = 0) -> datalayer.Stream:
        return storage.fetch("benchmark", "v1").stream(shuffle=self.order, start=start)

    def _batches(self, stream: datalayer.Stream) -> Any:
        return batched(self.workload, stream.to_tf_dataset())


class Windowed(ThroughTfData):
    shuffle = f"window of {_WINDOW}"
    order = datalayer.WindowedShuffle(_WINDOW)


class ManyShards(ThroughTfData):
    def write(self, records: Iterator[Record]) -> None:
        datalayer.open_storage(self.folder).submit(records, "benchmark", "v1", shard_size="1MiB")


class MapFirst(ThroughTfData):
    settings = ("serial map", "parallel map")

    def _batches(self, stream: datalayer.Stream) -> Any:
        return brighten(self.workload, stream.to_tf_dataset(), self.setting)


class NumPy(ThroughTfData):
    def _batches(self, stream: datalayer.Stream) -> Any:
        batch_size = self.workload.batch_size

        class Epochs:
            def __iter__(self) -> Iterator[Any]:
                return stream.batches(batch_size)

        return Epochs()


class TwoParts(ThroughTfData):
    def write(self, records: Iterator[Record]) -> int:
        source, count = self.source, self.workload.count
        halves = [(0, count // 2), (count // 2, count)]
        cacheable = datalayer.open_storage(self.folder).cacheable("benchmark", "v1", parts=halves, workers=2)
        return len(cacheable(lambda half: source.records(*half))())
