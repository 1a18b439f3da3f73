"""Looks into folders and reads files, on this machine or in a bucket."""

import contextlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, Protocol

from datalayer.base.files import wrap_os_errors
from datalayer.errors import StorageError
from datalayer.stores.bucket import BucketStore

JUNK_FOLDERS = {"__MACOSX", "__pycache__", "_temporary", "_spark_metadata", "@eaDir"}
_BUFFER_BYTES = 2**17


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in JUNK_FOLDERS


def _stored_in(storage: str) -> re.Pattern[str]:
    """Matches the folders of a storage's datasets. They may lie among the files, and are no input."""
    return re.compile(re.escape(storage) + r"(/[^/]+){3}/(manifests|builds|leases|receipts|sources)(/|$)")


class Place(Protocol):
    """A path starts with a slash, and the top folder's is empty."""

    url: str
    """What comes before a path, to tell where it is."""

    def is_folder(self, path: str) -> bool | None:
        """None if nothing is there."""

    def children(self, folder: str, start: str) -> dict[str, bool]:
        """A folder's names, at least those that begin with `start`, and whether each is a folder."""

    def below(self, folder: str) -> Iterator[str]:
        """The files at any depth that are not hidden, by their paths from the folder on."""

    def read(self, path: str) -> bytes: ...

    def opener(self, path: str) -> contextlib.AbstractContextManager[Callable[[], BinaryIO]]:
        """Gives a function that opens the file."""


class Disk:
    url = ""

    def __init__(self, storage: str) -> None:
        self._stored = _stored_in(os.path.realpath(storage))

    def is_folder(self, path: str) -> bool | None:
        return os.path.isdir(path or "/") if os.path.lexists(path or "/") else None

    def children(self, folder: str, start: str = "") -> dict[str, bool]:
        if not os.path.isdir(folder or "/") or self._stored.match(os.path.realpath(folder or "/")):
            return {}
        with wrap_os_errors("list", folder), os.scandir(folder or "/") as entries:
            return {entry.name: entry.is_dir() for entry in entries}

    def below(self, folder: str) -> Iterator[str]:
        left: list[tuple[str, tuple[str, ...]]] = [("", ())]
        while left:
            inner, above = left.pop()
            # A link may lead back to a folder above it.
            if (real := os.path.realpath(f"{folder}/{inner}")) in above:
                continue
            children = self.children(f"{folder}/{inner}").items()
            folders = [name for name, is_folder in children if is_folder and not is_hidden(name)]
            left += [(f"{inner}{name}/", (*above, real)) for name in folders]
            yield from [inner + name for name, is_folder in children if not is_folder and name[0] != "."]

    def read(self, path: str) -> bytes:
        with wrap_os_errors("read", path), open(path, "rb", buffering=0) as file:
            return file.read()

    @contextlib.contextmanager
    def opener(self, path: str) -> Iterator[Callable[[], BinaryIO]]:
        yield lambda: open(path, "rb", _BUFFER_BYTES)  # noqa: SIM115


class Bucket:
    def __init__(self, store: BucketStore[object], storage: str) -> None:
        """`store` is the whole bucket."""
        self.store, self.url, self._stored = store, store.locate(""), _stored_in(storage)
        self.tags: dict[str, str] = {}
        """The size and the tag of each object that has been listed."""

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"tags": {}}

    def is_folder(self, path: str) -> bool | None:
        folder, _, name = path.rpartition("/")
        return self.children(folder, name).get(name) if path else True

    def children(self, folder: str, start: str) -> dict[str, bool]:
        names = (path[len(folder) + 1 :] for path in self._list(f"{folder}/{start}", "/"))
        return {name.rstrip("/"): name.endswith("/") for name in sorted(names) if name.strip("/")}

    def below(self, folder: str) -> Iterator[str]:
        for path in self._list(f"{folder}/", ""):
            inner = path[len(folder) + 1 :]
            # Web consoles represent a folder by an empty object whose name ends in a slash.
            if not path.endswith("/") and not any(map(is_hidden, inner.split("/"))):
                yield inner

    def read(self, path: str) -> bytes:
        if (data := self.store.read(path[1:])) is None:
            raise self._gone(path)
        return data

    @contextlib.contextmanager
    def opener(self, path: str) -> Iterator[Callable[[], BinaryIO]]:
        # A file without a name, so that a process that is killed leaves nothing behind.
        with tempfile.TemporaryFile() as copy:
            local = Path(f"/proc/self/fd/{copy.fileno()}")
            if not self.store.download(path[1:], local):
                raise self._gone(path)
            yield lambda: local.open("rb")

    def _list(self, prefix: str, delimiter: str) -> Iterator[str]:
        for page in self.store.pages_from(prefix[1:], delimiter):
            tags = {f"/{entry.key}": f"{entry.size_bytes} {entry.tag}" for entry in page.entries}
            self.tags |= tags
            paths = [*tags, *(f"/{folder}" for folder in page.folders)]
            yield from (path for path in paths if not self._stored.match(self.url + path))

    def _gone(self, path: str) -> StorageError:
        return StorageError(f"{self.url}{path} was removed during the import. Import again.")
