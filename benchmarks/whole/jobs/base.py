"""What the benchmark asks of a job.

Most peers store a record as one byte string, which is their fastest form, and share the job's `collate`.
"""

import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

Batch = dict[str, Any]

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
LABEL_BYTES = 8
"""A record that has a label begins with it."""

_WEIGHTS = np.random.default_rng(0).integers(0, 2**64, 4096, np.uint64) | np.uint64(1)


class Job(ABC):
    name: ClassVar[str]
    title: ClassVar[str]
    description: ClassVar[str]
    target: ClassVar[float]
    """How many times as fast as the fastest peer datalayer should be."""
    dtypes: ClassVar[dict[str, str]]
    """The tensors of a batch."""
    full_count: ClassVar[int]
    batch_size: ClassVar[int]
    shuffle_buffer: ClassVar[int]
    """The records that a peer may hold to shuffle, if it cannot read them in any order."""
    workers: ClassVar[tuple[int, ...]] = (0, CORES)
    """The numbers of worker processes that each peer tries."""
    time_factor: ClassVar[int] = 1
    """Lengthens a timed read, so that it holds enough batches."""
    shards: ClassVar[int] = 8
    """For the peers that shuffle shards, or divide them among workers."""
    in_bucket: ClassVar[bool] = False

    def __init__(self, root: Path, scale: float) -> None:
        self.count = self.batch_size * max(4, round(self.full_count * scale / self.batch_size))
        self.folder = root / f"{self.name}-{self.count}"

    @abstractmethod
    def generate(self, random: np.random.Generator) -> Iterable[bytes]:
        """The records."""

    @abstractmethod
    def collate(self, records: Sequence[bytes]) -> Batch:
        """A batch of arrays or tensors."""

    @abstractmethod
    def values(self) -> Iterator[dict[str, Any]]:
        """The records as a user gives them to datalayer."""

    def make_source(self) -> None:
        with (self.folder / "source.bin").open("wb") as file:
            sizes = [file.write(record) for record in self.generate(np.random.default_rng(0))]
        np.save(self.folder / "bounds.npy", np.cumsum([0, *sizes]))
        np.save(self.folder / "fingerprints.npy", self.source_fingerprints())

    def source(self) -> Any:
        """All the records' bytes, end to end."""
        return np.asarray(np.memmap(self.folder / "source.bin", mode="r"))

    def bounds(self) -> Any:
        return np.load(self.folder / "bounds.npy")

    def records(self) -> Iterator[bytes]:
        with (self.folder / "source.bin").open("rb") as file:
            yield from map(file.read, np.diff(self.bounds()).tolist())

    def runs(self, length: int) -> Iterator[list[bytes]]:
        records = self.records()
        while run := list(itertools.islice(records, length)):
            yield run

    @property
    def size_bytes(self) -> int:
        return (self.folder / "source.bin").stat().st_size

    @property
    def shard_bytes(self) -> int:
        return self.size_bytes // self.shards

    @property
    def cache_bytes(self) -> int:
        return self.size_bytes // 10

    def fingerprints(self, batch: Batch) -> Any:
        """A number for each record, which depends on all its values and their places, but not on padding."""
        found = np.zeros(len(next(iter(batch.values()))), np.uint64)
        for name in self.dtypes:
            bits = batch[name].view(f"u{batch[name].itemsize}").reshape(len(found), -1)
            found = found * _WEIGHTS[-1] + bits.astype(np.uint64) @ _WEIGHTS[: bits.shape[1]]
        return found

    def source_fingerprints(self) -> Any:
        return np.concatenate([self.fingerprints(self.collate(run)) for run in self.runs(self.batch_size)])


def labelled(label: int, data: bytes) -> bytes:
    return label.to_bytes(LABEL_BYTES, "little") + data


def label_of(record: bytes) -> int:
    return int.from_bytes(record[:LABEL_BYTES], "little")
