"""Tokenized texts of varying length, padded to the longest in each batch."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from benchmarks.whole.jobs.base import LABEL_BYTES, Batch, Job, label_of, labelled


class Text(Job):
    name, title = "text", "Padded text"
    description = "16 to 512 int32 tokens, padded with zeros to the longest in the batch, and a label"
    target = 2.0
    dtypes: ClassVar = {"tokens": "int32", "label": "int64"}
    full_count, batch_size, shuffle_buffer = 200_000, 256, 10_000

    def generate(self, random: np.random.Generator) -> Iterator[bytes]:
        ends = np.cumsum(random.integers(16, 513, self.count))
        texts = np.split(random.integers(1, 50_000, ends[-1], np.int32), ends[:-1])
        return (labelled(number, tokens.tobytes()) for number, tokens in enumerate(texts))

    def collate(self, records: Sequence[bytes]) -> Batch:
        width = max(map(len, records)) - LABEL_BYTES
        tokens = memoryview(bytearray(len(records) * width))
        for start, record in zip(range(0, len(tokens), width), records, strict=True):
            tokens[start : start + len(record) - LABEL_BYTES] = record[LABEL_BYTES:]
        labels = bytearray().join([record[:LABEL_BYTES] for record in records])
        return {
            "tokens": np.frombuffer(tokens, np.int32).reshape(len(records), -1),
            "label": np.frombuffer(labels, np.int64),
        }

    def values(self) -> Iterator[dict[str, Any]]:
        for record in self.records():
            yield {"tokens": np.frombuffer(record, np.int32, offset=LABEL_BYTES), "label": label_of(record)}
