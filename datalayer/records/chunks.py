"""Encoded records in columns: what a source hands to the shard writer."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from datalayer.records import codec
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.spec import Field
from datalayer.records.values import Array, fits_float

Lengths = npt.NDArray[np.int64]

CHUNK_BYTES = 2 * 2**20
# A null takes the room of a value. This bounds the zeros of one field in a chunk.
MAX_ZERO_BYTES = 8 * CHUNK_BYTES


@dataclass(frozen=True)
class Column:
    """One byte string for each record, end to end."""

    data: npt.NDArray[np.uint8]
    lengths: Lengths

    @classmethod
    def of_strings(cls, strings: Sequence[bytes | memoryview]) -> "Column":
        lengths = np.fromiter(map(len, strings), np.int64, len(strings))
        return cls.of_lengths(np.frombuffer(b"".join(strings), np.uint8), lengths)

    @classmethod
    def of_lengths(cls, data: npt.NDArray[np.uint8], lengths: Lengths) -> "Column":
        return cls.of_rows(data, len(lengths)) if lengths.min() == lengths.max() else cls(data, lengths)

    @classmethod
    def of_rows(cls, data: npt.NDArray[np.uint8], count: int) -> "Column":
        """A column of equally long strings, whose lengths take no memory."""
        width = np.int64(len(data) // count).tobytes()
        return cls(data, np.ndarray(count, np.int64, width, strides=(0,)))  # `broadcast_to` is far slower.

    @functools.cached_property
    def width(self) -> int | None:
        """The length that all strings share, if they do."""
        first = int(self.lengths[0])
        return first if self.lengths.strides == (0,) or (self.lengths == first).all() else None

    @functools.cached_property
    def bounds(self) -> Lengths:
        """Where each string starts, and the last one ends."""
        return np.concatenate([[0], np.cumsum(self.lengths)])

    def slice(self, low: int, high: int) -> "Column":
        start, end = self.bounds[[low, high]] if self.width is None else (low * self.width, high * self.width)
        return Column(self.data[start:end], self.lengths[low:high])

    def spread(self, rows: Array, count: int, width: int = 0) -> "Column":
        """A column of `count` strings, with these at `rows` (ascending indices, or a mask).

        The others are `width` zeros. Unless that is 0, these must have that width too.
        """
        if width:
            padded = np.zeros(count, f"V{width}")
            padded[rows] = self.data.view(padded.dtype)
            return Column.of_rows(padded.view(np.uint8), count)
        lengths = np.zeros(count, np.int64)
        lengths[rows] = self.lengths
        return Column(self.data, lengths)


@dataclass(frozen=True)
class Chunk:
    """Some records. Field number i has its data in column 2i, and its layout in column 2i + 1."""

    columns: Sequence[Column]
    shaped_schema: ShapedSchema
    is_measured: bool = False
    """Whether the schema's `fits_float` is known to hold for these records."""

    def __len__(self) -> int:
        return len(self.columns[0].lengths)

    def slice(self, low: int, high: int) -> "Chunk":
        if high - low == len(self):
            return self
        return Chunk(
            [column.slice(low, high) for column in self.columns], self.shaped_schema, self.is_measured
        )

    @functools.cached_property
    def measured_schema(self) -> ShapedSchema:
        """The schema, with `fits_float` as it is for these records."""
        if self.is_measured:
            return self.shaped_schema
        changed = {}
        for number, field in enumerate(self.shaped_schema.schema.fields):
            if field.dtype == "int64":
                fits = fits_float(np.frombuffer(self.columns[2 * number].data, np.int64))
                if fits != field.fits_float:
                    changed[number] = dataclasses.replace(field, fits_float=fits)
        return self.shaped_schema.with_fields(changed)

    def record_sizes(self) -> Lengths:
        """The bytes of each record, and at least one, so that even empty records fill a shard."""
        fixed = sum(column.width or 0 for column in self.columns)
        # A nullable field stores an offset for each record, which may be larger than its value.
        fixed += 8 * sum(field.nullable and field.stacks for field in self.shaped_schema.schema.fields)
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
