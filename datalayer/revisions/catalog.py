"""The manifests in a store. A dataset exists if and only if it has one."""

import contextlib
import difflib
from collections.abc import Callable
from dataclasses import dataclass

from datalayer.base.progress import warn
from datalayer.errors import (
    DatasetNotFoundError,
    StorageError,
    UnreachableError,
)
from datalayer.format.manifest import Manifest
from datalayer.format.part_table import PartTable, read_parts
from datalayer.format.paths import DatasetKey, decode, encode
from datalayer.revisions import manifest_bundle
from datalayer.revisions.manifest_copies import ManifestCopies
from datalayer.revisions.manifest_reads import ManifestReads, Unreadable
from datalayer.stores import retries
from datalayer.stores.base import Entry, Store

Choose = Callable[[list[Manifest]], Manifest | None]
"""Picks one of a dataset's revisions, which are given newest first."""

_MAX_LISTED = 20
_MIN_BUNDLED = 8
_BUNDLE_EVERY = 4


@dataclass(frozen=True)
class Revisions:
    """A dataset's manifests by number, oldest first."""

    numbered: dict[int, Manifest]
    damaged: dict[int, Unreadable]
    """The manifests that cannot be read. The newest is never among them."""

    @property
    def newest_first(self) -> list[Manifest]:
        """As far back as the first damaged manifest, which may have replaced any that is older."""
        return self.after(max(self.damaged, default=-1))

    def after(self, number: int) -> list[Manifest]:
        """Newest first. A revision that has become the newest again has two manifests, and counts once."""
        later = [manifest for each, manifest in reversed(self.numbered.items()) if each > number]
        return list({(each.revision, each.created): each for each in later}.values())

    def require_all(self) -> "Revisions":
        """For whoever deletes what no manifest names, or finds no revision."""
        for error in self.damaged.values():
            raise error
        return self

    @property
    def next_number(self) -> int:
        return max(self.numbered, default=0) + 1


class Catalog:
    def __init__(self, store: Store, copies: ManifestCopies | None = None) -> None:
        self.store, self.location = store, store.locate("")
        self._copies = copies
        self._reads = ManifestReads(store, copies)
        self._warnings: set[str] = set()
        self._last_seen: dict[DatasetKey, list[Manifest]] = {}

    def __reduce__(self) -> tuple[type, tuple[Store, ManifestCopies | None]]:
        return Catalog, (self.store, self._copies)

    def revisions(self, key: DatasetKey) -> Revisions:
        entries = self.store.entries(key.manifests_folder)
        if self._copies:
            self._copies.note_listing(key.manifests_folder, entries)
        return self._read(key, entries)

    def find(self, key: DatasetKey, choose: Choose, by_id: bool = False) -> Manifest | None:
        """The revision that `choose` picks. If the store is unreachable, it picks from those last seen.

        A choice `by_id` cannot be out of date, so it may pick a revision that is older than a damaged one.
        """

        def pick(revisions: Revisions) -> Manifest | None:
            if not by_id:
                return choose(revisions.newest_first)
            if (found := choose(revisions.after(-1))) is None:
                revisions.require_all()
            return found

        entries = self._copies.listing(key.manifests_folder) if self._copies else []
        try:
            with retries.short_retries() if entries else contextlib.nullcontext():
                return pick(self.revisions(key))
        except UnreachableError as error:
            if not self._copies or not entries:
                raise
            has_copies = None not in map(self._copies.read, _numbers(key, entries))
            found = pick(self._read(key, entries)) if has_copies else None
            if found is None:
                return pick(self.revisions(key))  # No copy will do, so wait for the store.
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

    def bundle_manifests(self, key: DatasetKey) -> None:
        """Call this after publishing. Every few times, it stores a copy of all manifests in one object."""
        if not self._copies or len(self._last_seen.get(key, ())) + 1 < _MIN_BUNDLED:
            return
        with contextlib.suppress(StorageError), retries.short_retries():
            if (self.revisions(key).next_number - 1) % _BUNDLE_EVERY == 0:
                entries = _numbers(key, self._copies.listing(key.manifests_folder))
                copies = {entry: data for entry in entries if (data := self._copies.read(entry))}
                self.store.write(key.manifests_bundle, manifest_bundle.pack(copies))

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
        lines = [f"\n  {key}" for key in found[:_MAX_LISTED]]
        if len(found) > _MAX_LISTED:
            lines.append(f"\n  and {len(found) - _MAX_LISTED} more")
        holds = "It holds:" + "".join(lines) if found else "It holds no datasets."
        return DatasetNotFoundError(
            f"{self.location} has no {wanted}. Check the spelling, or run its factory. {holds}"
        )

    def _read(self, key: DatasetKey, entries: list[Entry]) -> Revisions:
        numbers = _numbers(key, entries)
        bundle = next((entry for entry in entries if entry.key == key.manifests_bundle), None)
        found = self._reads.read(list(numbers), bundle)
        numbered, damaged = {}, {}
        for entry in sorted(found, key=numbers.__getitem__):
            if not isinstance(manifest := found[entry], Manifest):
                damaged[numbers[entry]] = manifest
            elif (owner := DatasetKey.of_manifest(manifest)) == key:
                numbered[numbers[entry]] = manifest
            else:
                raise StorageError(
                    f"{self.store.locate(entry.key)} belongs to {owner}, but {key} was asked for. The "
                    "folder was renamed, or its file system ignores letter case. Move it back, or choose "
                    "another name."
                )
        if damaged and max(damaged) > max(numbered, default=0):
            raise damaged[max(damaged)]  # An older revision must not pass for the newest.
        for text in sorted(set(map(str, damaged.values())) - self._warnings):
            self._warnings.add(text)
            warn(f"{text} Newer revisions are not affected.")
        revisions = Revisions(numbered, damaged)
        self._last_seen[key] = revisions.newest_first
        return revisions


def _numbers(key: DatasetKey, entries: list[Entry]) -> dict[Entry, int]:
    return {entry: number for entry in entries if (number := key.manifest_number(entry.key)) is not None}
