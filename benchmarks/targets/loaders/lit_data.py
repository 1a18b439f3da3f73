"""LitData's chunks of 64 MB, with each record as one byte string."""

from collections.abc import Iterable, Iterator

import litdata
from litdata.streaming.cache import Cache

from benchmarks.targets.loaders.base import Loader
from benchmarks.targets.loaders.packed import Packer
from benchmarks.targets.source import Batch, Record


class LitData(Loader):
    def write(self, records: Iterator[Record]) -> None:
        # The writer that `optimize` runs in each of its processes, without their start-up time.
        cache = Cache(str(self.folder), chunk_bytes="64MB")
        for index, packed in enumerate(map(Packer(self.workload).pack, records)):
            cache[index] = packed
        cache.done()
        cache.merge()

    def epochs(self) -> Iterator[Iterable[Batch]]:
        yield [Packer(self.workload).unpack(list(litdata.StreamingDataset(str(self.folder))))]
