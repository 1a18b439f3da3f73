"""Packs the numbers of a record in one call, and later deals the packed rows out into columns."""

import struct
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from datalayer.records.chunks import Column, stacked_columns
from datalayer.records.field_encoder import STRUCT_CODES, FieldEncoder


class NumberRows:
    """For the fields whose last value was a number: Python's own or NumPy's, whichever are more.

    `pick` takes their values from a record's leaves. If those have the `types`, `pack` makes a row of them.
    """

    def __init__(self, encoders: Sequence[FieldEncoder]) -> None:
        types = {place: kind for place, encoder in enumerate(encoders) if (kind := encoder.number_type)}
        of_python = [place for place in types if types[place] in STRUCT_CODES]
        of_numpy = [place for place in types if types[place] not in STRUCT_CODES]
        self.places = max(of_numpy, of_python, key=len)
        self.types = [types[place] for place in self.places]
        low, high = (self.places[0], self.places[-1] + 1) if self.places else (0, 0)
        self.pick = (
            itemgetter(slice(low, high)) if high - low == len(self.places) else itemgetter(*self.places)
        )
        self.pack: Callable[[Sequence[Any]], bytes] = b"".join
        if self.places is of_python:
            pack = struct.Struct("<" + "".join(STRUCT_CODES[kind] for kind in self.types)).pack
            self.pack = lambda numbers: pack(*numbers)
        self._fields = {place: encoders[place].field for place in self.places}
        self._dtype = np.dtype([(str(place), field.numpy_dtype) for place, field in self._fields.items()])

    def columns(self, rows: Sequence[bytes]) -> dict[int, tuple[Column, Column]]:
        """By the place of the field."""
        if not self.places:
            return {}
        table = np.frombuffer(b"".join(rows), self._dtype)
        return {place: stacked_columns(field, table[str(place)]) for place, field in self._fields.items()}
