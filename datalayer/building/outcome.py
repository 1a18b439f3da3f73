"""Decides, once, whether a build's shards are kept or deleted.

A builder must win "keep" before it publishes, and a clean-up must win "abort" before it deletes. So a
builder that stalls and wakes cannot publish shards that are gone.
"""

import uuid
from collections.abc import Callable
from typing import Literal

import pydantic

from datalayer.building.lease import leased_builds
from datalayer.catalog import Catalog
from datalayer.format.manifest import Inputs, Manifest
from datalayer.keys import DatasetKey
from datalayer.stores.base import Store


class Outcome(pydantic.BaseModel, frozen=True):
    verdict: Literal["keep", "abort"]
    inputs: Inputs | None = None
    token: str = pydantic.Field(default_factory=lambda: uuid.uuid4().hex)


def new_build_id() -> str:
    return uuid.uuid4().hex[-16:]


def decide(store: Store, key: DatasetKey, build: str, proposal: Outcome) -> Outcome:
    """The build's outcome: the proposal, unless it already had one."""
    location = _location(key, build)
    if store.create(location, proposal.model_dump_json().encode()):
        return proposal
    try:
        return Outcome.model_validate_json(store.read(location) or b"")
    except pydantic.ValidationError:
        # Unreadable, or just removed: nobody may publish on the strength of it, or delete.
        return Outcome(verdict="abort" if proposal.verdict == "keep" else "keep")


def discard(store: Store, key: DatasetKey, build: str, builder_may_wake: bool = False) -> None:
    """Delete a build that will never be published."""
    outcome = _location(key, build)
    for entry in store.entries(key.build_folder(build)):
        if entry.key != outcome:
            store.delete(entry.key)
    if not builder_may_wake:
        store.delete(outcome)


def sweep(catalog: Catalog, key: DatasetKey) -> None:
    """Delete what dead builders left behind."""
    store = catalog.store
    # In this order: a builder has its lease before its first file, and until after its manifest.
    builds = set(store.folders(f"{key.folder}/builds"))
    builds -= leased_builds(store, key) if builds else set()
    manifests = catalog.revisions(key).newest_first if builds else []
    for build in builds - {shard.build for manifest in manifests for shard in manifest.shards}:
        outcome = decide(store, key, build, Outcome(verdict="abort"))
        # A builder that won "keep" and wakes would find the manifest with its inputs, and adopt that.
        if outcome.verdict == "abort" or any(manifest.inputs == outcome.inputs for manifest in manifests):
            discard(store, key, build, builder_may_wake=True)


def publish(
    catalog: Catalog, key: DatasetKey, build: str, manifest: Manifest, serves: Callable[[Manifest], bool]
) -> Manifest | None:
    """Publish a finished build, or adopt a rival's that `serves` as well. None if the build was aborted."""
    store = catalog.store
    kept = decide(store, key, build, Outcome(verdict="keep", inputs=manifest.inputs)).verdict == "keep"
    while True:
        revisions = catalog.revisions(key)
        rival = next(filter(serves, revisions.newest_first), None)
        if rival is not None and rival.shards == manifest.shards:
            return rival
        if rival is not None or not kept or not _is_whole(store, key, build, manifest):
            discard(store, key, build)
            return rival
        location = key.manifest(revisions.next_number)
        if store.create(location, manifest.to_bytes()):
            # Somebody may have removed the whole dataset, outcome and all, at this very moment.
            if _is_whole(store, key, build, manifest):
                return manifest
            store.delete(location)


def _is_whole(store: Store, key: DatasetKey, build: str, manifest: Manifest) -> bool:
    stored = {entry.key: entry.size_bytes for entry in store.entries(key.build_folder(build))}
    return all(stored.get(key.shard(shard)) == shard.size_bytes for shard in manifest.shards)


def _location(key: DatasetKey, build: str) -> str:
    return f"{key.build_folder(build)}/outcome.json"
