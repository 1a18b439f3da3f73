"""Encoded records in columns: what a source hands to the shard writer."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from datalayer.records import codec
from datalayer.records.spec import Field
from datalayer.records.values import Array

Lengths = npt.NDArray[np.int64]


@dataclass(frozen=True)
class Column:
    """One byte string for each record, end to end."""

    data: npt.NDArray[np.uint8]
    lengths: Lengths

    @classmethod
    def of_strings(cls, strings: Sequence[bytes]) -> "Column":
        lengths = np.fromiter(map(len, strings), np.int64, len(strings))
        data = np.frombuffer(b"".join(strings), np.uint8)
        return cls.of_rows(data, len(strings)) if lengths.min() == lengths.max() else cls(data, lengths)

    @classmethod
    def of_rows(cls, data: npt.NDArray[np.uint8], count: int) -> "Column":
        """A column of equally long strings, whose lengths take no memory."""
        return cls(data, np.broadcast_to(np.int64(len(data) // count), count))

    @functools.cached_property
    def width(self) -> int | None:
        """The length that all strings share, if they do."""
        first = int(self.lengths[0])
        return first if self.lengths.strides == (0,) or (self.lengths == first).all() else None

    def slice(self, low: int, high: int) -> "Column":
        start = int(self.lengths[:low].sum())
        return Column(self.data[start : start + int(self.lengths[low:high].sum())], self.lengths[low:high])


@dataclass(frozen=True)
class Chunk:
    """Some records. Field number i has its data in column 2i, and its layout in column 2i + 1."""

    columns: Sequence[Column]

    def __len__(self) -> int:
        return len(self.columns[0].lengths)

    def slice(self, low: int, high: int) -> "Chunk":
        return (
            self if high - low == len(self) else Chunk([column.slice(low, high) for column in self.columns])
        )

    def record_sizes(self) -> Lengths:
        """The bytes of each record, and at least one, so that even empty records fill a shard."""
        fixed = sum(column.width or 0 for column in self.columns)
        sizes = np.full(len(self), fixed, np.int64)
        for column in self.columns:
            if column.width is None:
                sizes += column.lengths
        return np.maximum(sizes, 1)


def stacked_columns(field: Field, batch: Array) -> tuple[Column, Column]:
    """The two columns for a numeric array whose first axis counts records. They share its memory."""
    data = np.ascontiguousarray(batch).reshape(-1).view(np.uint8)
    layout = np.frombuffer(codec.shape_layout(field, batch.shape[1:]) * len(batch), np.uint8)
    return Column.of_rows(data, len(batch)), Column.of_rows(layout, len(batch))
