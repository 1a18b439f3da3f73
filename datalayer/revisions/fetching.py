"""Finds a stored revision without a factory: the newest, a named one, or the one that is pinned."""

import functools

from datalayer.base.hashing import digest
from datalayer.errors import DatasetNotFoundError
from datalayer.format.manifest import Manifest
from datalayer.format.paths import DatasetKey
from datalayer.revisions.catalog import Catalog, Choose
from datalayer.revisions.pins import Pin, Pins
from datalayer.revisions.watching.recording import active
from datalayer.revisions.watching.sources import Upstream


def fetch(catalog: Catalog, key: DatasetKey, revision: str | None, pins: Pins | None) -> Manifest:
    if revision is not None:
        return _find(catalog, key, revision)
    found = _pinned_newest(catalog, key, pins) if pins else _find(catalog, key, "")
    note_opened(found, catalog)
    return found


def find_pinned(catalog: Catalog, key: DatasetKey, pin: Pin, choose: Choose) -> Manifest:
    found = catalog.find(key, choose, by_id=True)
    if found is not None:
        return found
    raise DatasetNotFoundError(
        f"This experiment uses revision {pin.revision} of {key}, which is no longer in "
        f"{catalog.location}. Other records cannot take its place: restore that "
        "revision, rebuild it with `harness prepare`, or start a new experiment."
    )


def note_opened(found: Manifest, catalog: Catalog, call_digest: str = "") -> None:
    """A factory that is running depends on the datasets that it opens."""
    for recording in active():
        place = catalog.location
        recording.datasets.append(
            Upstream(place, found.name, found.version, found.split, found.revision, call_digest)
        )


def _pinned_newest(catalog: Catalog, key: DatasetKey, pins: Pins) -> Manifest:
    """The revision that was the newest when the first process of the experiment asked."""
    call_id = digest(key.folder, "fetch")
    while not (seen := pins.read(call_id)):
        newest = _find(catalog, key, "")
        if pins.add(call_id, 0, Pin(inputs=newest.inputs, revision=newest.revision)):
            return newest
    return find_pinned(catalog, key, seen[0], functools.partial(_with_revision, seen[0].revision))


def _find(catalog: Catalog, key: DatasetKey, prefix: str) -> Manifest:
    if found := catalog.find(key, functools.partial(_with_revision, prefix), by_id=bool(prefix)):
        return found
    if not (manifests := catalog.last_seen(key)):
        raise catalog.not_found(str(key), key.name)
    raise DatasetNotFoundError(
        f"{catalog.location} has no revision {prefix} of {key}. Its revisions, newest "
        f"first: {', '.join(manifest.revision for manifest in manifests)}."
    )


def _with_revision(prefix: str, newest_first: list[Manifest]) -> Manifest | None:
    return next((found for found in newest_first if found.revision.startswith(prefix)), None)
