"""Counts and digests the records of one source while they are written."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pydantic
import xxhash

from datalayer.base.indices import Indices
from datalayer.errors import RecordError
from datalayer.records.casting import cast_in_pieces, same_bytes
from datalayer.records.chunks import Chunk
from datalayer.records.nesting import Node
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.spec import Schema

_SCHEMA = pydantic.TypeAdapter(Schema)
_NEWER_ATTRIBUTES = ("nullable", "classes")


@dataclass(frozen=True)
class Content:
    """What one source held. Without records, it has no schema."""

    shaped_schema: ShapedSchema | None
    records: int
    plain_bytes: int
    digest: str


class ContentMeter:
    """Its digest is of the records alone. Chunks, shards and compression make no difference to it."""

    def __init__(self) -> None:
        self.records = self.plain_bytes = 0
        self._shaped: ShapedSchema | None = None
        self._hashers: list[tuple[xxhash.xxh3_128, xxhash.xxh3_128]] = []
        self._earlier = b""
        """A digest of the records before the last change of schema that changed their bytes."""

    def measure(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Gives the same records, each in a schema that also holds those before it."""
        for chunk in chunks:
            shaped = chunk.measured_schema
            if not self._shaped or shaped.schema.tree != self._shaped.schema.tree:
                _check_keys(shaped.schema.tree)
            if self._shaped:
                try:
                    shaped = self._shaped.merged(shaped)
                except RecordError as error:
                    raise RecordError(f"from record {self.records:,} on, {error}") from None
                if not same_bytes(self._shaped, shaped):
                    self._earlier, self._hashers = self._digest().encode(), []
            self._shaped = shaped
            yield from map(self._add, cast_in_pieces(chunk, shaped))

    def content(self) -> Content:
        return Content(self._shaped, self.records, self.plain_bytes, self._digest())

    def _add(self, chunk: Chunk) -> Chunk:
        self._hashers = self._hashers or [(xxhash.xxh3_128(), xxhash.xxh3_128()) for _ in chunk.columns]
        self.records += len(chunk)
        for (data, lengths), column in zip(self._hashers, chunk.columns, strict=True):
            self.plain_bytes += len(column.data)
            data.update(column.data.data)
            lengths.update(np.ascontiguousarray(column.lengths, "<u4").data)
        return chunk

    def _digest(self) -> str:
        columns = b"".join(hasher.digest() for pair in self._hashers for hasher in pair)
        schema = schema_token(self._shaped.schema) if self._shaped else b""
        return xxhash.xxh3_128_hexdigest(self._earlier + schema + columns)


def _check_keys(node: Node) -> None:
    for key, child in zip(node.keys, node.children, strict=True):
        try:
            str(key).encode()
        except UnicodeEncodeError:
            raise RecordError(f"a record has the key {key!r}, which is not valid text. Rename it.") from None
        _check_keys(child)


def digests_of_runs(chunk: Chunk | None, starts: Indices) -> list[bytes]:
    """A digest of the records between each two of these rows. It is quicker than a meter for each run."""
    if chunk is None:
        return [xxhash.xxh3_128_digest(b"")] * (len(starts) - 1)
    schema = xxhash.xxh3_128_digest(schema_token(chunk.shaped_schema.schema))
    pieces = [[schema] * (len(starts) - 1)]
    for column in chunk.columns:
        data, bounds = column.data.data, itertools.pairwise(column.bounds[starts].tolist())
        pieces.append([xxhash.xxh3_128_digest(data[low:high]) for low, high in bounds])
    return [xxhash.xxh3_128_digest(b"".join(run)) for run in zip(*pieces, strict=True)]


def schema_token(schema: Schema) -> bytes:
    """What a revision hashes of its schema. A field's newer attributes count only where they are set."""
    unset = {
        number: {"fits_float", *(name for name in _NEWER_ATTRIBUTES if not getattr(field, name))}
        for number, field in enumerate(schema.fields)
    }
    return _SCHEMA.dump_json(schema, exclude={"fields": unset, "tree": _newer_attributes(schema.tree)})


def _newer_attributes(node: Node) -> dict[str, Any]:
    return {"lists": True, "children": dict(enumerate(map(_newer_attributes, node.children)))}
