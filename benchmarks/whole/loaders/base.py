"""What the benchmark asks of a loader."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.bucket import Bucket
from benchmarks.whole.jobs.base import Batch, Job

Epochs = Iterator[Iterable[Batch]]
Setting = dict[str, Any]


@dataclass
class Loader(ABC):
    job: Job
    folder: Path
    cache: Path
    """An empty folder."""
    bucket: Bucket | None = None
    """Where to read, if not in the folder. It has a copy of that, under the folder's name."""

    @property
    def place(self) -> str:
        return self.bucket.url(self.folder.name) if self.bucket else str(self.folder)

    def settings(self) -> list[Setting]:
        """Arguments of `read`. Each is tried, and the fastest counts."""
        return [{"workers": workers} for workers in self.job.workers]

    @abstractmethod
    def shuffle(self, setting: Setting) -> str:
        """A few words on how well the records are mixed."""

    @abstractmethod
    def write(self) -> None:
        """Store the job's records in the empty folder."""

    @abstractmethod
    def read(self, *arguments: Any, **setting: Any) -> Epochs:
        """Shuffled epochs of tensors, without end."""
