"""Streams a source into stored shards. At most two shards are in memory: one filling, one being written."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pydantic
import xxhash

from datalayer.arguments import format_size
from datalayer.building.sources import Source
from datalayer.format.chunks import Chunk
from datalayer.format.manifest import Shard
from datalayer.format.shard_writer import encode_shard, group_into_shards
from datalayer.format.spec import Schema
from datalayer.keys import DatasetKey
from datalayer.report import Status
from datalayer.shelf import Shelf


@dataclass(frozen=True)
class WriteOptions:
    shard_bytes: int
    compress: bool


class ContentDigest:
    """A digest of the records alone. Chunks, shards and compression make no difference to it."""

    def __init__(self) -> None:
        self._hashers: list[tuple[xxhash.xxh3_128, xxhash.xxh3_128]] = []

    def update(self, chunk: Chunk) -> None:
        self._hashers = self._hashers or [(xxhash.xxh3_128(), xxhash.xxh3_128()) for _ in chunk.columns]
        for (data, lengths), column in zip(self._hashers, chunk.columns, strict=True):
            data.update(column.data.data)
            lengths.update(np.ascontiguousarray(column.lengths, "<u4").data)

    def hexdigest(self, schema: Schema) -> str:
        columns = b"".join(hasher.digest() for pair in self._hashers for hasher in pair)
        return xxhash.xxh3_128_hexdigest(pydantic.TypeAdapter(Schema).dump_json(schema) + columns)


class Writer:
    """Writes the shards of one build."""

    def __init__(self, shelf: Shelf, key: DatasetKey, build: str, options: WriteOptions) -> None:
        self._shelf, self._key, self._build, self._options = shelf, key, build, options
        self._source: Source | None = None
        self.digest = ContentDigest()
        self.plain_bytes = 0

    def status(self) -> Status:
        if self._source is None:
            return Status("the factory is running")
        count, total = self._source.encoder.count, self._source.length
        of_total = "" if total is None else f" of {total:,}"
        return Status(f"{count:,}{of_total} records, {format_size(self.plain_bytes)}", count, total)

    def write(self, source: Source) -> list[Shard]:
        self._source = source
        shards = []
        with ThreadPoolExecutor(1, thread_name_prefix="datalayer-writer") as pool:
            pending: Future[Shard] | None = None
            for chunks in group_into_shards(self._measured(source.chunks), self._options.shard_bytes):
                if pending:
                    shards.append(pending.result())
                pending = pool.submit(self._store_shard, chunks)
                del chunks  # Or it would stay in memory while the next one fills.
            if pending:
                shards.append(pending.result())
        return shards

    def _measured(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            self.plain_bytes += sum(len(column.data) for column in chunk.columns)
            yield chunk

    def _store_shard(self, chunks: Sequence[Chunk]) -> Shard:
        for chunk in chunks:
            self.digest.update(chunk)
        return self._shelf.put(self._key, self._build, encode_shard(chunks, self._options.compress))
