"""Local copies of a store's manifests. They save requests, and stand in while the store is unreachable."""

import contextlib
import json
from pathlib import Path

from datalayer.base.files import replace_content
from datalayer.base.hashing import digest
from datalayer.stores.base import Entry


class ManifestCopies:
    """Errors are ignored here: without a copy, the caller asks the store."""

    def __init__(self, cache_root: Path, store_identity: str) -> None:
        self._root, self._store_identity = cache_root / "manifests", store_identity

    def listing(self, folder: str) -> list[Entry]:
        """What the store's folder held when it was last listed."""
        try:
            return [Entry(*row) for row in json.loads((self._folder(folder) / "listing").read_bytes())]
        except (OSError, ValueError, TypeError):
            return []

    def note_listing(self, folder: str, entries: list[Entry]) -> None:
        previous = self.listing(folder)
        if previous != entries:
            with contextlib.suppress(OSError):
                rows = [[entry.key, entry.size_bytes, entry.tag] for entry in entries]
                replace_content(self._folder(folder) / "listing", json.dumps(rows).encode())
                for entry in set(previous) - set(entries):
                    self._path(entry).unlink(missing_ok=True)

    def read(self, entry: Entry) -> bytes | None:
        try:
            return self._path(entry).read_bytes()
        except OSError:
            return None

    def write(self, entry: Entry, data: bytes) -> None:
        with contextlib.suppress(OSError):
            replace_content(self._path(entry), data)

    def _folder(self, folder: str) -> Path:
        return self._root / digest(self._store_identity, folder)

    def _path(self, entry: Entry) -> Path:
        folder, _, name = entry.key.rpartition("/")
        return self._folder(folder) / digest(name, entry.tag)
