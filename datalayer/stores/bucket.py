"""A bucket as a store: everything but the requests themselves, which differ by service."""

import abc
import contextlib
import functools
import io
import os
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from datalayer.errors import StorageError
from datalayer.stores.base import Entry
from datalayer.stores.connection import BucketConnection, Client
from datalayer.stores.downloads import Body, Download, Target
from datalayer.stores.local_files import InPlaceFile, opened_for_upload
from datalayer.stores.ranges.job import RangeJob
from datalayer.stores.ranges.routes import Route
from datalayer.stores.retries import Backoff, Cause

CONNECTIONS = 32
# Above this, an upload goes in parts that the SDK retries singly. Starting again would cost too much.
LARGE_BYTES = 256 << 20
PART_BYTES = 32 << 20
_PROBE = ".conditional-write-probe-"


@dataclass(frozen=True)
class Page:
    """One page of a listing. Its names include the store's prefix."""

    entries: list[Entry]
    folders: list[str]
    next_token: str | None

    @property
    def files(self) -> list[Entry]:
        # Web consoles represent a folder by an empty object whose name ends in a slash.
        return [each for each in self.entries if each.key[-1:] != "/" and not each.key.startswith(_PROBE)]


class BucketStore(BucketConnection[Client]):
    """A subclass has the requests of one service."""

    _honours_conditions = False

    def read(self, key: str) -> bytes | None:
        data = io.BytesIO()
        return data.getvalue() if self._fetch(key, data, self._backoff()) else None

    def download(self, key: str, path: Path) -> bool:
        with contextlib.closing(InPlaceFile(path)) as file:
            return self._fetch(key, file, self._backoff(was_listed=True))

    def read_ranges(
        self, keys: Sequence[str], starts: Sequence[int], sizes: Sequence[int], out: memoryview
    ) -> None:
        with contextlib.closing(RangeJob(keys, starts, sizes, out)) as job:
            self._process().ranges.read(self, job)

    def write(self, key: str, data: bytes) -> None:
        name = self.address.name(key)
        self._request("write", key, lambda client: self._put(client, name, io.BytesIO(data), len(data)))

    def upload(self, key: str, path: Path) -> None:
        def attempt(client: Client) -> None:
            with opened_for_upload(path) as file:
                self._put(client, self.address.name(key), file, os.fstat(file.fileno()).st_size)

        self._request("write", key, attempt)

    def create(self, key: str, data: bytes) -> bool:
        with self._process().probing:
            if not self._honours_conditions:
                self._probe()
                self._honours_conditions = True
        return self._create(key, data)

    def entries(self, folder: str) -> list[Entry]:
        skip = len(self.address.name(""))
        found = (
            Entry(entry.key[skip:], entry.size_bytes, entry.tag)
            for page in self._pages(folder, delimiter="")
            for entry in page.files
        )
        wanted = (entry for entry in found if not entry.key.startswith(_PROBE))
        return sorted(wanted, key=lambda entry: entry.key)

    def folders(self, folder: str) -> list[str]:
        pages = self._pages(folder, delimiter="/")
        return sorted({name[:-1].rpartition("/")[2] for page in pages for name in page.folders} - {""})

    def pages_from(self, start: str, delimiter: str, token: str | None = None) -> Iterator[Page]:
        """The listing of the keys that begin with `start`, from its first page or an earlier one's token."""
        prefix = self.address.name(start)
        while True:
            attempt = functools.partial(self._list, prefix=prefix, delimiter=delimiter, token=token)
            page = self._request("list", start.rstrip("/"), attempt)
            assert isinstance(page, Page)
            yield page
            if not (token := page.next_token):
                return

    def delete(self, key: str) -> None:
        name = self.address.name(key)
        self._request("delete", key, lambda client: self._delete(client, name), Cause.ABSENT)

    @abc.abstractmethod
    def _get(
        self, client: Client, name: str, start: int, last: int | None = None
    ) -> contextlib.AbstractContextManager[Body | None]:
        """An object from this byte to its end, or to `last`. None if the server lacks that range."""

    @abc.abstractmethod
    def _route(self, client: Client) -> Route | None:
        """How the SDK would ask for an object now. None if only the SDK can."""

    @abc.abstractmethod
    def _put(
        self, client: Client, name: str, file: BinaryIO, size_bytes: int, if_absent: bool = False
    ) -> None: ...

    @abc.abstractmethod
    def _list(self, client: Client, prefix: str, delimiter: str, token: str | None) -> Page: ...

    @abc.abstractmethod
    def _delete(self, client: Client, name: str) -> None: ...

    def _fetch(self, key: str, target: Target, backoff: Backoff) -> bool:
        download = Download(target, backoff.note_progress)

        def attempt(client: Client) -> None:
            download.attempt(functools.partial(self._get, client, self.address.name(key)))

        return self._request("read", key, attempt, Cause.ABSENT, backoff=backoff) is None

    def _create(self, key: str, data: bytes) -> bool:
        attempts = 0

        def attempt(client: Client) -> None:
            nonlocal attempts
            attempts += 1
            self._put(client, self.address.name(key), io.BytesIO(data), len(data), if_absent=True)

        shown = "" if key.startswith(_PROBE) else key
        fault = self._request("write to", shown, attempt, Cause.EXISTS, Cause.UNSUPPORTED)
        if fault is None:
            return True
        if fault.cause is Cause.UNSUPPORTED:
            raise self._conditions_error("refuses")
        # The object may come from our own earlier attempt, whose reply was lost.
        return attempts > 1 and self.read(key) == data

    def _probe(self) -> None:
        """Raise unless the server refuses to create one object twice."""
        key = _PROBE + uuid.uuid4().hex
        self._create(key, b"first")
        overwrote = self._create(key, b"second")
        with contextlib.suppress(StorageError):  # If it stays, it is a few bytes that no listing shows.
            self.delete(key)
        if overwrote:
            raise self._conditions_error("ignores")

    def _conditions_error(self, verb: str) -> StorageError:
        return StorageError(
            f"The server of {self._where('')} {verb} conditional writes, which builders need to agree on "
            "one result. Upgrade it, or build in a storage that honours them: Amazon S3, Google Cloud "
            "Storage, MinIO or a shared folder."
        )

    def _pages(self, folder: str, delimiter: str) -> Iterator[Page]:
        return self.pages_from(f"{folder}/" if folder else "", delimiter)
