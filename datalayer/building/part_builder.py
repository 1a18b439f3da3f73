"""Answers a call that has parts, building only those that no revision or receipt holds."""

import base64
import contextlib
import functools
import itertools
from collections.abc import Sequence

import xxhash

from datalayer.base.hashing import digest_of_all
from datalayer.base.progress import Progress, Status, say
from datalayer.building import commit, explaining, workers
from datalayer.building.assembly import arrange, repack
from datalayer.building.builder import Builder
from datalayer.building.part_cleanup import delete_receipts
from datalayer.building.part_places import PartIndex, PartPlaces, StoredParts
from datalayer.building.part_reuse import EarlierParts, ReusableParts
from datalayer.building.part_schemas import SchemaList, holds, schema_of
from datalayer.building.part_sources import sources_of
from datalayer.building.part_work import PartWork
from datalayer.building.verification import tags_of_whole_shards
from datalayer.building.writing import Writer
from datalayer.errors import DamagedDataError, StorageError, UnsupportedFormatError, UsageError
from datalayer.format.manifest import Manifest, PartTables, Shard, TableFile
from datalayer.format.part_table import PartTable, pack_split_keys, texts_of
from datalayer.records.classes import with_classes
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.records.struct_lists import loses_struct_lists
from datalayer.revisions.call import Call, listed
from datalayer.revisions.catalog import Catalog
from datalayer.revisions.listed_parts import ListedParts
from datalayer.shards.base import ShardProvider

_MAX_INLINE_BYTES = 2**14
_DIGESTS_AT_ONCE = 2**14


class PartBuilder(Builder):
    """Everybody who wants the dataset builds parts. Whoever then gets the call's lease assembles them."""

    # An attempt that finds shards to be of no use leaves their parts to the next.
    _max_attempts = 3
    _index: PartIndex
    _earlier: EarlierParts
    _places: PartPlaces

    def __init__(self, catalog: Catalog, provider: ShardProvider, call: Call) -> None:
        super().__init__(catalog, provider, call)
        self._work: PartWork | None = None
        self._unusable: set[Shard] = set()
        self._tags: dict[Shard, str] = {}

    def _prepare(self) -> None:
        call = self._call
        assert call.parts
        if not call.parts.count:
            raise UsageError(
                "parts is empty, but a dataset needs at least one. Check the path that they come from."
            )
        if self._work is None:
            self._index = PartIndex(call.parts)
            self._work = PartWork(self._catalog, self._provider, call, self._index)
        work, revisions = self._work, self._catalog.revisions(self._key).newest_first
        self._earlier = EarlierParts(self._catalog, call, self._index, revisions)
        self._places = places = PartPlaces(self._index)
        total, reusables = int(places.is_missing.sum()), list(self._earlier.reusables())
        if self._earlier.drifted and not reusables and call.options.on_change == "error":
            call.report_drift(self._earlier.drifted.fingerprint)
        self._take(reusables)
        call.forget_memos()
        self._sweep()
        work.start(places.is_missing, self._unusable)
        missing = work.parts_left()
        changes = explaining.reasons(call, revisions) if missing else []
        why = f": {listed(changes)}" if changes else ""
        say(f"Building {missing:,} of the {total:,} parts of {self._key}{why}.")

        def status() -> Status:
            done = missing - work.parts_left()
            return Status(f"{done:,} of {missing:,} parts, {work.status().text}", done, missing)

        with (
            workers.running_workers(work, min(call.options.workers, missing) - 1),
            Progress(f"Building {self._key.name}", status),
        ):
            work.run(wait=True)
        self._take([reusable for reusable in work.reusables.values() if reusable])

    def _take(self, reusables: Sequence[ReusableParts]) -> None:
        """Use stored parts, unless they lie in a shard that is missing or damaged."""
        reusables = [
            each for each in reusables if (each.is_usable & self._places.is_missing[each.places]).any()
        ]
        known = {shard: state.tag for each in reusables for shard, state in each.stored.shards.items()}
        self._tags |= (whole := tags_of_whole_shards(self._store, self._key, known))
        self._unusable |= known.keys() - whole.keys()
        for stored, places, is_usable in reusables:
            self._places.fill(stored, places, is_usable & ~stored.lies_in(self._unusable))

    def _make_manifest(self, writer: Writer) -> Manifest | None:
        call = self._call
        if self._places.is_missing.any():
            return None
        groups, rows = self._places.chosen()
        shaped, table = schema_of(call, PartTable.joined([each.table for each in groups]).picked(rows))
        if unmarked := _with_unmarked_struct_lists(groups, shaped) - self._unusable:
            self._unusable |= unmarked
            return None
        try:
            packed = repack(groups, rows, writer)
        except DamagedDataError:
            self._unusable |= {shard for stored in groups if stored.build for shard in stored.shards}
            return None
        shards, record_map = arrange(packed, rows)
        if not all(self._keep(stored) for stored in packed if stored.build and stored.shards):
            return None
        held = SchemaList()
        numbers = {id(state.shaped_schema): state.shaped_schema for state in shards.values()}
        numbered = {name: held.number(each) for name, each in numbers.items()}
        bare = [stored.bare_schema for stored in packed if stored.bare_schema]
        # Shards are read fastest in their own shapes. What only a part that has gone needed is left out.
        shaped = functools.reduce(
            ShapedSchema.merged, [each for each in held.schemas if holds(shaped, each)], shaped
        )
        imported = call.parts if isinstance(call.parts, ListedParts) else None
        compressed = any(stored.compressed for stored in packed)
        segments = record_map.for_manifest()
        keys = self._earlier.split_keys(table.digests)
        return self._manifest(
            features=(*("zstd",) * compressed, *("segments",) * (segments is not None)),
            revision=_revision_of(table, imported.class_tokens if imported else []),
            inputs=call.inputs(name for stored in groups for name in stored.inputs.settings),
            sources=sources_of(call, groups, rows),
            shaped_schema=with_classes(shaped, imported.classes) if imported else shaped,
            bare_schema=functools.reduce(ShapedSchema.merged, bare) if bare else None,
            plain_bytes=int(table.plain_bytes.sum()),
            shards=tuple(shards),
            segments=segments,
            held_schemas=tuple(held.schemas),
            shard_states=tuple(
                (self._tags.get(shard, state.tag or ""), numbered[id(state.shaped_schema)])
                for shard, state in shards.items()
            ),
            part_tables=PartTables(
                count=len(table),
                records=record_map.records,
                parts=self._store_table(table.to_bytes(), writer.build),
                splits=self._store_table(pack_split_keys(keys, table.records), writer.build),
                source=imported.source_digest if imported else "",
            ),
        )

    def _keep(self, stored: StoredParts) -> bool:
        """Whether a receipt's shards are safe from clean-ups now, so that a manifest may name them."""
        assert stored.build
        outcome = commit.decide(self._store, self._key, stored.build, commit.Outcome(verdict="keep"))
        if outcome.verdict == "abort":
            self._unusable |= stored.shards.keys()
        return outcome.verdict == "keep"

    def _store_table(self, data: bytes, build: str) -> TableFile:
        table = TableFile(build, xxhash.xxh3_128_hexdigest(data), None)
        if len(data) <= _MAX_INLINE_BYTES:
            return table._replace(text=base64.b64encode(data).decode())
        self._store.write(self._key.table(table), data)
        return table

    def _clean_up(self, build: str) -> None:
        if self._work:
            with contextlib.suppress(StorageError, DamagedDataError, UnsupportedFormatError):
                delete_receipts(self._catalog, self._call, self._work, build)
        super()._clean_up(build)


def _with_unmarked_struct_lists(groups: Sequence[StoredParts], whole: ShapedSchema) -> set[Shard]:
    """Format version 1 did not note which dicts were lists of structs. Only building them again tells."""
    return {
        shard
        for stored in groups
        if stored.bare_schema and loses_struct_lists(stored.bare_schema.schema, whole.schema)
        for shard, state in stored.shards.items()
        if loses_struct_lists(state.shaped_schema.schema, whole.schema)
    }


def _revision_of(table: PartTable, class_tokens: list[str]) -> str:
    digests = table.digests[table.records > 0]
    pieces = (digests[low : low + _DIGESTS_AT_ONCE] for low in range(0, len(digests), _DIGESTS_AT_ONCE))
    return digest_of_all(itertools.chain(itertools.chain.from_iterable(map(texts_of, pieces)), class_tokens))
