"""Answers a call that has `parts=`, running the factory only for those that no revision holds."""

import contextlib
from dataclasses import replace

from datalayer.base.hashing import digest
from datalayer.base.progress import Progress, Status, say
from datalayer.building import explaining, workers
from datalayer.building.assembly import PartExtents, StoredParts, arrange, repack
from datalayer.building.builder import Builder
from datalayer.building.part_groups import UnitWork, cut_into_units, merged_form
from datalayer.building.receipts import Receipts
from datalayer.building.writing import Writer
from datalayer.errors import DamagedDataError, RecordError, StorageError, UsageError
from datalayer.format.manifest import Manifest, SourceTable
from datalayer.revisions.call import listed
from datalayer.revisions.watching.recorder import recording
from datalayer.revisions.watching.sources import SHARED, Sources, merged


class PartBuilder(Builder):
    """Everybody who wants the dataset builds parts. Whoever then gets the call's lease assembles them."""

    # Another call may retire a receipt that this one was about to use. Its parts are then in a manifest.
    _most_rounds = 3
    _pieces: dict[str, PartExtents]
    _work: UnitWork

    def _prepare(self) -> None:
        call = self._call
        assert call.parts
        if not call.parts.values:
            raise UsageError(
                "parts is empty, but a dataset needs at least one. Check the path that they come from."
            )
        revisions = self._catalog.revisions(self._key).newest_first
        self._pieces = {} if call.must_run else self._reusable(revisions)
        call.forget_memos()
        places = {part_id: place for place, part_id in reversed(list(enumerate(call.parts.ids)))}
        missing = sorted(place for part_id, place in places.items() if part_id not in self._pieces)
        self._work = work = UnitWork(self._catalog, self._provider, call, cut_into_units(call, missing))
        changes = explaining.reasons(call, revisions) if missing else []
        why = f": {listed(changes)}" if changes else ""
        say(f"Building {len(missing):,} of the {len(places):,} parts of {self._key}{why}.")
        self._sweep()

        def status() -> Status:
            done = sum(len(unit.places) for unit in work.units if unit.id in work.finished)
            return Status(f"{done:,} of {len(missing):,} parts", done, len(missing))

        with (
            workers.helping(work, min(call.options.workers, len(work.units)) - 1),
            Progress(f"Building {self._key.name}", status),
        ):
            work.run(wait=False)
            work.run(wait=True)

    def _reusable(self, newest_first: list[Manifest]) -> dict[str, PartExtents]:
        """The parts that today's code would build just as they are stored."""
        call = self._call
        assert call.parts
        wanted, pieces, drifted = set(call.parts.ids), dict[str, PartExtents](), None
        for found in call.with_inputs(newest_first):
            ids = {part.id: part.id for part in found.parts or ()}
            if found.parts and found.fingerprint_version == 1 and call.version1:
                ids = dict(zip(call.version1.part_ids, call.parts.ids, strict=True))
            if wanted.isdisjoint(ids.get(part.id) for part in found.parts or ()):
                continue
            if call.drift(found.fingerprint):
                drifted = drifted or found
                continue
            usable = wanted - {change.owner for change in call.verdict(found.fingerprint).changes}
            for piece in StoredParts.of_manifest(found).pieces():
                if (part_id := ids.get(piece.part.id, "")) in usable:
                    pieces[part_id] = replace(piece, part=piece.part._replace(id=part_id))
            wanted -= pieces.keys()
        if drifted and not pieces and call.options.on_change == "error":
            call.report_drift(drifted.fingerprint)
        return pieces

    def _run_factory(self, writer: Writer) -> Manifest | None:
        call, work = self._call, self._work
        assert call.parts
        if len(work.finished) < len(work.units):
            return None
        pieces = self._pieces.copy()
        receipts = [work.finished[unit.id][1] for unit in work.units]
        stocks = [(StoredParts.of_receipt(receipt), receipt.is_small) for receipt in receipts]
        pieces |= {piece.part.id: piece for stock, _ in stocks for piece in stock.pieces()}
        form = None
        for place, part_id in enumerate(call.parts.ids):
            if pieces[part_id].part.records and pieces[part_id].stock.form != form:
                form = merged_form(form, pieces[part_id].stock.form, call, place)
        if form is None:
            raise RecordError(f"Cannot store {self._key}: no part has a record. Check the factory's filters.")
        if small := [stock for stock, is_small in stocks if is_small]:
            try:
                pieces |= {piece.part.id: piece for piece in repack(small, writer)}
            except DamagedDataError:
                self._retire()
                return None
        ordered = [pieces[part_id] for part_id in call.parts.ids]
        shards, segments = arrange(ordered)
        used = list({id(piece.stock): piece.stock for piece in ordered}.values())
        compressed = call.options.write.compress or any(stock.compressed for stock in used)
        return self._manifest(
            features=("zstd",) * compressed + ("segments",) * (segments is not None),
            revision=digest(*(piece.part.digest for piece in ordered if piece.part.records)),
            inputs=call.inputs(name for stock in used for name in stock.inputs.settings),
            sources=self._sources(ordered),
            first_digests=self._first_digests(ordered),
            form=form,
            plain_bytes=sum(piece.part.plain_bytes for piece in ordered),
            shards=shards,
            segments=segments,
            parts=tuple(piece.part for piece in ordered),
        )

    def _sources(self, pieces: list[PartExtents]) -> Sources:
        watch, several = self._call.watch, list[Sources]()
        owners: dict[SourceTable, set[str]] = {}
        unwatched = []
        for piece in pieces:
            stored = piece.stock.fingerprint
            if stored is None or stored.version == 1:
                unwatched.append(piece.part.id)
            for table in stored.sources if stored else ():
                owners.setdefault(table, {SHARED}).add(piece.part.id)
        if unwatched:
            # Nothing noted what these read. Their sizes and times still match, so they count as they are now.
            survey = watch.survey
            with recording() as nothing:
                pass
            several += survey.sources(nothing, b"", unwatched)
        for table, parts in owners.items():
            found = watch.load([table])
            several.append(found.owned_by(parts) if found is not None else Sources(unsettled=[("", SHARED)]))
        return watch.at_the_end(merged(several))

    def _first_digests(self, pieces: list[PartExtents]) -> dict[str, str]:
        """A part that is built again keeps the key of its splits, so that its records keep their sides."""
        keys: dict[str, str] = {}
        for found in reversed(self._catalog.last_seen(self._key)):
            keys.update(zip((part.id for part in found.parts or ()), found.split_keys, strict=True))
        parts = (piece.part for piece in pieces)
        return {part.id: keys[part.id] for part in parts if keys.get(part.id, part.digest) != part.digest}

    def _retire(self) -> None:
        with contextlib.suppress(StorageError):
            for location, receipt in self._work.finished.values():
                Receipts(self._store, self._key).retire(location, receipt)
