"""A table, of which the model gets a contiguous tensor for each named column."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from benchmarks.whole.jobs.base import Batch, Job

INTEGERS = tuple(f"i{number}" for number in range(10))
FLOATS = tuple(f"f{number}" for number in range(30))
_DTYPES = dict.fromkeys(INTEGERS, "int64") | dict.fromkeys(FLOATS, "float32")
ROW = np.dtype(list(_DTYPES.items()))


class Table(Job):
    name, title = "table", "Table"
    description = "10 int64 and 30 float32 columns, as a tensor each"
    target = 2.0
    dtypes: ClassVar = _DTYPES
    full_count, batch_size, shuffle_buffer = 400_000, 1_024, 10_000

    def generate(self, random: np.random.Generator) -> Iterator[bytes]:
        rows = np.empty(self.count, ROW)
        for name in self.dtypes:
            rows[name] = random.random(self.count) * 10**6
        return map(bytes, rows.view(np.uint8).reshape(self.count, -1))

    def collate(self, records: Sequence[bytes]) -> Batch:
        return columns(np.frombuffer(b"".join(records), ROW))

    def values(self) -> Iterator[dict[str, Any]]:
        for run in self.runs(self.batch_size):
            for row in zip(*self.collate(run).values(), strict=True):
                yield dict(zip(self.dtypes, row, strict=True))


def columns(rows: Any) -> Batch:
    return {name: rows[name].copy() for name in _DTYPES}
