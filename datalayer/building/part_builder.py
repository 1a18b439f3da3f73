"""Answers a call that has `parts=`, running the factory only for those that no revision holds."""

import contextlib
from dataclasses import replace

from datalayer.base.hashing import digest
from datalayer.base.progress import Progress, Status, say
from datalayer.building import explaining, workers
from datalayer.building.assembly import PartExtents, StoredParts, arrange, repack
from datalayer.building.builder import Builder
from datalayer.building.part_groups import GroupBuilder, group_parts, merged_schema
from datalayer.building.receipts import Receipts
from datalayer.building.writing import Writer
from datalayer.errors import DamagedDataError, RecordError, StorageError, UsageError
from datalayer.format.manifest import Manifest, SourceTable
from datalayer.revisions.call import listed
from datalayer.revisions.watching.recorder import recording
from datalayer.revisions.watching.sources import SHARED, Sources, merged


class PartBuilder(Builder):
    """Everybody who wants the dataset builds parts. Whoever then gets the call's lease assembles them."""

    # Another call may delete a receipt that this one was about to use. Its parts are then in a manifest.
    _most_attempts = 3
    _reused: dict[str, PartExtents]
    _work: GroupBuilder

    def _prepare(self) -> None:
        call = self._call
        assert call.parts
        if not call.parts.values:
            raise UsageError(
                "parts is empty, but a dataset needs at least one. Check the path that they come from."
            )
        revisions = self._catalog.revisions(self._key).newest_first
        self._reused = {} if call.must_run else self._reusable(revisions)
        call.forget_memos()
        indices = {part_id: index for index, part_id in reversed(list(enumerate(call.parts.ids)))}
        missing = sorted(index for part_id, index in indices.items() if part_id not in self._reused)
        self._work = work = GroupBuilder(self._catalog, self._provider, call, group_parts(call, missing))
        changes = explaining.reasons(call, revisions) if missing else []
        why = f": {listed(changes)}" if changes else ""
        say(f"Building {len(missing):,} of the {len(indices):,} parts of {self._key}{why}.")
        self._sweep()

        def status() -> Status:
            done = sum(len(group.indices) for group in work.groups if group.id in work.finished)
            return Status(f"{done:,} of {len(missing):,} parts", done, len(missing))

        with (
            workers.helping(work, min(call.options.workers, len(work.groups)) - 1),
            Progress(f"Building {self._key.name}", status),
        ):
            work.run(wait=False)
            work.run(wait=True)

    def _reusable(self, newest_first: list[Manifest]) -> dict[str, PartExtents]:
        """The parts that today's code would build just as they are stored."""
        call = self._call
        assert call.parts
        wanted, located, drifted = set(call.parts.ids), dict[str, PartExtents](), None
        for found in call.with_inputs(newest_first):
            ids = {part.id: part.id for part in found.parts or ()}
            if found.parts and found.fingerprint_version == 1 and call.version1:
                ids = dict(zip(call.version1.part_ids, call.parts.ids, strict=True))
            if wanted.isdisjoint(ids.get(part.id) for part in found.parts or ()):
                continue
            if call.drift(found.fingerprint):
                drifted = drifted or found
                continue
            usable = wanted - {change.owner for change in call.source_differences(found.fingerprint).changes}
            for each in StoredParts.of_manifest(found).each_part():
                if (part_id := ids.get(each.part.id, "")) in usable:
                    located[part_id] = replace(each, part=each.part._replace(id=part_id))
            wanted -= located.keys()
        if drifted and not located and call.options.on_change == "error":
            call.report_drift(drifted.fingerprint)
        return located

    def _make_manifest(self, writer: Writer) -> Manifest | None:
        call, work = self._call, self._work
        assert call.parts
        if len(work.finished) < len(work.groups):
            return None
        located = self._reused.copy()
        receipts = [work.finished[group.id][1] for group in work.groups]
        finished = [(StoredParts.of_receipt(receipt), receipt.is_small) for receipt in receipts]
        located |= {each.part.id: each for stored, _ in finished for each in stored.each_part()}
        shaped_schema = None
        for index, part_id in enumerate(call.parts.ids):
            if located[part_id].part.records and located[part_id].stored.shaped_schema != shaped_schema:
                shaped_schema = merged_schema(
                    shaped_schema, located[part_id].stored.shaped_schema, call, index
                )
        if shaped_schema is None:
            raise RecordError(f"Cannot store {self._key}: no part has a record. Check the factory's filters.")
        if small := [stored for stored, is_small in finished if is_small]:
            try:
                located |= {each.part.id: each for each in repack(small, writer)}
            except DamagedDataError:
                self._delete_receipts()
                return None
        ordered = [located[part_id] for part_id in call.parts.ids]
        shards, segments = arrange(ordered)
        used = list({id(each.stored): each.stored for each in ordered}.values())
        compressed = call.options.write.compress or any(stored.compressed for stored in used)
        return self._manifest(
            features=("zstd",) * compressed + ("segments",) * (segments is not None),
            revision=digest(*(each.part.digest for each in ordered if each.part.records)),
            inputs=call.inputs(name for stored in used for name in stored.inputs.settings),
            sources=self._sources(ordered),
            first_digests=self._first_digests(ordered),
            shaped_schema=shaped_schema,
            plain_bytes=sum(each.part.plain_bytes for each in ordered),
            shards=shards,
            segments=segments,
            parts=tuple(each.part for each in ordered),
        )

    def _sources(self, located: list[PartExtents]) -> Sources:
        watch, several = self._call.watch, list[Sources]()
        owners: dict[SourceTable, set[str]] = {}
        version1_parts = []
        for each in located:
            stored = each.stored.fingerprint
            if stored is None or stored.version == 1:
                version1_parts.append(each.part.id)
            for table in stored.sources if stored else ():
                owners.setdefault(table, {SHARED}).add(each.part.id)
        if version1_parts:
            # Nothing noted what these read. Their sizes and times still match, so they count as they are now.
            inventory = watch.inventory
            with recording() as nothing:
                pass
            several += inventory.sources(nothing, b"", version1_parts)
        for table, parts in owners.items():
            found = watch.load([table])
            several.append(found.owned_by(parts) if found is not None else Sources(unsettled=[("", SHARED)]))
        return watch.at_the_end(merged(several))

    def _first_digests(self, located: list[PartExtents]) -> dict[str, str]:
        """A part that is built again keeps the key of its splits, so that its records keep their sides."""
        keys: dict[str, str] = {}
        for found in reversed(self._catalog.last_seen(self._key)):
            keys.update(zip((part.id for part in found.parts or ()), found.split_keys, strict=True))
        parts = (each.part for each in located)
        return {part.id: keys[part.id] for part in parts if keys.get(part.id, part.digest) != part.digest}

    def _delete_receipts(self) -> None:
        with contextlib.suppress(StorageError):
            for location, receipt in self._work.finished.values():
                Receipts(self._store, self._key).delete(location, receipt)
