"""LitData's chunks of 64 MB, with each record as one byte string, through its own DataLoader."""

import itertools
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import litdata
from litdata.streaming import downloader
from litdata.streaming.cache import Cache

from benchmarks.bucket import Bucket
from benchmarks.loaders.base import Loader
from benchmarks.loaders.packed import Packer
from benchmarks.source import Record


class LitData(Loader):
    settings = ("0 workers", "2 workers")
    shuffle = "the chunks, then within each chunk"

    def write(self, records: Iterator[Record]) -> None:
        # The writer that `optimize` runs in each of its processes, without their start-up time.
        cache = Cache(str(self.folder), chunk_bytes=self.shard_bytes or "64MB")
        for index, packed in enumerate(map(Packer(self.workload).pack, records)):
            cache[index] = packed
        cache.done()
        cache.merge()

    def read(self) -> Any:
        return self._loader(str(self.folder))

    def save_position(self, batches: int, path: Path) -> None:
        loader = self.read()
        for _ in itertools.islice(loader, batches):
            pass
        path.write_bytes(pickle.dumps(loader.state_dict()))

    def resume(self, batches: int, path: Path) -> Any:
        loader = self.read()
        loader.load_state_dict(pickle.loads(path.read_bytes()))
        return loader

    def read_bucket(self, bucket: Bucket, cache: Path) -> Any:
        # It has no setting for a server without TLS.
        downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
        limit = {"max_cache_size": self.cache_bytes} if self.cache_bytes else {}
        return self._loader(bucket.url(self.folder.name), cache_dir=str(cache), **limit)

    def _loader(self, place: str, **options: Any) -> Any:
        workers = int(self.setting.split()[0])
        return litdata.StreamingDataLoader(
            litdata.StreamingDataset(place, shuffle=True, drop_last=False, **options),
            batch_size=self.workload.batch_size,
            num_workers=workers,
            persistent_workers=workers > 0,
            collate_fn=Packer(self.workload).unpack_to_send if workers else Packer(self.workload).unpack,
        )
