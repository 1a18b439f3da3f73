"""One module a loader. Each is imported only by the processes that run it."""

import importlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol, cast

from benchmarks.workloads import Workload

OURS = "datalayer"
LOADERS = {
    OURS: "benchmarks.loaders.column_blocks",
    "TFRecord, parallel": "benchmarks.loaders.tfrecord",
    "TFRecord, serial": "benchmarks.loaders.tfrecord_serial",
}

Batches = Iterable[Sequence[Any]]


class Loader(Protocol):
    def write(self, workload: Workload, folder: Path) -> None:
        """Store the workload's records in an empty folder."""

    def read(self, workload: Workload, folder: Path) -> Batches:
        """Each iteration over the result is one shuffled epoch."""

    def shuffle_quality(self, workload: Workload) -> str:
        """A few words on how well `read` mixes the records."""


def import_loader(name: str) -> Loader:
    return cast(Loader, importlib.import_module(LOADERS[name]))
