"""What the benchmark asks of a loader."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from benchmarks.bucket import Bucket
from benchmarks.source import Batch, Record, Source
from benchmarks.workloads import Workload


@dataclass
class Loader(ABC):
    workload: Workload
    source: Source
    folder: Path
    setting: str
    shard_bytes: int | None = None
    cache_bytes: int | None = None
    """For the peers that read a bucket. With None, each uses its own default."""

    settings: ClassVar[tuple[str, ...]] = ("default",)
    """The warm-up tries each, and the timed runs use the fastest."""
    shuffle: ClassVar[str]
    """A few words on how well `read` mixes the records."""
    gives_records: ClassVar[bool] = True

    @abstractmethod
    def write(self, records: Iterator[Record]) -> int | None:
        """Store records in the empty folder. One that takes them from `source` instead returns how many."""

    @abstractmethod
    def read(self) -> Iterable[Batch]:
        """Each iteration over the result is one shuffled epoch."""

    def save_position(self, batches: int, path: Path) -> None:  # noqa: B027
        """Write what `resume` needs to go on after so many batches, if it needs anything."""

    def resume(self, batches: int, path: Path) -> Iterable[Batch]:
        raise NotImplementedError

    def read_bucket(self, bucket: Bucket, cache: Path) -> Iterable[Batch]:
        """An epoch from a copy of the folder in the bucket, under the folder's name."""
        raise NotImplementedError
