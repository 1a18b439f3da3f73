"""Mosaic Streaming's MDS shards of 64 MiB, with each record as one byte string."""

import importlib
import sys
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.bucket import Bucket
from benchmarks.loaders.base import Loader
from benchmarks.loaders.packed import Packer
from benchmarks.source import Batch, Record

# Its ready-made datasets need torchvision, which is tied to one build of PyTorch. Nothing here uses them.
sys.modules["streaming.vision"] = types.ModuleType("streaming.vision")
streaming: Any = importlib.import_module("streaming")


class Mosaic(Loader):
    settings = ("0 workers", "2 workers")
    shuffle = "the shards, then across neighbouring shards (py1e)"

    def write(self, records: Iterator[Record]) -> None:
        size = {"size_limit": self.shard_bytes} if self.shard_bytes else {}
        with streaming.MDSWriter(out=str(self.folder), columns={"record": "bytes"}, **size) as writer:
            for packed in map(Packer(self.workload).pack, records):
                writer.write({"record": packed})

    def read(self) -> Any:
        return self._loader(local=str(self.folder))

    def resume(self, batches: int, path: Path) -> Any:
        loader = self.read()
        loader.load_state_dict(loader.dataset.state_dict(batches * self.workload.batch_size, True))
        return loader

    def read_bucket(self, bucket: Bucket, cache: Path) -> Any:
        limits = {}
        if self.cache_bytes:
            # Its default shuffle spans more than the cache, and downloads each shard again and again.
            stored_bytes = sum(path.stat().st_size for path in self.folder.iterdir())
            block = self.workload.count * self.cache_bytes // stored_bytes // 4
            limits = {"cache_limit": self.cache_bytes, "shuffle_block_size": block, "predownload": block}
        return self._loader(remote=bucket.url(self.folder.name), local=str(cache), **limits)

    def _loader(self, **options: Any) -> Any:
        workers, batch_size = int(self.setting.split()[0]), self.workload.batch_size
        packer = Packer(self.workload)
        unpack = packer.unpack_to_send if workers else packer.unpack

        def collate(samples: Sequence[Record]) -> Batch:
            return unpack([sample["record"] for sample in samples])

        return streaming.StreamingDataLoader(
            streaming.StreamingDataset(shuffle=True, batch_size=batch_size, num_canonical_nodes=1, **options),
            batch_size=batch_size,
            num_workers=workers,
            persistent_workers=workers > 0,
            collate_fn=collate,
        )
