"""What the cases ask of a loader."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.targets.source import Batch, Record, Source
from benchmarks.targets.workloads import Workload


@dataclass
class Loader(ABC):
    workload: Workload
    source: Source
    folder: Path
    setting: str

    @abstractmethod
    def write(self, records: Iterator[Record]) -> None:
        """Store the records in the empty folder, uncompressed."""

    @abstractmethod
    def epochs(self) -> Iterator[Iterable[Batch]]:
        """Shuffled epochs without end. If only the loader's builds are timed, one in any order will do."""

    def epoch_size(self) -> tuple[int, int]:
        """How many records an epoch has, and how many different ones."""
        return self.workload.count, self.workload.count

    def state_after(self, batches: int) -> tuple[Any, Batch]:
        """What `resume` needs to go on after so many batches, and the batch that comes then."""
        raise NotImplementedError

    def resume(self, state: Any) -> Iterable[Batch]:
        raise NotImplementedError
