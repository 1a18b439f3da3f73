"""Decides, once, whether a build's shards are kept or deleted.

A builder must win "keep" before it publishes, and a clean-up must win "abort" before it deletes. So a
builder that stalls and wakes cannot publish shards that are gone.
"""

import contextlib
import uuid
from typing import Literal

import pydantic

from datalayer.building.lease import leases_of
from datalayer.building.receipts import Receipts
from datalayer.errors import StorageError, UnreachableError
from datalayer.format.manifest import Fingerprint, Inputs, Manifest
from datalayer.format.paths import DatasetKey
from datalayer.revisions.call import Call
from datalayer.revisions.catalog import Catalog
from datalayer.stores import retries
from datalayer.stores.base import Store
from datalayer.stores.bucket import BucketStore


class Outcome(pydantic.BaseModel, frozen=True):
    verdict: Literal["keep", "abort"]
    inputs: Inputs | None = None
    fingerprint: Fingerprint | None = None
    """Set under "rebuild", where only a revision with this fingerprint will do."""
    token: str = pydantic.Field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def is_for_parts(self) -> bool:
        """Whether it keeps a batch of parts, which is needed only while a receipt or a manifest names it."""
        return self.inputs is None and bool(self.token)


def new_build_id() -> str:
    return uuid.uuid4().hex[-16:]


def decide(store: Store, key: DatasetKey, build: str, proposal: Outcome) -> Outcome:
    """The build's outcome: the proposal, unless it already had one."""
    try:
        if store.create(key.outcome(build), proposal.model_dump_json().encode()):
            return proposal
    except StorageError as error:
        # In a folder, the clean-up that aborted the build also deletes the file that we had staged.
        if isinstance(error, UnreachableError) or not is_aborted(store, key, build):
            raise
    # If the outcome is unreadable or was just removed, the proposal loses: that is safe either way.
    return _decided(store, key, build) or Outcome(
        verdict="abort" if proposal.verdict == "keep" else "keep", token=""
    )


def is_aborted(store: Store, key: DatasetKey, build: str) -> bool:
    outcome = _decided(store, key, build)
    return outcome is not None and outcome.verdict == "abort"


def discard(store: Store, key: DatasetKey, build: str, builder_may_wake: bool = False) -> None:
    """Delete a build that will never be published."""
    outcome = key.outcome(build)
    for entry in store.entries(key.build_folder(build)):
        if entry.key != outcome:
            store.delete(entry.key)
    if not builder_may_wake:
        store.delete(outcome)


def sweep(catalog: Catalog, key: DatasetKey) -> None:
    """Delete what dead builders left behind."""
    store = catalog.store
    # In this order: a builder has its lease before its first file, and until after its receipt or
    # manifest. A receipt stays until after the manifest that uses it.
    builds = set(store.folders(key.builds_folder))
    leases = leases_of(store, key) if builds else {}
    builds -= {record.build for record in leases.values() if not record.holder_is_dead()}
    receipts = Receipts(store, key).builds() if builds else {}
    builds -= set(receipts.values())
    manifests = catalog.revisions(key).require_all().newest_first if builds else []
    published = {build for manifest in manifests for build in manifest.builds}
    for location, record in leases.items():
        # Its holder died just after publishing, so nobody else would ever remove this lease.
        if record.build in published & builds or (record.claim and record.holder_is_dead()):
            store.delete(location)
    for build in builds - published:
        outcome = decide(store, key, build, Outcome(verdict="abort"))
        # A builder that won "keep" and wakes would find the manifest with its inputs, and adopt that.
        is_replaced = any(
            found.inputs == outcome.inputs and outcome.fingerprint in (None, found.fingerprint)
            for found in manifests
        )
        if (
            outcome.verdict == "abort"
            or is_replaced
            or (outcome.is_for_parts and "" not in receipts.values())
        ):
            discard(store, key, build, builder_may_wake=True)


def publish(catalog: Catalog, call: Call, build: str, manifest: Manifest) -> Manifest | None:
    """Publish a finished build, or adopt a rival's that answers the call. None if the build was aborted.

    If a stored revision has the same records, the new manifest names its shards, and the build is deleted.
    """
    store, key = catalog.store, call.key
    needed = manifest.fingerprint if call.options.on_change == "rebuild" else None
    proposal = Outcome(verdict="keep", inputs=manifest.inputs, fingerprint=needed)
    kept = decide(store, key, build, proposal).verdict == "keep"
    while True:
        revisions = catalog.revisions(key)
        stored = revisions.newest_first
        equal = [
            each
            for each in stored
            if (each.inputs, each.fingerprint) == (manifest.inputs, manifest.fingerprint)
        ]
        rival = call.choose(stored) or next(iter(equal), None)
        if rival is not None and not (call.must_run and rival is not stored[0]):
            return _discard_unless_used(store, key, build, rival)
        with_same_records = (
            each for each in stored if each.revision == manifest.revision and _is_whole(store, key, each)
        )
        same_records = next(with_same_records, None)
        new = manifest if same_records is None else _with_shards_of(same_records, manifest)
        new = same_records if same_records and same_records in equal else new
        if (build in new.builds and not kept) or not _is_whole(store, key, new):
            discard(store, key, build)
            return None
        location = key.manifest(revisions.next_number)
        if store.create(location, new.to_bytes()):
            # Somebody may have removed the whole dataset, outcome and all, at this very moment.
            if _is_whole(store, key, new):
                if isinstance(store, BucketStore):
                    with retries.short_retries(), contextlib.suppress(StorageError):
                        catalog.revisions(key)  # The local copies stand in during an outage.
                return _discard_unless_used(store, key, build, new)
            store.delete(location)


def _discard_unless_used(store: Store, key: DatasetKey, build: str, published: Manifest) -> Manifest:
    if build not in published.builds:
        discard(store, key, build)
    elif all(shard.build != build for shard in published.shards):
        stored = {entry.key for entry in store.entries(key.build_folder(build))}
        for location in stored - key.files(published):
            store.delete(location)
    return published


def _with_shards_of(same_records: Manifest, manifest: Manifest) -> Manifest:
    of_storage = (
        "features",
        "record",
        "common_shapes",
        "bare_schema",
        "shards",
        "segments",
        "held_schemas",
        "shard_states",
    )
    fields = {
        name: getattr(same_records if name in of_storage else manifest, name)
        for name in Manifest.model_fields
    }
    return Manifest(**fields)


def _is_whole(store: Store, key: DatasetKey, manifest: Manifest) -> bool:
    stored = {entry.key: entry.size_bytes for entry in store.entries(key.builds_folder)}
    has_tables = all(key.table(table) in stored for table in manifest.table_files)
    return has_tables and all(stored.get(key.shard(shard)) == shard.size_bytes for shard in manifest.shards)


def _decided(store: Store, key: DatasetKey, build: str) -> Outcome | None:
    try:
        return Outcome.model_validate_json(store.read(key.outcome(build)) or b"")
    except pydantic.ValidationError:
        return None
