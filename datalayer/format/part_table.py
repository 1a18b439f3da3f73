"""The parts of a revision or of a receipt, as arrays with a row for each."""

import base64
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pydantic
import xxhash

from datalayer.base.indices import Indices
from datalayer.errors import DamagedDataError
from datalayer.format.manifest import Manifest, TableFile
from datalayer.format.packing import pack, unpack
from datalayer.format.paths import DatasetKey
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.values import Array

ReadObject = Callable[[str], bytes | None]

DIGEST = np.dtype("S16")
_COLUMNS = {
    "ids": DIGEST,
    "stamps": np.dtype("<u8"),
    "digests": DIGEST,
    "records": np.dtype("<i8"),
    "plain_bytes": np.dtype("<i8"),
    "schema_numbers": np.dtype("<i4"),
}
_SCHEMAS = pydantic.TypeAdapter(list[ShapedSchema])


@dataclass(frozen=True, eq=False)
class PartTable:
    ids: Array
    stamps: Array
    """For an imported file, a digest of its state when it was read. Otherwise 0."""
    digests: Array
    """Of each part's records."""
    records: Indices
    plain_bytes: Indices
    schema_numbers: Array
    """Places in `schemas`. Those of parts without records mean nothing."""
    schemas: Sequence[ShapedSchema]
    notes: dict[str, list[str]] = field(default_factory=dict)
    """By a part's id: its reader's remarks, such as the lines that it skipped."""

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def joined(cls, tables: Sequence["PartTable"]) -> "PartTable":
        columns = {name: np.concatenate([getattr(table, name) for table in tables]) for name in _COLUMNS}
        shifts = np.cumsum([0, *(len(table.schemas) for table in tables[:-1])])
        columns["schema_numbers"] += np.repeat(shifts, list(map(len, tables))).astype("<i4")
        notes = {part: texts for table in tables for part, texts in table.notes.items()}
        return cls(**columns, schemas=[each for table in tables for each in table.schemas], notes=notes)

    def picked(self, rows: Indices) -> "PartTable":
        columns = {name: getattr(self, name)[rows] for name in _COLUMNS}
        kept = columns["ids"][np.isin(columns["ids"], digests_of(self.notes))] if self.notes else None
        notes = {} if kept is None else {part: self.notes[part] for part in texts_of(kept)}
        return dataclasses.replace(self, **columns, notes=notes)

    def to_bytes(self) -> bytes:
        schemas = _SCHEMAS.dump_python(list(self.schemas), mode="json")
        return pack({name: getattr(self, name) for name in _COLUMNS}, schemas=schemas, notes=self.notes)

    @classmethod
    def from_bytes(cls, data: bytes) -> "PartTable":
        stored, metadata = unpack(data)
        columns = {name: stored[name].astype(dtype, copy=False) for name, dtype in _COLUMNS.items()}
        return cls(**columns, schemas=_SCHEMAS.validate_python(metadata["schemas"]), notes=metadata["notes"])


def digests_of(texts: Iterable[str]) -> Array:
    return np.frombuffer(bytes.fromhex("".join(texts)), DIGEST)


def texts_of(digests: Array) -> list[str]:
    return digests.tobytes().hex(" ", DIGEST.itemsize).split()


def split_keys_of(digests: Array) -> Array:
    """What seeds the splits of parts whose records have not changed since they were first stored."""
    halves = np.ascontiguousarray(digests).view("<u8").reshape(-1, 2)
    return np.asarray(halves[:, 0] ^ halves[:, 1])


def read_parts(found: Manifest, read: ReadObject) -> PartTable:
    if found.part_tables:
        return PartTable.from_bytes(_content(found, found.part_tables.parts, read))
    ids, digests, records, plain_bytes = zip(*found.parts or (), strict=True)
    zeros = np.zeros(len(ids), np.int32)
    return PartTable(
        digests_of(ids),
        zeros.astype(np.uint64),
        digests_of(digests),
        np.array(records),
        np.array(plain_bytes),
        zeros,
        [found.shaped_schema],
    )


def read_split_keys(found: Manifest, read: ReadObject) -> tuple[Array, Indices]:
    """For each part, what seeds its splits and how many records it has."""
    if not found.part_tables:
        parts = found.parts or ()
        first_digests = digests_of(found.first_digests.get(part.id, part.digest) for part in parts)
        return split_keys_of(first_digests), np.array([part.records for part in parts], np.int64)
    columns, _ = unpack(_content(found, found.part_tables.splits, read))
    return columns["keys"].astype(np.uint64), columns["records"].astype(np.int64)


def pack_split_keys(keys: Array, records: Indices) -> bytes:
    return pack({"keys": keys, "records": records})


def _content(found: Manifest, file: TableFile, read: ReadObject) -> bytes:
    key = DatasetKey.of_manifest(found)
    data = (read(key.table(file)) or b"") if file.text is None else base64.b64decode(file.text)
    if xxhash.xxh3_128_hexdigest(data) != file.digest:
        raise DamagedDataError(
            f"The table of parts {key.table(file)} of {key} is {'damaged' if data else 'missing'}. If this "
            "revision was removed while it was in use, open the dataset again. Otherwise restore the file "
            "from a backup, or remove the dataset with `datalayer rm` and build it again."
        )
    return data
