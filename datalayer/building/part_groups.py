"""Builds the missing parts of a call, together with every other process that wants them."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from datalayer.base.hashing import digest
from datalayer.building import commit
from datalayer.building.content import Content
from datalayer.building.lease import Lease
from datalayer.building.receipts import Receipt, Receipts
from datalayer.building.writing import Writer
from datalayer.errors import RecordError, StorageError
from datalayer.format.manifest import Part
from datalayer.records.chunks import Chunk
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.revisions import settings
from datalayer.revisions.call import Call
from datalayer.revisions.catalog import Catalog
from datalayer.revisions.watching.recorder import recording
from datalayer.shards.base import ShardProvider

# A group costs some requests, so thousands of parts are claimed and stored a few at a time.
_MOST_GROUPS = 256
_SMALL_SHARE_OF_A_SHARD = 0.25


@dataclass(frozen=True)
class PartGroup:
    """Parts that one process builds in one go, by their indices in the call's list."""

    id: str
    indices: tuple[int, ...]


def group_parts(call: Call, missing: Sequence[int]) -> list[PartGroup]:
    assert call.parts
    size = max(1, -(-len(missing) // _MOST_GROUPS))
    runs = [tuple(missing[low : low + size]) for low in range(0, len(missing), size)]
    # Where values cannot be compared, no other call's parts will do.
    call_id = commit.new_build_id() if call.must_run else call.id
    return [PartGroup(digest(call_id, *(call.parts.ids[index] for index in run)), run) for run in runs]


def merged_schema(
    shaped_schema: ShapedSchema | None, other: ShapedSchema | None, call: Call, index: int
) -> ShapedSchema | None:
    with _naming_the_part(call, index):
        return shaped_schema.merged(other) if shaped_schema and other else shaped_schema or other


@contextlib.contextmanager
def _naming_the_part(call: Call, index: int) -> Iterator[None]:
    try:
        yield
    except RecordError as error:
        raise RecordError(f"Cannot store {call.key}, part {index:,}: {error}") from None


class GroupBuilder:
    """Builds groups in one process. It can be pickled, for a worker."""

    def __init__(
        self, catalog: Catalog, provider: ShardProvider, call: Call, groups: list[PartGroup]
    ) -> None:
        self._catalog, self._provider, self._call, self.groups = catalog, provider, call, groups
        self._receipts = Receipts(catalog.store, call.key)
        self.finished: dict[str, tuple[str, Receipt]] = {}
        """By group: where its receipt is, and the receipt."""
        self._own_builds: set[str] = set()

    def run(self, wait: bool) -> None:
        """Build the groups that nobody else is building. With `wait`, wait for the rest too."""
        for group in self.groups:
            if group.id in self.finished:
                continue
            build = commit.new_build_id()
            lease = Lease(self._catalog.store, self._call.key, group.id, build)
            is_done = functools.partial(self._is_done, group)
            if lease.acquire(is_done, wait):
                with lease:
                    if not is_done():
                        self._build(group, build, lease)
            elif group.id not in self.finished and self._is_published():
                return

    def _is_done(self, group: PartGroup) -> bool:
        # In this order, because receipts are deleted after the manifest has appeared.
        return self._next_number(group) is None or self._is_published()

    def _is_published(self) -> bool:
        return self._call.choose(self._catalog.revisions(self._call.key).newest_first) is not None

    def _next_number(self, group: PartGroup) -> int | None:
        """The number for a new receipt, or None if one serves already."""
        receipts, number = self._receipts.read(group.id)
        for location, receipt in receipts.items():
            if receipt.build in self._own_builds or self._serves(receipt):
                self.finished[group.id] = (location, receipt)
                return None
        return number

    def _serves(self, receipt: Receipt) -> bool:
        call, stored = self._call, receipt.fingerprint
        if stored.version == 1 or not call.has_inputs(receipt.inputs) or call.code_changes(stored):
            return False
        return call.watch.still_holds(stored.sources)

    def _build(self, group: PartGroup, build: str, lease: Lease) -> None:
        call, store = self._call, self._catalog.store
        writer = Writer(self._provider, call.key, build, call.options.write)
        self._own_builds.add(build)
        lease.status = writer.status
        try:
            receipt = self._write(group, writer)
            if commit.decide(store, call.key, build, commit.Outcome(verdict="keep")).verdict == "keep":
                while (number := self._next_number(group)) is not None:
                    self._receipts.add(group.id, number, receipt)
                if self.finished[group.id][1].build == build:
                    return
        except BaseException as error:
            # After "keep" a receipt may name the build, so only what is certainly unnamed is deleted.
            with contextlib.suppress(StorageError):
                was_aborted = commit.is_aborted(store, call.key, build)
                if commit.decide(store, call.key, build, commit.Outcome(verdict="abort")).verdict == "abort":
                    commit.discard(store, call.key, build)
                if was_aborted and type(error) is StorageError:
                    return
            raise
        commit.discard(store, call.key, build)

    def _write(self, group: PartGroup, writer: Writer) -> Receipt:
        call, parts = self._call, self._call.parts
        assert parts

        def chunks() -> Iterator[Chunk]:
            for index in group.indices:
                seen.part = parts.ids[index]
                records = call.run(parts.values[index])
                with _naming_the_part(call, index):
                    yield from writer.chunks_of(records)

        inventory = call.watch.inventory
        with settings.recording() as settings_read, recording() as seen:
            if len(group.indices) == 1:
                seen.part = parts.ids[group.indices[0]]
                records = call.run(parts.values[group.indices[0]])
                with _naming_the_part(call, group.indices[0]):
                    shards = writer.write(records)
            else:
                shards = writer.write_chunks(chunks())
        shaped_schema = None
        for index, content in zip(group.indices, writer.contents, strict=True):
            shaped_schema = merged_schema(shaped_schema, content.shaped_schema, call, index)
        plain_bytes = sum(content.plain_bytes for content in writer.contents)
        named, read = inventory.sources(seen, writer.sample, [parts.ids[index] for index in group.indices])
        sources = call.watch.save(named) + call.watch.save(read, inline=True)
        return Receipt(
            build=writer.build,
            inputs=call.inputs(settings_read),
            fingerprint=call.current.fingerprint.model_copy(update={"sources": sources}),
            parts=tuple(map(_part, (parts.ids[index] for index in group.indices), writer.contents)),
            shaped_schema=shaped_schema,
            shards=tuple(shards),
            compressed=call.options.write.compress,
            is_small=plain_bytes < call.options.write.shard_bytes * _SMALL_SHARE_OF_A_SHARD,
        )


def _part(part_id: str, content: Content) -> Part:
    return Part(part_id, content.digest, content.records, content.plain_bytes)
