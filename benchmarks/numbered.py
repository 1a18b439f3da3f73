"""Records of any size and number that need no memory, and a check of batches that needs little time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.errors import BenchmarkError
from benchmarks.source import Batch, Record
from benchmarks.workloads import Column, Workload

BATCH_SIZE = 64


def numbered(count: int, record_bytes: int) -> Workload:
    columns = Column("image", "uint8", (record_bytes,)), Column("label", "int64")
    return Workload("numbered", max(4 * BATCH_SIZE, count), BATCH_SIZE, 0, columns, lambda *_: {})


def records(count: int, record_bytes: int) -> Iterator[Record]:
    """Random bytes that end in the record's label."""
    noise = np.random.default_rng(0).integers(0, 256, 2**20 + record_bytes, np.uint8)
    for label in range(count):
        image = noise[label * 4099 % 2**20 :][:record_bytes].copy()
        image[-8:].view(np.int64)[0] = label
        yield {"image": image, "label": label}


def checked_labels(batch: Batch) -> Any:
    labels = np.array(batch["label"])
    if not np.array_equal(np.asarray(batch["image"])[:, -8:].copy().view(np.int64)[:, 0], labels):
        raise BenchmarkError("A batch has a record whose bytes do not belong to its label.")
    return labels
