"""Streams records into stored shards. One shard fills while up to two are being written."""

import collections
import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any

from datalayer.base.arguments import format_size
from datalayer.base.progress import Status, logger
from datalayer.building.content import Content, ContentMeter
from datalayer.building.shard_draft import ShardDraft
from datalayer.format.manifest import Shard
from datalayer.format.paths import DatasetKey
from datalayer.format.shard_writer import WriteOptions, cut_into_shards
from datalayer.records.chunks import Chunk
from datalayer.shards.base import ShardProvider
from datalayer.shards.in_place import InPlaceShards
from datalayer.sources.base import Source
from datalayer.sources.registry import is_spark_frame, open_source
from datalayer.stores.base import Store
from datalayer.stores.bucket import BucketStore
from datalayer.stores.interrupts import RequestPool

# So that one works while the other waits for the disk or the network.
_IN_MEMORY = 2
# A shard that only waits for its folder's disk needs no memory, and keeps that disk busy.
_FOLDER_WRITERS = 4
_SAMPLE_BYTES = 2**16


def _executors_can_write(store: Store) -> bool:
    """Spark sends a task in clear, so the keys that a store was given cannot go with it."""
    if not isinstance(store, BucketStore) or store.credentials is None:
        return True
    logger.info(
        "The rows go through the Spark driver, which alone has the storage's keys. To let the executors "
        "write, leave out access_key and secret_key, and give all machines credentials of their own."
    )
    return False


class Writer:
    """Writes the shards of one build. `contents` gains an entry for each source that has been read."""

    def __init__(self, provider: ShardProvider, key: DatasetKey, build: str, options: WriteOptions) -> None:
        self.provider, self.key, self.build, self.options = provider, key, build, options
        self.contents: list[Content] = []
        self.sample = b""
        """The first bytes of each column."""
        self.interrupt: BaseException | None = None
        """Ctrl-C, if it has been put off so that the finished parts can be stored."""
        self._source: Source | None = None
        self._meter = ContentMeter()

    def status(self) -> Status:
        if self._source is None:
            return Status("the factory is running")
        count, total = max(self._meter.records, self._source.count()), self._source.length
        of_total = "" if total is None else f" of {total:,}"
        return Status(f"{count:,}{of_total} records, {format_size(self._meter.plain_bytes)}", count, total)

    def write(self, records: Any) -> list[Shard]:
        """Store what a factory returned."""
        if is_spark_frame(records) and _executors_can_write(self.provider.store):
            from datalayer.building.spark import write_frame

            self._source = None
            # The store and not the provider, whose cache is a folder of this machine.
            store = self.provider.store
            shards, content = write_frame(records, store, self.key, self.build, self.options)
            self.contents.append(content)
            return shards
        return self.write_chunks(self.chunks_of(records))

    def chunks_of(self, records: Any) -> Iterator[Chunk]:
        return self.measured(open_source(records))

    def measured(self, source: Source) -> Iterator[Chunk]:
        """The chunks of one source, counted and digested."""
        self._source = source
        self._meter = meter = ContentMeter()
        for chunk in meter.measure(source.chunks):
            self.sample = self.sample or b"".join(
                bytes(column.data[:_SAMPLE_BYTES]) for column in chunk.columns
            )
            yield chunk
        self.contents.append(meter.content())

    def write_chunks(self, chunks: Iterable[Chunk]) -> list[Shard]:
        shards, is_remote = [], isinstance(self.provider.store, BucketStore)
        writers, room = _IN_MEMORY if is_remote else _FOLDER_WRITERS, threading.Semaphore(_IN_MEMORY)
        # One more thread writes the shard that fills.
        with contextlib.ExitStack() as drafts, RequestPool(writers + 1, is_remote) as pool:
            pending: collections.deque[Future[Shard]] = collections.deque()
            for draft in self._full_drafts(chunks, pool, drafts):
                while pending and (len(pending) == writers or pending[0].done()):
                    shards.append(pool.result(pending.popleft(), self.interrupt))
                room.acquire()
                pending.append(pool.submit(self._store_shard, draft, functools.cache(room.release)))
            return shards + [pool.result(future, self.interrupt) for future in pending]

    def stored_tags(self) -> dict[str, str]:
        """The store's tag of each file of this build, by its key."""
        entries = self.provider.store.entries(self.key.build_folder(self.build))
        return {entry.key: entry.tag for entry in entries}

    def _full_drafts(
        self, chunks: Iterable[Chunk], pool: RequestPool, drafts: contextlib.ExitStack
    ) -> Iterator[ShardDraft]:
        folder, draft = None, None
        if isinstance(self.provider, InPlaceShards):  # A cache must know a file's size beforehand.
            folder = self.provider.store.path(self.key.build_folder(self.build))
        for chunk in cut_into_shards(chunks, self.options.shard_bytes):
            if draft is None:
                draft = ShardDraft(folder, pool, self.options.compress)
                drafts.callback(draft.close)
            if chunk is None:
                yield draft
                draft = None
            else:
                draft.add(chunk)

    def _store_shard(self, draft: ShardDraft, release: Callable[[], None]) -> Shard:
        """`release` makes room for the next shard, and counts only once."""
        try:
            encoded = dataclasses.replace(draft.encode(), on_release=release)
            return self.provider.put(self.key, self.build, encoded)
        finally:
            release()
            draft.close()
