"""Records of any size and number that need no memory, and a check of batches that needs little time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.errors import BenchmarkError

BATCH_SIZE = 64


def records(count: int, record_bytes: int) -> Iterator[dict[str, Any]]:
    """Random bytes that end in the record's label."""
    noise = np.random.default_rng(0).integers(0, 256, 2**20 + record_bytes, np.uint8)
    for label in range(count):
        image = noise[label * 4099 % 2**20 :][:record_bytes].copy()
        image[-8:].view(np.int64)[0] = label
        yield {"image": image, "label": label}


def checked_labels(batch: dict[str, Any]) -> Any:
    labels = np.array(batch["label"])
    if not np.array_equal(np.asarray(batch["image"])[:, -8:].copy().view(np.int64)[:, 0], labels):
        raise BenchmarkError("A batch has a record whose bytes do not belong to its label.")
    return labels
