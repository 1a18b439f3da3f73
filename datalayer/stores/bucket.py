"""A bucket as a store: everything but the requests themselves, which differ by service."""

import abc
import contextlib
import functools
import io
import os
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Generic, TypeVar

from datalayer.errors import StorageError, UnreachableError
from datalayer.stores import retries
from datalayer.stores.base import Entry
from datalayer.stores.credentials import Credentials
from datalayer.stores.downloads import Body, Download, Target, WrongChecksum
from datalayer.stores.interrupts import unless_stalled
from datalayer.stores.local_files import InPlaceFile, opened_for_upload
from datalayer.stores.ranges.bucket_reader import BucketReader
from datalayer.stores.ranges.job import Job
from datalayer.stores.ranges.routes import Route
from datalayer.stores.retries import Cause, Fault, Patience, Result

CONNECTIONS = 32
# Above this, an upload goes in parts that the SDK retries singly. Starting again would cost too much.
LARGE_BYTES = 256 << 20
PART_BYTES = 32 << 20
_PROBE = ".conditional-write-probe-"
_ADVICE = {
    Cause.TRANSIENT: "Check the network and the server's address, then try again.",
    Cause.NO_BUCKET: "Check its name and the endpoint, or create it.",
    Cause.UNTRUSTED: "Check that the endpoint speaks https, and that this machine trusts its certificate.",
}
_KEY_CAUSES = (Cause.NO_CREDENTIALS, Cause.WRONG_CREDENTIALS, Cause.DENIED)
_UNPICKLED = (
    "This is an unpickled copy, and a pickle holds no keys. Call open_storage with the same endpoint_url, "
    "access_key and secret_key in this process, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
)
# The servers that have answered this process, or the one that it was forked from.
_have_answered: set[tuple[str, str | None, bool]] = set()

Client = TypeVar("Client")


@dataclass(frozen=True)
class Address:
    """A folder in a bucket, and the server if it is not the service's own."""

    scheme: str
    bucket: str
    prefix: str
    endpoint_url: str | None

    def name(self, key: str) -> str:
        """The full name of a key's object in the bucket."""
        return f"{self.prefix}/{key}" if self.prefix else key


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


@dataclass
class _ProcessState(Generic[Client]):
    client: Client | None = None
    connecting: threading.Lock = field(default_factory=threading.Lock)
    probing: threading.Lock = field(default_factory=threading.Lock)
    ranges: BucketReader = field(default_factory=BucketReader)


class BucketStore(abc.ABC, Generic[Client]):
    """A subclass tries each request once, and its `_diagnose` classifies the errors that the SDK raises."""

    advice: ClassVar[dict[Cause, str]]
    _has_answered = False

    def __init__(self, address: Address, credentials: Credentials | None = None) -> None:
        """Without `credentials`, the SDK looks in its usual places."""
        self.address, self.credentials = address, credentials
        self._honours_conditions = False
        self._by_process: dict[int, _ProcessState[Client]] = {}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._where('')}>"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_by_process": {}}

    @property
    def key_pair(self) -> tuple[str | None, str | None]:
        """The access key and the secret key, if it was given them and this process has them."""
        return (self.credentials and self.credentials.pair) or (None, None)

    def locate(self, key: str) -> str:
        return f"{self.address.scheme}://{self.address.bucket}/{self.address.name(key)}".rstrip("/")

    def read(self, key: str) -> bytes | None:
        data = io.BytesIO()
        return data.getvalue() if self._fetch(key, data, self._patience()) else None

    def download(self, key: str, path: Path) -> bool:
        with contextlib.closing(InPlaceFile(path)) as file:
            return self._fetch(key, file, self._patience(was_listed=True))

    def read_ranges(
        self, keys: Sequence[str], starts: Sequence[int], sizes: Sequence[int], out: memoryview
    ) -> None:
        with contextlib.closing(Job(keys, starts, sizes, out)) as job:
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
    def _connect(self) -> Client: ...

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

    @abc.abstractmethod
    def _diagnose(self, error: Exception) -> Fault: ...

    def _fetch(self, key: str, target: Target, patience: Patience) -> bool:
        download = Download(target, patience.note_progress)

        def attempt(client: Client) -> None:
            download.attempt(functools.partial(self._get, client, self.address.name(key)))

        return self._request("read", key, attempt, Cause.ABSENT, patience=patience) is None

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

    def _request(
        self,
        action: str,
        key: str,
        attempt: Callable[[Client], Result],
        *expected: Cause,
        patience: Patience | None = None,
    ) -> Result | Fault:
        """Return the attempt's result, or a fault with an `expected` cause. Raise for any other fault."""
        patience = patience or self._patience()
        result = unless_stalled(
            lambda: retries.retrying(lambda: attempt(self._client()), self._fault_of, patience)
        )
        if isinstance(result, Fault) and result.cause not in expected:
            raise self._error(action, key, result, patience)
        self._has_answered = True
        _have_answered.add(self._server())
        return result

    def _patience(self, was_listed: bool = False) -> Patience:
        """`was_listed`: a manifest or a listing named the object, so the address is right."""
        has_answered_here = self._server() in _have_answered
        return Patience(
            self._where(""), was_listed or self._has_answered or has_answered_here, has_answered_here
        )

    def _fault_of(self, error: Exception) -> Fault:
        if isinstance(error, WrongChecksum):
            return Fault(Cause.TRANSIENT, "a reply with the wrong checksum")
        fault = self._diagnose(error)
        if self._lacks_keys(fault) or fault.cause in (Cause.NO_CREDENTIALS, Cause.WRONG_CREDENTIALS):
            self._process().client = None  # It caches credentials, and the next look-up may find some.
        return fault

    def _error(self, action: str, key: str, fault: Fault, patience: Patience) -> StorageError:
        advice = fault.advice or {**_ADVICE, **self.advice}.get(
            fault.cause, "Check the bucket's settings and the endpoint."
        )
        is_transient = fault.cause is Cause.TRANSIENT
        how_long = f" for {patience.waited_s:.0f} s" if is_transient else ""
        return (UnreachableError if is_transient else StorageError)(
            f"Cannot {action} {self._where(key)}: {fault.cause.value}{how_long} ({fault.detail}). "
            f"{_UNPICKLED if self._lacks_keys(fault) else advice}"
        )

    def _lacks_keys(self, fault: Fault) -> bool:
        return fault.cause in _KEY_CAUSES and self.credentials is not None and self.credentials.pair is None

    def _endpoint_url(self) -> str | None:
        """The server, if it is not the service's own."""
        return self.address.endpoint_url

    def _server(self) -> tuple[str, str | None, bool]:
        return self.address.scheme, self._endpoint_url(), self.key_pair[0] is None

    def _where(self, key: str) -> str:
        url = self._endpoint_url()
        return self.locate(key) + (f" at {retries.without_secrets(url, ())}" if url else "")

    def _process(self) -> _ProcessState[Client]:
        # A forked child must use neither its parent's sockets nor locks that were held at the fork.
        return self._by_process.setdefault(os.getpid(), _ProcessState())

    def _client(self) -> Client:
        state = self._process()
        with state.connecting:
            client = state.client = state.client or self._connect()
        return client
