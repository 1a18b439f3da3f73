"""LitData's chunks through its own DataLoader, with its TokensLoader for packed rows."""

from typing import Any

import litdata
import numpy as np
from litdata.streaming import downloader
from litdata.streaming.cache import Cache

from benchmarks.whole.jobs import Packed
from benchmarks.whole.jobs.packed import LENGTH
from benchmarks.whole.loaders.base import Epochs, Loader, Setting
from benchmarks.whole.loaders.data_loaders import epochs_of


class LitData(Loader):
    def shuffle(self, setting: Setting) -> str:
        return "the chunks, then within each chunk" + "; its cache holds all" * self.job.in_bucket

    def write(self) -> None:
        # The writer that `optimize` runs in each of its processes, without their start-up time.
        cache = Cache(str(self.folder), chunk_bytes=self.job.shard_bytes, item_loader=self._item_loader())
        for index, record in enumerate(self.job.records()):
            cache[index] = np.frombuffer(record, np.int32) if isinstance(self.job, Packed) else record
        cache.done()
        cache.merge()

    def read(self, workers: int) -> Epochs:
        job, options = self.job, {}
        if self.bucket:
            # It has no setting for a server without TLS.
            downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
            # With the job's small cache, its workers wait for each other's chunks until they time out.
            options = {"cache_dir": str(self.cache), "max_cache_size": 2 * job.size_bytes}
        dataset = litdata.StreamingDataset(
            self.place, item_loader=self._item_loader(), shuffle=True, drop_last=False, **options
        )
        kind = litdata.StreamingDataLoader
        return epochs_of(dataset, workers, kind, batch_size=job.batch_size, collate_fn=job.collate)

    def _item_loader(self) -> Any:
        return litdata.TokensLoader(LENGTH) if isinstance(self.job, Packed) else None
