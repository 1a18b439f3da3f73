"""Packs the numbers of a record in one call, and later splits the packed rows into columns."""

import struct
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from datalayer.records.chunks import Column, stacked_columns
from datalayer.records.field_encoder import STRUCT_CODES, FieldEncoder


class NumberRows:
    """Covers the fields whose last value was a Python number, or a NumPy number if more fields had that.

    `pick` takes their values from a record's leaves. If those have the `types`, `pack` makes them a row.
    """

    def __init__(self, encoders: Sequence[FieldEncoder]) -> None:
        types = {index: kind for index, encoder in enumerate(encoders) if (kind := encoder.number_type)}
        of_python = [index for index in types if types[index] in STRUCT_CODES]
        of_numpy = [index for index in types if types[index] not in STRUCT_CODES]
        self.indices = max(of_numpy, of_python, key=len)
        self.types = [types[index] for index in self.indices]
        low, high = (self.indices[0], self.indices[-1] + 1) if self.indices else (0, 0)
        self.pick = (
            itemgetter(slice(low, high)) if high - low == len(self.indices) else itemgetter(*self.indices)
        )
        self.pack: Callable[[Sequence[Any]], bytes] = b"".join
        if self.indices is of_python:
            pack = struct.Struct("<" + "".join(STRUCT_CODES[kind] for kind in self.types)).pack
            self.pack = lambda values: pack(*values)
        self._fields = {index: encoders[index].field for index in self.indices}
        self._dtype = np.dtype([(str(index), field.numpy_dtype) for index, field in self._fields.items()])

    def columns(self, rows: Sequence[bytes]) -> dict[int, tuple[Column, Column]]:
        """The two columns of each field, by its index."""
        if not self.indices:
            return {}
        table = np.frombuffer(b"".join(rows), self._dtype)
        return {index: stacked_columns(field, table[str(index)]) for index, field in self._fields.items()}
