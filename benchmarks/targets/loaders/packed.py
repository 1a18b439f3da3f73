"""A record as one byte string, for the loaders that leave its encoding to their users or are faster so.

The scalars come first, as a packed structure, so that a batch of them is decoded in one call.
"""

import struct
from collections.abc import Sequence

import numpy as np

from benchmarks.targets.source import Batch, Record, stack
from benchmarks.targets.workloads import Workload


class Packer:
    def __init__(self, workload: Workload) -> None:
        scalars = [column for column in workload.columns if column.is_scalar]
        self._names = [column.name for column in scalars]
        self._dtype = np.dtype([(column.name, column.dtype) for column in scalars])
        self._format = "<" + "".join("q" if column.dtype == "int64" else "f" for column in scalars)
        self._rest = next((column for column in workload.columns if not column.is_scalar), None)

    def pack(self, record: Record) -> bytes:
        head = struct.pack(self._format, *map(record.__getitem__, self._names))
        return b"".join((head, record[self._rest.name])) if self._rest else head

    def unpack(self, strings: Sequence[bytes]) -> Batch:
        size = self._dtype.itemsize
        heads = np.frombuffer(b"".join([string[:size] for string in strings]), self._dtype)
        batch = {name: heads[name] for name in self._names}
        if self._rest:
            batch[self._rest.name] = stack(self._rest, [memoryview(string)[size:] for string in strings])
        return batch
