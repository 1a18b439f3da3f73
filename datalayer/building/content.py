"""Counts and digests the records of one source while they are written."""

from dataclasses import dataclass

import numpy as np
import pydantic
import xxhash

from datalayer.records.chunks import Chunk
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.spec import Schema
from datalayer.sources.base import EncoderStats

_SCHEMA = pydantic.TypeAdapter(Schema)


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
        self.plain_bytes = 0
        self._hashers: list[tuple[xxhash.xxh3_128, xxhash.xxh3_128]] = []

    def add(self, chunk: Chunk) -> Chunk:
        self._hashers = self._hashers or [(xxhash.xxh3_128(), xxhash.xxh3_128()) for _ in chunk.columns]
        for (data, lengths), column in zip(self._hashers, chunk.columns, strict=True):
            self.plain_bytes += len(column.data)
            data.update(column.data.data)
            lengths.update(np.ascontiguousarray(column.lengths, "<u4").data)
        return chunk

    def content(self, encoder: EncoderStats) -> Content:
        shaped = encoder.shaped_schema
        columns = b"".join(hasher.digest() for pair in self._hashers for hasher in pair)
        digest = xxhash.xxh3_128_hexdigest((_SCHEMA.dump_json(shaped.schema) if shaped else b"") + columns)
        return Content(shaped, encoder.count, self.plain_bytes, digest)
