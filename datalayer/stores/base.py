"""What the library needs of a place that keeps bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from datalayer.errors import StorageError


class IncompleteObject(StorageError):
    """The object of `key` is absent, or ends before a range that was asked of it."""

    key: str
    is_absent: bool

    @classmethod
    def at(cls, location: str, key: str, is_absent: bool) -> "IncompleteObject":
        problem = "is missing" if is_absent else "ends before the bytes that were asked for"
        error = cls(f"{location} {problem}. Restore it from a backup, or build the dataset again.")
        error.key, error.is_absent = key, is_absent
        return error


@dataclass(frozen=True)
class Entry:
    """One stored object. `tag` changes whenever its content does."""

    key: str
    size_bytes: int
    tag: str


class Store(Protocol):
    """Objects under keys such as "a/b/c". Readers see each whole or not at all.

    A failure is a StorageError. Only an object that is known to be absent is reported as absent.
    """

    def locate(self, key: str) -> str:
        """The path or URL of a key, for messages."""

    def read(self, key: str) -> bytes | None:
        """An object's content, or None if it is absent."""

    def read_ranges(
        self, keys: Sequence[str], starts: Sequence[int], sizes: Sequence[int], out: memoryview
    ) -> None:
        """Fill `out` with these ranges end to end, fetched in parallel, or raise IncompleteObject.

        Ranges are not empty, and are sorted by key and start. `out` is not touched once the call has ended.
        """

    def write(self, key: str, data: bytes) -> None:
        """Create or replace an object."""

    def create(self, key: str, data: bytes) -> bool:
        """Create an object if it is absent. Of callers that race with different data, exactly one wins."""

    def upload(self, key: str, path: Path) -> None:
        """Store a local file's content, durably."""

    def download(self, key: str, path: Path) -> bool:
        """Copy an object into a local file, in place: the caller may have it locked. False if absent."""

    def entries(self, folder: str) -> list[Entry]:
        """Every object below a folder ("" for all), sorted by key."""

    def folders(self, folder: str) -> list[str]:
        """The sorted names of the folders directly inside one."""

    def delete(self, key: str) -> None:
        """Remove an object, if it is there."""
