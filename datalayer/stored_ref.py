"""The DataRef of a stored revision."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from datalayer.format.manifest import Manifest
from datalayer.order import Indices
from datalayer.reading.reader import Reader
from datalayer.reading.selection import Selection, Shapes
from datalayer.reading.shard_table import MAX_MAPPED_SHARDS
from datalayer.ref import DataRef, checked_indices
from datalayer.shelf import Shelf

_READ_BYTES = 8 * 2**20
_READ_RECORDS = 16384


class StoredRef(DataRef):
    """Stays on the revision that it opened. Shards are checked and mapped when they are first read."""

    def __init__(self, manifest: Manifest, shelf: Shelf) -> None:
        self.manifest = manifest
        self.spec = manifest.record.spec
        self.revision = manifest.revision
        self._schema = manifest.record
        self._shelf = shelf
        self._readers: dict[int, Reader] = {}

    def __len__(self) -> int:
        return self.manifest.records

    def __repr__(self) -> str:
        found = self.manifest
        return (
            f"<DataRef {found.name!r} {found.version!r} {found.split!r}: {len(self):,} records, "
            f"revision {found.revision[:12]}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredRef, (self.manifest, self._shelf)

    def take(self, indices: Sequence[int] | Indices) -> Any:
        chosen = checked_indices(indices, len(self))
        step = MAX_MAPPED_SHARDS if len(self.manifest.shards) > MAX_MAPPED_SHARDS else len(self) + len(chosen)
        pieces = []
        for low in range(0, max(len(chosen), 1), step):
            selection = self._select(chosen[low : low + step])
            rows = slice(0, selection.count)
            pieces.append([selection.column(field, rows) for field in range(len(self._schema.fields))])
        columns = pieces[0] if len(pieces) == 1 else list(map(np.concatenate, zip(*pieces, strict=True)))
        return self._schema.tree.build(columns)

    @property
    def _common_shapes(self) -> Shapes:
        return self.manifest.common_shapes

    @property
    def _records_a_read(self) -> int:
        most = MAX_MAPPED_SHARDS // 4 if len(self.manifest.shards) > MAX_MAPPED_SHARDS else _READ_RECORDS
        return max(1, min(most, _READ_BYTES * len(self) // self.manifest.plain_bytes))

    def _select(self, indices: Indices) -> Selection:
        # A forked process cannot use its parent's reader, whose locks another thread may have held.
        reader = self._readers.get(os.getpid())
        if reader is None:
            reader = Reader(self.manifest, self._shelf)
            self._readers = {os.getpid(): reader}
        return reader.select(indices)
