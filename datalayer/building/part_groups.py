"""Builds the missing parts of a call, together with every other process that wants them."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from datalayer.base.hashing import digest
from datalayer.building import commit as outcome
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

# A unit costs some requests, so thousands of parts are claimed and stored a few at a time.
_MOST_UNITS = 256
_SMALL_SHARE_OF_A_SHARD = 0.25


@dataclass(frozen=True)
class Unit:
    """Parts that one process builds in one go, by their places in the call's list."""

    id: str
    places: tuple[int, ...]


def cut_into_units(call: Call, missing: Sequence[int]) -> list[Unit]:
    assert call.parts
    size = max(1, -(-len(missing) // _MOST_UNITS))
    runs = [tuple(missing[low : low + size]) for low in range(0, len(missing), size)]
    # Where values cannot be compared, no other call's parts will do.
    call_id = outcome.new_build_id() if call.must_run else call.id
    return [Unit(digest(call_id, *(call.parts.ids[place] for place in run)), run) for run in runs]


def merged_form(
    form: ShapedSchema | None, other: ShapedSchema | None, call: Call, place: int
) -> ShapedSchema | None:
    with _naming_the_part(call, place):
        return form.merged(other) if form and other else form or other


@contextlib.contextmanager
def _naming_the_part(call: Call, place: int) -> Iterator[None]:
    try:
        yield
    except RecordError as error:
        raise RecordError(f"Cannot store {call.key}, part {place:,}: {error}") from None


class UnitWork:
    """One process's share. It can be pickled, for a worker."""

    def __init__(self, catalog: Catalog, provider: ShardProvider, call: Call, units: list[Unit]) -> None:
        self._catalog, self._provider, self._call, self.units = catalog, provider, call, units
        self._receipts = Receipts(catalog.store, call.key)
        self.finished: dict[str, tuple[str, Receipt]] = {}
        """By unit: where its receipt is, and the receipt."""
        self._own_builds: set[str] = set()

    def run(self, wait: bool) -> None:
        """Build the units that nobody else is at. With `wait`, see the others done too."""
        for unit in self.units:
            if unit.id in self.finished:
                continue
            build = outcome.new_build_id()
            lease = Lease(self._catalog.store, self._call.key, unit.id, build)
            needless = functools.partial(self._is_needless, unit)
            if lease.acquire(needless, wait):
                with lease:
                    if not needless():
                        self._build(unit, build, lease)
            elif unit.id not in self.finished and self._is_published():
                return

    def _is_needless(self, unit: Unit) -> bool:
        # In this order, because receipts are deleted after the manifest has appeared.
        return self._next_number(unit) is None or self._is_published()

    def _is_published(self) -> bool:
        return self._call.choose(self._catalog.revisions(self._call.key).newest_first) is not None

    def _next_number(self, unit: Unit) -> int | None:
        """The number for a new receipt, or None if one serves already."""
        receipts, number = self._receipts.read(unit.id)
        for location, receipt in receipts.items():
            if receipt.build in self._own_builds or self._serves(receipt):
                self.finished[unit.id] = (location, receipt)
                return None
        return number

    def _serves(self, receipt: Receipt) -> bool:
        call, stored = self._call, receipt.fingerprint
        if stored.version == 1 or not call.has_inputs(receipt.inputs) or call.code_changes(stored):
            return False
        return call.watch.still_holds(stored.sources)

    def _build(self, unit: Unit, build: str, lease: Lease) -> None:
        call, store = self._call, self._catalog.store
        writer = Writer(self._provider, call.key, build, call.options.write)
        self._own_builds.add(build)
        lease.status = writer.status
        try:
            receipt = self._write(unit, writer)
            if outcome.decide(store, call.key, build, outcome.Outcome(verdict="keep")).verdict == "keep":
                while (number := self._next_number(unit)) is not None:
                    self._receipts.add(unit.id, number, receipt)
                if self.finished[unit.id][1].build == build:
                    return
        except BaseException as error:
            # After "keep" a receipt may name the build, so only what is certainly unnamed is deleted.
            with contextlib.suppress(StorageError):
                was_aborted = outcome.is_aborted(store, call.key, build)
                if (
                    outcome.decide(store, call.key, build, outcome.Outcome(verdict="abort")).verdict
                    == "abort"
                ):
                    outcome.discard(store, call.key, build)
                if was_aborted and type(error) is StorageError:
                    return
            raise
        outcome.discard(store, call.key, build)

    def _write(self, unit: Unit, writer: Writer) -> Receipt:
        call, parts = self._call, self._call.parts
        assert parts

        def chunks() -> Iterator[Chunk]:
            for place in unit.places:
                seen.part = parts.ids[place]
                records = call.run(parts.values[place])
                with _naming_the_part(call, place):
                    yield from writer.chunks_of(records)

        survey = call.watch.survey
        with settings.recording() as settings_read, recording() as seen:
            if len(unit.places) == 1:
                seen.part = parts.ids[unit.places[0]]
                records = call.run(parts.values[unit.places[0]])
                with _naming_the_part(call, unit.places[0]):
                    shards = writer.write(records)
            else:
                shards = writer.write_chunks(chunks())
        form = None
        for place, content in zip(unit.places, writer.contents, strict=True):
            form = merged_form(form, content.form, call, place)
        plain_bytes = sum(content.plain_bytes for content in writer.contents)
        named, read = survey.sources(seen, writer.sample, [parts.ids[place] for place in unit.places])
        sources = call.watch.save(named) + call.watch.save(read, inline=True)
        return Receipt(
            build=writer.build,
            inputs=call.inputs(settings_read),
            fingerprint=call.present.fingerprint.model_copy(update={"sources": sources}),
            parts=tuple(map(_part, (parts.ids[place] for place in unit.places), writer.contents)),
            form=form,
            shards=tuple(shards),
            compressed=call.options.write.compress,
            is_small=plain_bytes < call.options.write.shard_bytes * _SMALL_SHARE_OF_A_SHARD,
        )


def _part(part_id: str, content: Content) -> Part:
    return Part(part_id, content.digest, content.records, content.plain_bytes)
