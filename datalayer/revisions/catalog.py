"""The manifests in a store. A dataset exists if and only if it has one."""

import contextlib
import difflib
from collections.abc import Callable
from dataclasses import dataclass

from datalayer.base.progress import warn
from datalayer.errors import (
    DamagedDataError,
    DatasetNotFoundError,
    StorageError,
    UnreachableError,
    UnsupportedFormatError,
)
from datalayer.format.manifest import Manifest
from datalayer.format.part_table import PartTable, read_parts
from datalayer.format.paths import DatasetKey, decode, encode
from datalayer.revisions.manifest_copies import ManifestCopies
from datalayer.stores import retries
from datalayer.stores.base import Entry, Store

Choose = Callable[[list[Manifest]], Manifest | None]
"""Picks one of a dataset's revisions, which are given newest first."""

_MOST_LISTED = 20


@dataclass(frozen=True)
class Revisions:
    """A dataset's manifests by number, oldest first."""

    numbered: dict[int, Manifest]

    @property
    def newest_first(self) -> list[Manifest]:
        """A revision that has become the newest again has two manifests, and counts once."""
        found = {(each.revision, each.created): each for each in reversed(self.numbered.values())}
        return list(found.values())

    @property
    def next_number(self) -> int:
        return max(self.numbered, default=0) + 1


class Catalog:
    def __init__(self, store: Store, copies: ManifestCopies | None = None) -> None:
        self.store, self.location = store, store.locate("")
        self._copies = copies
        self._parsed: dict[str, tuple[str, Manifest]] = {}
        self._last_seen: dict[DatasetKey, list[Manifest]] = {}

    def __reduce__(self) -> tuple[type, tuple[Store, ManifestCopies | None]]:
        return Catalog, (self.store, self._copies)

    def revisions(self, key: DatasetKey) -> Revisions:
        entries = self.store.entries(key.manifests_folder)
        if self._copies:
            self._copies.note_listing(key.manifests_folder, entries)
        return self._read(key, entries)

    def find(self, key: DatasetKey, choose: Choose) -> Manifest | None:
        """The revision that `choose` picks. If the store is unreachable, it picks from those last seen."""
        entries = self._copies.listing(key.manifests_folder) if self._copies else []
        try:
            with retries.briefly() if entries else contextlib.nullcontext():
                return choose(self.revisions(key).newest_first)
        except UnreachableError as error:
            if not self._copies or not entries:
                raise
            has_copies = None not in map(self._copies.read, entries)
            found = choose(self._read(key, entries).newest_first) if has_copies else None
            if found is None:
                return choose(self.revisions(key).newest_first)  # There is nothing for it but to wait.
            warn(
                f"{error}\nGoing on with revision {found.revision[:12]} of {key} from the local cache. "
                "The storage may have a newer one, and a shard that is not cached cannot be read."
            )
            return found

    def newest_first(self, key: DatasetKey) -> list[Manifest]:
        """The revisions, or those last seen if the store is unreachable."""
        self.find(key, lambda newest_first: next(iter(newest_first), None))
        return self._last_seen[key]

    def last_seen(self, key: DatasetKey) -> list[Manifest]:
        """The revisions, newest first, without a request if they have been listed before."""
        return self._last_seen[key] if key in self._last_seen else self.newest_first(key)

    def read_unchanging(self, location: str) -> bytes:
        """An object that is named by its digest. Empty if it is absent."""
        entry = Entry(location, 0, "")
        data = (self._copies.read(entry) if self._copies else None) or b""
        if not data and (data := self.store.read(location) or b"") and self._copies:
            self._copies.write(entry, data)
        return data

    def parts_of(self, manifest: Manifest) -> PartTable:
        return read_parts(manifest, self.store.read)

    def datasets(self, name: str | None = None, version: str | None = None) -> list[DatasetKey]:
        """The datasets that exist, or those of them with this name and version."""
        return [
            key
            for key in self.folders(name, version)
            if any(key.manifest_number(entry.key) for entry in self.store.entries(key.manifests_folder))
        ]

    def folders(self, name: str | None = None, version: str | None = None) -> list[DatasetKey]:
        """Everything that is laid out like a dataset, finished or not."""

        def inside(folder: str, only: str | None) -> list[str]:
            if only is not None:
                return [encode(only)]
            # Other programs' folders, such as lost+found, have names that we would have encoded.
            return [found for found in self.store.folders(folder) if encode(decode(found)) == found]

        return [
            DatasetKey(decode(first), decode(second), decode(third))
            for first in inside("", name)
            for second in inside(first, version)
            for third in inside(f"{first}/{second}", None)
        ]

    def not_found(self, wanted: str, name: str) -> DatasetNotFoundError:
        """An error that lists what the storage does have, the most similar first."""
        try:
            found = self.datasets()
        except StorageError:  # Other people's folders may be closed to us.
            found = self.datasets(name)
        found.sort(key=lambda key: -difflib.SequenceMatcher(None, name, key.name).ratio())
        lines = [f"\n  {key}" for key in found[:_MOST_LISTED]]
        if len(found) > _MOST_LISTED:
            lines.append(f"\n  and {len(found) - _MOST_LISTED} more")
        holds = "It holds:" + "".join(lines) if found else "It holds no datasets."
        return DatasetNotFoundError(
            f"{self.location} has no {wanted}. Check the spelling, or run its factory. {holds}"
        )

    def _read(self, key: DatasetKey, entries: list[Entry]) -> Revisions:
        numbered = {}
        for entry in entries:
            number = key.manifest_number(entry.key)
            if number is not None and (manifest := self._manifest(key, entry)):
                numbered[number] = manifest
        revisions = Revisions(dict(sorted(numbered.items())))
        self._last_seen[key] = revisions.newest_first
        return revisions

    def _parse(self, entry: Entry) -> Manifest | None:
        location = self.store.locate(entry.key)
        if self._copies and (data := self._copies.read(entry)) is not None:
            with contextlib.suppress(DamagedDataError, UnsupportedFormatError):
                return Manifest.from_bytes(data, location)
        data = self.store.read(entry.key)
        if data is None:
            return None
        manifest = Manifest.from_bytes(data, location)
        if self._copies:
            self._copies.write(entry, data)
        return manifest

    def _manifest(self, key: DatasetKey, entry: Entry) -> Manifest | None:
        known_tag, manifest = self._parsed.get(entry.key, ("", None))
        if manifest is None or known_tag != entry.tag:
            manifest = self._parse(entry)
            if manifest is None:
                return None
            self._parsed[entry.key] = (entry.tag, manifest)
        found = DatasetKey.of_manifest(manifest)
        if found != key:
            raise StorageError(
                f"{self.store.locate(entry.key)} belongs to {found}, but {key} was asked for. The folder was "
                "renamed, or its file system ignores letter case. Move it back, or choose another name."
            )
        return manifest
