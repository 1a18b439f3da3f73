"""Removes a dataset, in an order that never leaves a manifest without its shards for long."""

import re
from concurrent.futures import ThreadPoolExecutor

from datalayer.building import outcome
from datalayer.building.lease import leases_of
from datalayer.catalog import Catalog
from datalayer.keys import DatasetKey
from datalayer.stores.base import Entry, Store

# Whatever else somebody keeps in a dataset's folder is not ours to delete.
_OURS = re.compile(
    r"(manifests|builds/[0-9a-f]{16}|leases/[0-9a-f]{32})/"
    r"(\d{6,}\.json|[0-9a-f]{32}\.mdb|outcome\.json|\.[0-9a-f]{32}\.tmp)"
)
_THREADS = 8


def stored_files(store: Store, key: DatasetKey) -> list[Entry]:
    """What a dataset takes up, finished or not. It reads no manifest, so damage is no obstacle."""
    entries = store.entries(key.folder)
    return [entry for entry in entries if _OURS.fullmatch(entry.key.removeprefix(f"{key.folder}/"))]


def remove(catalog: Catalog, key: DatasetKey) -> None:
    store = catalog.store
    # Their markers stay, for builders that are still at work to find.
    aborted = [
        key.build_folder(beat.build)
        for beat in leases_of(store, key).values()
        if re.fullmatch(r"[0-9a-f]{16}", beat.build)
        and not beat.holder_is_dead()
        and outcome.decide(store, key, beat.build, outcome.Outcome(verdict="abort")).verdict == "abort"
    ]
    markers = {f"{folder}/outcome.json" for folder in aborted}
    files = [entry.key for entry in stored_files(store, key) if entry.key not in markers]
    manifests = [location for location in files if key.manifest_number(location)]
    # The oldest first, so that no reader is served an older revision on the way.
    for location in manifests:
        store.delete(location)
    doomed = set(files) - set(manifests)
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(store.delete, doomed))
    # A builder that had already won "keep" may have published meanwhile.
    for number, manifest in catalog.revisions(key).numbered.items():
        if any(key.shard(shard) in doomed for shard in manifest.shards):
            store.delete(key.manifest(number))
