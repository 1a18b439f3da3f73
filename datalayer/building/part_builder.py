"""Answers a call that has `parts=`, running the factory only for those that no revision holds."""

import contextlib

from datalayer.building import workers
from datalayer.building.assembly import Piece, Stock, arrange, repack
from datalayer.building.builder import Builder
from datalayer.building.receipts import Receipts
from datalayer.building.units import UnitWork, cut_into_units, merged_form
from datalayer.building.writing import Writer
from datalayer.errors import DamagedDataError, RecordError, StorageError
from datalayer.format.manifest import Manifest
from datalayer.report import Progress, Status, say
from datalayer.stable_values import digest


class PartBuilder(Builder):
    """Everybody who wants the dataset builds parts. Whoever then gets the call's lease assembles them."""

    # Another call may retire a receipt that this one was about to use. Its parts are then in a manifest.
    _most_rounds = 3
    _pieces: dict[str, Piece]
    _work: UnitWork

    def _prepare(self) -> None:
        call = self._call
        assert call.parts
        self._pieces = self._reusable()
        places = {part_id: place for place, part_id in reversed(list(enumerate(call.parts.ids)))}
        missing = sorted(place for part_id, place in places.items() if part_id not in self._pieces)
        self._work = work = UnitWork(self._catalog, self._shelf, call, cut_into_units(call, missing))
        say(f"Building {len(missing):,} of the {len(places):,} parts of {self._key}.")
        self._sweep()

        def status() -> Status:
            done = sum(len(unit.places) for unit in work.units if unit.id in work.finished)
            return Status(f"{done:,} of {len(missing):,} parts", done, len(missing))

        with (
            workers.helping(work, min(call.workers, len(work.units)) - 1),
            Progress(f"Building {self._key.name}", status),
        ):
            work.run(wait=False)
            work.run(wait=True)

    def _reusable(self) -> dict[str, Piece]:
        call = self._call
        assert call.parts
        revisions = self._catalog.revisions(self._key).newest_first
        fitting = [found for found in revisions if found.parts and call.shares_parts_with(found.inputs)]
        wanted, pieces = set(call.parts.ids), dict[str, Piece]()
        for found in sorted(fitting, key=lambda found: bool(call.present.changes(found.fingerprint))):
            if wanted.isdisjoint(part.id for part in found.parts or ()):
                continue
            if call.present.changes(found.fingerprint) and call.on_change == "rebuild":
                break
            if call.on_change == "error":
                call.report_drift(found.fingerprint)
            pieces |= {
                piece.part.id: piece for piece in Stock.of_manifest(found).pieces() if piece.part.id in wanted
            }
            wanted -= pieces.keys()
        return pieces

    def _run_factory(self, writer: Writer) -> Manifest | None:
        call, work = self._call, self._work
        assert call.parts
        if len(work.finished) < len(work.units):
            return None
        pieces = self._pieces.copy()
        receipts = [work.finished[unit.id][1] for unit in work.units]
        stocks = [(Stock.of_receipt(receipt), receipt.is_small) for receipt in receipts]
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
        compressed = call.options.compress or any(stock.compressed for stock in used)
        return self._manifest(
            features=("zstd",) * compressed + ("segments",) * (segments is not None),
            revision=digest(*(piece.part.digest for piece in ordered if piece.part.records)),
            inputs=call.inputs(name for stock in used for name in stock.inputs.settings),
            fingerprint=call.present.mixed_with(stock.fingerprint for stock in used),
            form=form,
            plain_bytes=sum(piece.part.plain_bytes for piece in ordered),
            shards=shards,
            segments=segments,
            parts=tuple(piece.part for piece in ordered),
        )

    def _retire(self) -> None:
        with contextlib.suppress(StorageError):
            for location, receipt in self._work.finished.values():
                Receipts(self._store, self._key).retire(location, receipt)
