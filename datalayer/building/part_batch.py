"""Writes some parts end to end into the shards of one build, and makes their receipt."""

import contextlib
import itertools
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from datalayer.building.content import Content, digests_of_runs
from datalayer.building.part_places import PartIndex
from datalayer.building.part_schemas import SchemaList, are_identical, naming_the_part
from datalayer.building.receipts import Receipt, ReceiptHeader
from datalayer.building.writing import Writer
from datalayer.errors import RecordError
from datalayer.format.manifest import Shard, SourceTable
from datalayer.format.part_table import DIGEST, PartTable, texts_of
from datalayer.order.arithmetic import starts_of
from datalayer.records.chunks import Chunk
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.revisions import settings
from datalayer.revisions.call import Call
from datalayer.revisions.listed_parts import ListedParts, ReadTogether
from datalayer.revisions.parts import Parts
from datalayer.revisions.watching.recorder import recording
from datalayer.revisions.watching.recording import Recording
from datalayer.sources.base import Source
from datalayer.sources.registry import is_spark_frame

_MAX_READ_TOGETHER = 1024


class PartBatch:
    """A part that fails ends the batch, and those before it are stored all the same."""

    def __init__(self, call: Call, index: PartIndex, writer: Writer) -> None:
        self._call, self._index, self._writer = call, index, writer
        reader = call.parts.reader if isinstance(call.parts, ListedParts) else None
        self._read_together: ReadTogether | None = getattr(reader, "read_together", None)
        self.max_at_once = _MAX_READ_TOGETHER if self._read_together else 1
        self.places: list[int] = []
        """Those of the finished parts, in the call's list."""
        self.plain_bytes = 0
        self.failure: BaseException | None = None
        self.read_at = time.monotonic()
        """When the last part had been read."""
        self._digests: list[bytes] = []
        self._records: list[int] = []
        self._sizes: list[int] = []
        self._numbers: list[int] = []
        self._schemas, self._notes = SchemaList(), dict[int, list[str]]()
        self._shaped: ShapedSchema | None = None
        self._last: ShapedSchema | None = None
        self._seen: Recording | None = None
        self._spark_frame: Any = None

    def __len__(self) -> int:
        return len(self.places)

    def write(self, runs: Iterator[list[int]]) -> Receipt | None:
        """`runs` gives the places of the parts to read next. None if no part was finished."""
        call, writer = self._call, self._writer
        if isinstance(call.parts, ListedParts):
            return self._receipt(writer.write_chunks(self._chunks(runs)), (), ())
        inventory = call.watch.inventory
        with settings.recording() as settings_read, recording() as self._seen:
            shards = writer.write_chunks(self._chunks(runs))
            if self._spark_frame is not None:
                place, frame = self._spark_frame
                with self._naming(place):
                    shards = writer.write(frame)
                self._shaped = writer.contents[-1].shaped_schema
                self._add(place, writer.contents.pop())
        if not self.places:
            return None
        named, read = inventory.sources(self._seen, writer.sample, texts_of(self._index.ids[self.places]))
        sources = call.watch.save(named) + call.watch.save(read, inline=True)
        return self._receipt(shards, settings_read, sources)

    def _chunks(self, runs: Iterator[list[int]]) -> Iterator[Chunk]:
        try:
            for places in runs:
                yield from self._together(places) if self._read_together else self._one(places[0])
                if self._spark_frame is not None:
                    break
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            self.failure = error
            self._writer.interrupt = None if isinstance(error, Exception) else error
        self.read_at = time.monotonic()

    def _one(self, place: int) -> Iterator[Chunk]:
        parts, notes, writer = self._call.parts, list[str](), self._writer
        if isinstance(parts, Parts):
            assert self._seen
            self._seen.part = parts.ids[place]
            records = self._call.run(parts.values[place])
            if not self.places and is_spark_frame(records):  # Its executors write shards of their own.
                self._spark_frame = place, records
                return
        with self._naming(place):
            if isinstance(parts, Parts):
                chunks = writer.chunks_of(records)
            else:
                chunks = writer.measured(Source(iter(self._call.run(place, notes.append)), None))
            yield from map(self._checked, chunks)
        self._add(place, writer.contents.pop())
        if notes:
            self._notes[place] = notes

    def _together(self, places: list[int]) -> Iterator[Chunk]:
        assert self._read_together
        notes: dict[int, list[str]] = {}
        try:
            with self._naming(places[0]):
                chunk, counts = self._read_together(
                    places, lambda at, text: notes.setdefault(at, []).append(text)
                )
                chunk = self._checked(chunk) if chunk is not None else None
        except Exception:
            if len(places) == 1:
                raise
            counts = ()
        if not len(counts):  # One at a time, to keep the parts before the one that fails.
            yield from itertools.chain.from_iterable(self._together([place]) for place in places)
            return
        starts = starts_of(counts)
        sizes = np.diff(starts_of([] if chunk is None else chunk.record_sizes())[starts])
        if chunk is not None:
            yield chunk
        self._digests += digests_of_runs(chunk, starts)
        self._records += counts
        self._sizes += sizes.tolist()
        self._numbers += [0 if chunk is None else self._schemas.number(chunk.measured_schema)] * len(counts)
        self._notes |= notes
        self.plain_bytes += int(sizes.sum())
        self.places += places[: len(counts)]

    def _checked(self, chunk: Chunk) -> Chunk:
        """The chunk, if it fits those before it. Equal schemas become one object, which merges at once."""
        shaped = chunk.measured_schema
        if not (self._last and are_identical(self._last, shaped)):
            self._shaped = self._shaped.merged(shaped) if self._shaped else shaped
            self._last = shaped
        return Chunk(chunk.columns, self._last, is_measured=True)

    def _add(self, place: int, content: Content) -> None:
        shaped = content.shaped_schema
        if shaped and self._last and are_identical(self._last, shaped):
            shaped = self._last
        self._numbers.append(self._schemas.number(shaped) if shaped else 0)
        self._digests.append(bytes.fromhex(content.digest))
        self._records.append(content.records)
        self._sizes.append(content.plain_bytes)
        self.plain_bytes += content.plain_bytes
        self.places.append(place)

    @contextlib.contextmanager
    def _naming(self, place: int) -> Iterator[None]:
        try:
            yield
        except RecordError as error:
            raise naming_the_part(self._call, place, error) from None

    def _receipt(
        self, shards: Sequence[Shard], settings_read: Any, sources: tuple[SourceTable, ...]
    ) -> Receipt | None:
        if not self.places:
            return None
        call, ids, count = self._call, self._index.ids, len(self.places)
        tags = self._writer.stored_tags() if shards else {}
        header = ReceiptHeader(
            build=self._writer.build,
            inputs=call.inputs(settings_read),
            fingerprint=call.current.fingerprint.model_copy(update={"sources": sources}),
            shaped_schema=self._shaped,
            shards=tuple(shards),
            tags=tuple(tags.get(call.key.shard(shard), "") for shard in shards),
            compressed=call.options.write.compress,
        )
        table = PartTable(
            ids=ids[self.places],
            stamps=self._index.stamps[self.places],
            digests=np.frombuffer(b"".join(self._digests), DIGEST, count),
            records=np.array(self._records[:count], np.int64),
            plain_bytes=np.array(self._sizes[:count], np.int64),
            schema_numbers=np.array(self._numbers[:count], np.int32),
            schemas=self._schemas.schemas,
            notes=dict(zip(texts_of(ids[list(self._notes)]), self._notes.values(), strict=True)),
        )
        return Receipt(header, table)
