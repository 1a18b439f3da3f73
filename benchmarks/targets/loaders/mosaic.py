"""Mosaic Streaming's MDS shards of 64 MiB, with each record as one byte string."""

import importlib
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from benchmarks.targets.loaders.base import Loader
from benchmarks.targets.loaders.packed import Packer
from benchmarks.targets.source import Batch, Record

# Its ready-made datasets need torchvision, which is tied to one build of PyTorch. Nothing here uses them.
sys.modules["streaming.vision"] = types.ModuleType("streaming.vision")
streaming: Any = importlib.import_module("streaming")


class Mosaic(Loader):
    def write(self, records: Iterator[Record]) -> None:
        with streaming.MDSWriter(out=str(self.folder), columns={"record": "bytes"}) as writer:
            for packed in map(Packer(self.workload).pack, records):
                writer.write({"record": packed})

    def epochs(self) -> Iterator[Iterable[Batch]]:
        samples = streaming.LocalDataset(str(self.folder))
        yield [Packer(self.workload).unpack([samples[index]["record"] for index in range(len(samples))])]
