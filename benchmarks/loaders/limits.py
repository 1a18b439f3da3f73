"""What no loader can be expected to beat: a gather from memory, and reading or fetching the bytes alone."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.bucket import Bucket
from benchmarks.loaders.base import Loader
from benchmarks.source import Batch, Record

_READ_BYTES = 2**20
_DOWNLOADS = 16


class _Limit(Loader):
    def write(self, records: Iterator[Record]) -> None:
        raise NotImplementedError("A limit reads the source, or datalayer's files.")


class Take(_Limit):
    shuffle = "uniform"

    def read(self) -> Any:
        count, size, random = self.workload.count, self.workload.batch_size, np.random.default_rng(0)
        arrays = {column.name: self.source.array(column.name).copy() for column in self.workload.columns}

        class Epochs:
            def __iter__(self) -> Iterator[Batch]:
                order = random.permutation(count)
                for low in range(0, count, size):
                    indices = order[low : low + size]
                    yield {name: array.take(indices, axis=0) for name, array in arrays.items()}

        return Epochs()


class PlainFiles(_Limit):
    """Its one batch stands for all the records in datalayer's shards."""

    shuffle = "none"
    gives_records = False

    def read(self) -> Iterator[Batch]:
        buffer = bytearray(_READ_BYTES)
        for path in self.folder.rglob("*.mdb"):
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass
        yield {"all": range(self.workload.count)}

    def read_bucket(self, bucket: Bucket, cache: Path) -> Iterator[Batch]:
        client = bucket.client()

        def download(path: Path) -> None:
            key = str(path.relative_to(self.folder.parent))
            with (cache / path.name).open("wb") as file:
                file.writelines(
                    client.get_object(Bucket=bucket.name, Key=key)["Body"].iter_chunks(_READ_BYTES)
                )

        with ThreadPoolExecutor(_DOWNLOADS) as pool:
            list(pool.map(download, self.folder.rglob("*.mdb")))
        yield {"all": range(self.workload.count)}
