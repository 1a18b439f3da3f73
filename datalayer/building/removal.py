"""Removes a dataset, in an order that never leaves a manifest without its shards for long."""

import re
from collections.abc import Iterable

from datalayer.building import commit
from datalayer.building.lease import leases_of
from datalayer.format.manifest import Manifest
from datalayer.format.paths import DatasetKey
from datalayer.revisions.catalog import Catalog
from datalayer.stores.base import Entry, Store
from datalayer.stores.interrupts import RequestPool

# Whatever else somebody keeps in a dataset's folder is not ours to delete.
_OURS = re.compile(
    r"(manifests|builds/[0-9a-f]{16}|(leases|receipts)/[0-9a-f]{32})/"
    r"(\d{6,}\.json|[0-9a-f]{32}\.(mdb|zst)|[0-9a-f]{16}\.bin|outcome\.json|\.[0-9a-f]{32}\.tmp)"
    r"|manifests/bundle\.zst"
    r"|sources/([0-9a-f]{32}\.zst|\.[0-9a-f]{32}\.tmp)"
    r"|builds/[0-9a-f]{16}/spark-[0-9a-f]{32}/(open|notes/[0-9a-f]{32}-[0-9a-f]{32})"
)
_THREADS = 8


def stored_files(store: Store, key: DatasetKey) -> list[Entry]:
    """What a dataset takes up, finished or not. It reads no manifest, so damage is no obstacle."""
    entries = store.entries(key.folder)
    return [entry for entry in entries if _OURS.fullmatch(entry.key.removeprefix(f"{key.folder}/"))]


def remove(catalog: Catalog, key: DatasetKey) -> None:
    store = catalog.store
    # These stay, so that builders that are still at work find their builds aborted.
    markers = {
        key.outcome(record.build)
        for record in leases_of(store, key).values()
        if re.fullmatch(r"[0-9a-f]{16}", record.build)
        and not record.holder_is_dead()
        and commit.decide(store, key, record.build, commit.Outcome(verdict="abort")).verdict == "abort"
    }
    files = [entry.key for entry in stored_files(store, key) if entry.key not in markers]
    manifests = [location for location in files if key.manifest_number(location)]
    # The oldest first, so that no reader is served an older revision on the way.
    for location in manifests:
        store.delete(location)
    _delete(catalog, key, set(files) - set(manifests))


def old_files(catalog: Catalog, key: DatasetKey, keep: int) -> list[Entry]:
    """All manifests but the newest `keep` for each set of arguments and settings, and what only those use."""
    revisions = catalog.revisions(key).require_all()
    by_inputs: dict[str, list[Manifest]] = {}
    for found in revisions.newest_first:
        by_inputs.setdefault(found.inputs.model_copy(update={"parts": None}).digest, []).append(found)
    kept = [found for newest_first in by_inputs.values() for found in newest_first[:keep]]
    numbers = {(found.revision, found.created): number for number, found in revisions.numbered.items()}
    old = revisions.numbered.keys() - {numbers[found.revision, found.created] for found in kept}
    locations = set(map(key.manifest, old)) | _needed(key, revisions.newest_first) - _needed(key, kept)
    return [entry for entry in stored_files(catalog.store, key) if entry.key in locations]


def remove_old(catalog: Catalog, key: DatasetKey, files: Iterable[Entry]) -> None:
    locations = {entry.key for entry in files}
    manifests = sorted(filter(key.manifest_number, locations))
    for location in manifests:
        catalog.store.delete(location)
    # A revision that has appeared since may reuse some of the shards.
    needed = _needed(key, catalog.revisions(key).require_all().newest_first)
    _delete(catalog, key, locations - set(manifests) - needed)


def _needed(key: DatasetKey, manifests: list[Manifest]) -> set[str]:
    tables = (
        table for manifest in manifests if manifest.fingerprint for table in manifest.fingerprint.sources
    )
    return {
        *(location for manifest in manifests for location in key.files(manifest)),
        *(key.source_table(table.digest) for table in tables),
    }


def _delete(catalog: Catalog, key: DatasetKey, doomed: set[str]) -> None:
    with RequestPool(_THREADS) as pool:
        list(pool.map(catalog.store.delete, doomed))
    # A builder that had already won "keep" may have published meanwhile.
    for number, manifest in catalog.revisions(key).numbered.items():
        if any(key.shard(shard) in doomed for shard in manifest.shards):
            catalog.store.delete(key.manifest(number))
