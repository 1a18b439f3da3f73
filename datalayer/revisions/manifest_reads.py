"""Gets listed manifests with few requests: from memory, the local copies, a bundle, or else the store."""

import contextlib
import contextvars

from datalayer.base.arguments import format_size
from datalayer.base.threads import all_in_parallel
from datalayer.errors import DamagedDataError, UnsupportedFormatError
from datalayer.format.manifest import Manifest
from datalayer.revisions import manifest_bundle
from datalayer.revisions.manifest_copies import ManifestCopies
from datalayer.stores.base import Entry, Store

Unreadable = DamagedDataError | UnsupportedFormatError

MAX_MANIFEST_BYTES = 2**30
_THREADS = 16


def read_manifest_bytes(store: Store, entry: Entry) -> bytes | None:
    if entry.size_bytes > MAX_MANIFEST_BYTES:
        raise DamagedDataError(
            f"The manifest {store.locate(entry.key)} has {format_size(entry.size_bytes)}, but a manifest has "
            f"at most {format_size(MAX_MANIFEST_BYTES)}. Restore it from a backup, or delete it and build "
            "the dataset again, with a larger shard_size if it has millions of shards."
        )
    return store.read(entry.key)


class ManifestReads:
    def __init__(self, store: Store, copies: ManifestCopies | None) -> None:
        self._store, self._copies = store, copies
        self._parsed: dict[str, tuple[Entry, Manifest]] = {}

    def read(self, entries: list[Entry], bundle: Entry | None) -> dict[Entry, Manifest | Unreadable]:
        """Leaves out those that have been removed since they were listed."""
        found: dict[Entry, Manifest | Unreadable] = {}
        for entry in entries:
            if manifest := self._without_request(entry):
                found[entry] = manifest
        if bundle and bundle.size_bytes <= manifest_bundle.MAX_BYTES and len(entries) - len(found) > 1:
            bundled = manifest_bundle.unpack(self._store.read(bundle.key) or b"")
            for entry in bundled.keys() & entries - found.keys():
                with contextlib.suppress(DamagedDataError, UnsupportedFormatError):
                    found[entry] = self._keep(entry, bundled[entry])

        def fetch(entry: Entry) -> bool:
            try:
                if (data := read_manifest_bytes(self._store, entry)) is not None:
                    found[entry] = self._keep(entry, data)
            except (DamagedDataError, UnsupportedFormatError) as error:
                found[entry] = error
            return True

        missing, context = [entry for entry in entries if entry not in found], contextvars.copy_context()
        if self._copies and len(missing) > 1:
            all_in_parallel(lambda entry: context.copy().run(fetch, entry), missing, _THREADS)
        else:
            all(map(fetch, missing))
        return found

    def _without_request(self, entry: Entry) -> Manifest | None:
        known, manifest = self._parsed.get(entry.key, (None, None))
        if known == entry:
            return manifest
        if self._copies and (data := self._copies.read(entry)) is not None:
            with contextlib.suppress(DamagedDataError, UnsupportedFormatError):
                return self._parse(entry, data)
        return None

    def _keep(self, entry: Entry, data: bytes) -> Manifest:
        manifest = self._parse(entry, data)
        if self._copies:
            self._copies.write(entry, data)
        return manifest

    def _parse(self, entry: Entry, data: bytes) -> Manifest:
        manifest = Manifest.from_bytes(data, self._store.locate(entry.key))
        self._parsed[entry.key] = entry, manifest
        return manifest
