"""Mosaic Streaming's MDS shards through its own DataLoader."""

import importlib
import sys
import types
from typing import Any

from benchmarks.whole.jobs.base import Batch
from benchmarks.whole.loaders.base import Epochs, Loader, Setting
from benchmarks.whole.loaders.data_loaders import epochs_of

# Its ready-made datasets need torchvision, which is tied to one build of PyTorch. Nothing here uses them.
sys.modules["streaming.vision"] = types.ModuleType("streaming.vision")
streaming: Any = importlib.import_module("streaming")


class Mosaic(Loader):
    def shuffle(self, setting: Setting) -> str:
        return "the shards, then across neighbouring shards (py1e)"

    def write(self) -> None:
        options = {"columns": {"record": "bytes"}, "size_limit": self.job.shard_bytes}
        with streaming.MDSWriter(out=str(self.folder), **options) as writer:
            for record in self.job.records():
                writer.write({"record": record})

    def read(self, workers: int) -> Epochs:
        job = self.job
        options: Setting = {"local": self.place}
        if self.bucket:
            # Its default shuffle spans more than the cache, and downloads each shard again and again.
            block = job.count * job.cache_bytes // job.size_bytes // 4
            options = {"remote": self.place, "local": str(self.cache), "cache_limit": job.cache_bytes}
            options |= {"shuffle_block_size": block, "predownload": block}
        dataset = streaming.StreamingDataset(
            shuffle=True, batch_size=job.batch_size, num_canonical_nodes=1, **options
        )
        # Forked workers would share the connection that fetched the index, and read each other's replies.
        dataset.streams[0]._downloader.clean_up()
        kind = streaming.StreamingDataLoader
        return epochs_of(dataset, workers, kind, batch_size=job.batch_size, collate_fn=self._collate)

    def _collate(self, samples: list[dict[str, bytes]]) -> Batch:
        return self.job.collate([sample["record"] for sample in samples])
