"""Finds a stored revision for a call, or builds one under a lease."""

import contextlib
import datetime
import functools
import threading
import time
from collections.abc import Iterator
from typing import Any

from datalayer.base.arguments import format_size
from datalayer.base.hashing import digest
from datalayer.base.progress import Progress, say
from datalayer.base.threads import every
from datalayer.building import commit, explaining
from datalayer.building.lease import Lease
from datalayer.building.writing import Writer
from datalayer.errors import DamagedDataError, RecordError, StorageError, UnsupportedFormatError, UsageError
from datalayer.format.manifest import Manifest
from datalayer.reading.refs import BaseRef
from datalayer.records.shaped_schema import ShapedSchema
from datalayer.revisions import settings
from datalayer.revisions.call import Call
from datalayer.revisions.catalog import Catalog
from datalayer.revisions.watching.recorder import recording
from datalayer.revisions.watching.sources import Sources, merged
from datalayer.shards.base import ShardProvider
from datalayer.stores import interrupts

_QUIET_S = 1.0
_in_this_thread = threading.local()


class Builder:
    # A factory never runs twice: it may read from an iterator that its first run has used up.
    _max_attempts = 1

    def __init__(self, catalog: Catalog, provider: ShardProvider, call: Call) -> None:
        self._catalog, self._provider, self._call = catalog, provider, call
        self._attempts = 0
        self._began = time.monotonic()
        self._store, self._key = catalog.store, call.key
        self._found: Manifest | None = None
        self.has_built = False

    def answer(self) -> Manifest | BaseRef:
        with self._not_within_itself():
            self._found = self._catalog.find(self._key, self._call.choose)
            # A builder that stalled, and lost its lease, comes round again to wait for the new holder.
            while self._found is None:
                self._prepare()
                build = commit.new_build_id()
                # A build that cannot answer another call gets a lease of its own, so nobody waits for it.
                work = build if self._call.must_run else self._call.parts_digest or ""
                lease = Lease(self._store, self._key, digest(self._call.id, work), build)
                if lease.acquire(is_done=self._find_stored):
                    with lease:
                        # The last holder may have published just before it released the lease.
                        built = None if self._find_stored() else self._build(build, lease)
                    if built is not None:
                        return built
                if self._found is not None:
                    self._clean_up(build)
                if self._found is not None and lease.waited:
                    return self._found
        say_reused(self._found, self._call)
        return self._found

    def _find_stored(self) -> bool:
        self._found = self._call.choose(self._catalog.revisions(self._key).newest_first)
        return self._found is not None

    def _prepare(self) -> None:
        """Work that every caller shares, before one of them takes the lease."""

    def _clean_up(self, build: str) -> None:
        """Once a revision answers the call."""
        self._sweep()

    def _build(self, build: str, lease: Lease) -> Manifest | BaseRef | None:
        """None if somebody aborted the build."""
        if self._attempts == self._max_attempts:
            raise StorageError(
                f"The build of {self._key} was removed from {self._catalog.location} before it could be "
                "published. Build it again."
            )
        self._attempts += 1
        self._sweep()
        writer = Writer(self._provider, self._key, build, self._call.options.write)
        lease.status = writer.status
        try:
            with Progress(f"Building {self._key.name}", writer.status):
                result = self._make_manifest(writer)
        except BaseException as error:
            aborted = False
            with interrupts.cleaning_up():
                # In a folder, the clean-up that aborts a build also deletes the shard that it had staged.
                aborted = type(error) is StorageError and commit.is_aborted(self._store, self._key, build)
                commit.discard(self._store, self._key, build)
            if aborted:
                return None
            raise
        if result is None or isinstance(result, BaseRef):
            return result
        earlier = self._catalog.last_seen(self._key)
        same_records = next((each for each in earlier if each.revision == result.revision), None)
        advice = explaining.advice_on_same_records(self._call, same_records) if same_records else None
        manifest = commit.publish(self._catalog, self._call, build, result)
        if manifest is None:
            return None
        self._catalog.bundle_manifests(self._key)
        self._clean_up(build)
        self.has_built = True
        if same_records and manifest.shards == same_records.shards:
            say(advice or explaining.reuse_message(manifest, self._call))
        else:
            say(
                f"Cached {self._key}: {manifest.records:,} records, {format_size(manifest.size_bytes)}, "
                f"in {time.monotonic() - self._began:.1f} s."
            )
        return manifest

    def _make_manifest(self, writer: Writer) -> Manifest | BaseRef | None:
        call, key = self._call, self._key
        why = explaining.why_building(call, self._catalog.last_seen(key), self._catalog.location)
        inventory = call.watch.inventory if call.subject else None
        call.forget_memos()
        # A generator reads its settings and files only while it is drained.
        with (
            settings.recording() as settings_read,
            recording() if inventory else contextlib.nullcontext() as seen,
        ):
            records = _run_and_announce(call, why)
            if isinstance(records, BaseRef):
                return records
            try:
                shards = writer.write(records)
                if not shards:
                    raise RecordError("there is no record. Check the factory's paths and filters.")
            except RecordError as error:
                raise RecordError(f"Cannot store {key}: {error}") from None
        (content,) = writer.contents
        assert content.shaped_schema
        return self._manifest(
            features=("zstd",) if call.options.write.compress else (),
            revision=content.digest,
            inputs=call.inputs(settings_read),
            sources=merged(inventory.sources(seen, writer.sample)) if inventory and seen else Sources(),
            shaped_schema=content.shaped_schema,
            plain_bytes=content.plain_bytes,
            shards=tuple(shards),
        )

    def _manifest(
        self,
        revision: str,
        sources: Sources,
        shaped_schema: ShapedSchema,
        plain_bytes: int,
        **rest: Any,
    ) -> Manifest:
        call = self._call
        for same_records in self._catalog.last_seen(self._key) if sources.unsettled else ():
            # A file that changes in two builds with the same records is the factory's own work.
            if (
                same_records.revision == revision
                and same_records.fingerprint
                and (old := call.watch.load(same_records.fingerprint.sources))
            ):
                sources.unsettled = sorted(set(sources.unsettled) - set(old.unsettled))
        fingerprint = call.fingerprint_after_run(revision)
        return Manifest(
            **vars(self._key),
            revision=revision,
            created=datetime.datetime.now(datetime.timezone.utc),
            fingerprint=fingerprint.model_copy(update={"sources": call.watch.save(sources)}),
            record=shaped_schema.schema,
            common_shapes=shaped_schema.common_shapes,
            plain_bytes=max(plain_bytes, 1),
            **rest,
        )

    def _sweep(self) -> None:
        # Another user's leftovers may not be ours to delete, and a damaged manifest may name them.
        with contextlib.suppress(StorageError, DamagedDataError, UnsupportedFormatError):
            commit.sweep(self._catalog, self._key)

    @contextlib.contextmanager
    def _not_within_itself(self) -> Iterator[None]:
        active: set[tuple[str, str]] = vars(_in_this_thread).setdefault("calls", set())
        this = (self._catalog.location, self._call.id)
        if this in active:
            raise UsageError(
                f"The factory of {self._key} asks for that same dataset, and would wait for itself. "
                "Give the inner one another name."
            )
        active.add(this)
        try:
            yield
        finally:
            active.remove(this)


def _run_and_announce(call: Call, message: str) -> Any:
    """A factory that soon returns a DataRef builds nothing, and so gets no message."""
    announce, records = functools.cache(lambda: say(message)), None
    try:
        with every(_QUIET_S, announce):
            records = call.run()
        return records
    finally:
        if not isinstance(records, BaseRef):
            announce()


def say_reused(manifest: Manifest, call: Call) -> None:
    say(explaining.reuse_message(manifest, call))
