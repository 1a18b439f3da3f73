"""The loop over records that are like the last one.

Its code is generated for their fields, as a dataclass's methods are: a loop over the fields would take as
long as encoding them.
"""

import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any

import numpy as np

from datalayer.errors import UsageError
from datalayer.records.chunks import CHUNK_BYTES, Column, stacked_columns
from datalayer.records.field_encoder import STRUCT_CODES, FieldEncoder
from datalayer.records.flattening import flattener
from datalayer.records.nesting import Node

# Only the fields' numbers are filled in, never a key or a value.
_SOURCE = """
def run(records, rows):
    size = 0
    for record in records:
        try:
            {values} = leaves_of(record)
            if {other_types}:
                return [record]
            row = {row}
            {add_the_rest}
        except mismatch_errors:  # The slow path widens, or says what is wrong.
            return [record]
        rows.append(row)
        if size >= CHUNK_BYTES:
            break
    return []
"""


class RecordLoop:
    """Packs a record's numbers into one row, and gives its other values to their encoders."""

    run: Callable[[Iterator[Any], list[bytes]], list[Any]]
    """Appends a row for each record until a chunk is full. At one that does not fit, it returns [record]."""

    def __init__(self, tree: Node, encoders: Sequence[FieldEncoder]) -> None:
        types = {index: kind for index, encoder in enumerate(encoders) if (kind := encoder.number_type)}
        of_python = tuple(index for index in types if types[index] in STRUCT_CODES)
        of_numpy = tuple(index for index in types if types[index] not in STRUCT_CODES)
        names: dict[str, Any] = {
            "__name__": __name__,
            "leaves_of": flattener(tree),
            "pack": struct.Struct("<" + "".join(STRUCT_CODES[types[index]] for index in of_python)).pack,
            "mismatch_errors": (UsageError, struct.error),
            "CHUNK_BYTES": CHUNK_BYTES,
            **{f"type{index}": kind for index, kind in types.items()},
            **{f"add{index}": encoder.add for index, encoder in enumerate(encoders)},
        }
        exec(_compiled(len(encoders), of_python, of_numpy), names)
        self.run = names.pop("run")  # Left there, it would be part of a cycle that keeps the encoders.
        self._fields = {index: encoders[index].field for index in of_python + of_numpy}
        self._dtype = np.dtype([(str(index), field.numpy_dtype) for index, field in self._fields.items()])

    def columns(self, rows: Sequence[bytes]) -> dict[int, tuple[Column, Column]]:
        """The two columns of each field in the rows, by its index."""
        if not self._fields:
            return {}
        table = np.frombuffer(b"".join(rows), self._dtype)
        return {index: stacked_columns(field, table[str(index)]) for index, field in self._fields.items()}


@functools.lru_cache(maxsize=16)
def _compiled(count: int, of_python: tuple[int, ...], of_numpy: tuple[int, ...]) -> CodeType:
    def values(indices: Sequence[int]) -> str:
        return "".join(f"value{index}, " for index in indices)

    numbers = {*of_python, *of_numpy}
    packed, joined = f"pack({values(of_python)})", f"b''.join(({values(of_numpy)}))"
    source = _SOURCE.format(
        values=values(range(count)),
        other_types=" or ".join(f"type(value{index}) is not type{index}" for index in numbers) or "False",
        row=" + ".join([packed] * bool(of_python) + [joined] * bool(of_numpy)) or "b''",
        add_the_rest="; ".join(f"size += add{n}(value{n})" for n in range(count) if n not in numbers),
    )
    # By its file, a frame counts as this library's and not as the factory's.
    return compile(source, f"{__file__} (written out)", "exec")
