"""A connection to a bucket: its address, an SDK client for each process, and requests with retries."""

import abc
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from datalayer.errors import StorageError, UnreachableError
from datalayer.stores import retries
from datalayer.stores.credentials import Credentials
from datalayer.stores.downloads import WrongChecksum
from datalayer.stores.interrupts import unless_stalled
from datalayer.stores.ranges.bucket_reader import BucketReader
from datalayer.stores.retries import Backoff, Cause, Fault, Result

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


@dataclass
class _ProcessState(Generic[Client]):
    client: Client | None = None
    connecting: threading.Lock = field(default_factory=threading.Lock)
    probing: threading.Lock = field(default_factory=threading.Lock)
    ranges: BucketReader = field(default_factory=BucketReader)


class BucketConnection(abc.ABC, Generic[Client]):
    """A subclass tries each request once, and its `_diagnose` classifies the errors that the SDK raises."""

    advice: ClassVar[dict[Cause, str]]
    _has_answered = False

    def __init__(self, address: Address, credentials: Credentials | None = None) -> None:
        """Without `credentials`, the SDK looks in its usual places."""
        self.address, self.credentials = address, credentials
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

    @abc.abstractmethod
    def _connect(self) -> Client: ...

    @abc.abstractmethod
    def _diagnose(self, error: Exception) -> Fault: ...

    def _request(
        self,
        action: str,
        key: str,
        attempt: Callable[[Client], Result],
        *expected: Cause,
        backoff: Backoff | None = None,
    ) -> Result | Fault:
        """Return the attempt's result, or a fault with an `expected` cause. Raise for any other fault."""
        backoff = backoff or self._backoff()
        result = unless_stalled(
            lambda: retries.retrying(lambda: attempt(self._client()), self._fault_of, backoff)
        )
        if isinstance(result, Fault) and result.cause not in expected:
            raise self._error(action, key, result, backoff)
        self._has_answered = True
        _have_answered.add(self._server())
        return result

    def _backoff(self, was_listed: bool = False) -> Backoff:
        """`was_listed`: a manifest or a listing named the object, so the address is right."""
        has_answered_here = self._server() in _have_answered
        return Backoff(
            self._where(""), was_listed or self._has_answered or has_answered_here, has_answered_here
        )

    def _fault_of(self, error: Exception) -> Fault:
        if isinstance(error, WrongChecksum):
            return Fault(Cause.TRANSIENT, "a reply with the wrong checksum")
        fault = self._diagnose(error)
        if self._lacks_keys(fault) or fault.cause in (Cause.NO_CREDENTIALS, Cause.WRONG_CREDENTIALS):
            self._process().client = None  # It caches credentials, and the next look-up may find some.
        return fault

    def _error(self, action: str, key: str, fault: Fault, backoff: Backoff) -> StorageError:
        advice = fault.advice or {**_ADVICE, **self.advice}.get(
            fault.cause, "Check the bucket's settings and the endpoint."
        )
        is_transient = fault.cause is Cause.TRANSIENT
        how_long = f" for {backoff.waited_s:.0f} s" if is_transient else ""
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
