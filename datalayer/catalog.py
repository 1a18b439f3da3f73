"""The manifests in a store. A dataset exists if and only if it has one."""

import difflib
from dataclasses import dataclass

from datalayer.errors import DatasetNotFoundError, StorageError
from datalayer.format.manifest import Manifest
from datalayer.keys import DatasetKey, decode, encode
from datalayer.stores.base import Store

_MOST_LISTED = 20


@dataclass(frozen=True)
class Revisions:
    """A dataset's manifests by number, oldest first."""

    numbered: dict[int, Manifest]

    @property
    def newest_first(self) -> list[Manifest]:
        return list(reversed(self.numbered.values()))

    @property
    def next_number(self) -> int:
        return max(self.numbered, default=0) + 1


class Catalog:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._parsed: dict[str, tuple[str, Manifest]] = {}

    def __reduce__(self) -> tuple[type, tuple[Store]]:
        return Catalog, (self.store,)

    def revisions(self, key: DatasetKey) -> Revisions:
        numbered = {}
        for entry in self.store.entries(f"{key.folder}/manifests"):
            number = key.manifest_number(entry.key)
            if number is not None and (manifest := self._manifest(key, entry.key, entry.tag)):
                numbered[number] = manifest
        return Revisions(dict(sorted(numbered.items())))

    def datasets(self, name: str | None = None, version: str | None = None) -> list[DatasetKey]:
        """The datasets that exist, or those of them with this name and version."""
        return [
            key
            for key in self.folders(name, version)
            if any(key.manifest_number(entry.key) for entry in self.store.entries(f"{key.folder}/manifests"))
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
            f"{self.store.locate('')} has no {wanted}. Check the spelling, or run its factory. {holds}"
        )

    def _manifest(self, key: DatasetKey, location: str, tag: str) -> Manifest | None:
        known_tag, manifest = self._parsed.get(location, ("", None))
        if manifest is None or known_tag != tag:
            data = self.store.read(location)
            if data is None:
                return None
            manifest = Manifest.from_bytes(data, self.store.locate(location))
            self._parsed[location] = (tag, manifest)
        found = DatasetKey(manifest.name, manifest.version, manifest.split)
        if found != key:
            raise StorageError(
                f"{self.store.locate(location)} belongs to {found}, but {key} was asked for. The folder was "
                "renamed, or its file system ignores letter case. Move it back, or choose another name."
            )
        return manifest
