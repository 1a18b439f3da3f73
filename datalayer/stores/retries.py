"""Why a request to a bucket failed, whether to try it again, and what to tell the user.

The SDKs' own retries are off. They give up on a 409 and on a body that is cut off, and they hide that a
conditional write was sent twice, which makes its winner believe that it lost.
"""

import contextlib
import contextvars
import enum
import http.client
import math
import random
import re
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from datalayer.base.progress import say, warn
from datalayer.errors import DataLayerError

RETRY_FOR_S = 15.0
"""How long to retry a server that has never answered, whose address may be mistyped."""
OUTAGE_S = 600.0
"""How long to retry a server that has answered before."""
TIMEOUT_S = 8.0
"""How long a server may send nothing."""
_LONGEST_PAUSE_S = 3.0
_TRANSIENT_STATUSES = (408, 409, 429, 500, 502, 503, 504)
_UNTRUSTED_TLS = ("CERTIFICATE_VERIFY_FAILED", "WRONG_VERSION_NUMBER")
_SOCKET_ERRORS = (
    (TimeoutError, "a time-out"),
    (http.client.IncompleteRead, "a reply that was cut off"),
    (ConnectionRefusedError, "a refused connection"),
    (socket.gaierror, "an unknown host name"),
)
_USER_IN_URL = re.compile(r"(?<=://)\S*@")
# Not the global generator: a retry must not advance a sequence that the user has seeded.
_JITTER = random.SystemRandom()
_is_optional = contextvars.ContextVar[Callable[[], bool]]("is_optional", default=lambda: False)
_warned_at: dict[str, float] = {}

Result = TypeVar("Result")


class Cause(enum.Enum):
    TRANSIENT = "the server did not answer, or kept failing"
    ABSENT = "the server found nothing there"
    EXISTS = "the server says that a precondition failed"
    NO_CREDENTIALS = "no usable credentials were found"
    WRONG_CREDENTIALS = "the server rejected the credentials"
    DENIED = "permission was denied"
    NO_BUCKET = "the bucket does not exist"
    UNTRUSTED = "no trusted TLS connection could be made"
    UNSUPPORTED = "the server does not support the request"
    OTHER = "the request was refused"


@dataclass(frozen=True)
class Fault:
    """A failure without the SDK's exception, which may hold signed headers or a password."""

    cause: Cause
    detail: str
    advice: str = ""
    """What to do, if the reply tells more than the cause does."""
    may_be_transient: bool = False
    """Credentials were asked of a service, which may have been busy."""


def cause_of_status(status: int) -> Cause:
    if status in _TRANSIENT_STATUSES:
        return Cause.TRANSIENT
    known = {401: Cause.WRONG_CREDENTIALS, 403: Cause.DENIED, 412: Cause.EXISTS, 501: Cause.UNSUPPORTED}
    return known.get(status, Cause.OTHER)


def connection_fault(error: BaseException) -> Fault:
    """The SDKs raise their own errors while they handle the socket's, so this looks down that chain."""
    if isinstance(error, ssl.SSLError) and getattr(error, "reason", None) in _UNTRUSTED_TLS:
        return Fault(Cause.UNTRUSTED, type(error).__name__)
    for kind, detail in _SOCKET_ERRORS:
        if isinstance(error, kind):
            return Fault(Cause.TRANSIENT, detail)
    inner = error.__context__ or error.__cause__
    return connection_fault(inner) if inner else Fault(Cause.TRANSIENT, "a broken connection")


def without_secrets(text: str, secrets: Iterable[str | None]) -> str:
    for secret in filter(None, secrets):
        text = text.replace(secret.strip() or secret, "***")
    return _USER_IN_URL.sub("***@", text)


@contextlib.contextmanager
def short_retries(once: threading.Event | None = None) -> Iterator[None]:
    """For requests that we can do without: this thread retries for seconds, not through a whole outage.

    With `once`, that holds only after the event is set.
    """
    token = _is_optional.set(once.is_set if once else lambda: True)
    try:
        yield
    finally:
        _is_optional.reset(token)


class Backoff:
    """Decides whether one request is tried again, and when. Make it in the thread that wants the result."""

    def __init__(self, where: str, server_is_known: bool, had_credentials: bool) -> None:
        """A server or a credential that has worked before is down, and not mistyped or missing."""
        self._where, self._server_is_known, self._had_credentials = where, server_is_known, had_credentials
        self._is_optional = _is_optional.get()
        self.waited_s = self._pause_s = 0.0

    def pause_after(self, fault: Fault, attempt_s: float) -> float | None:
        """How long to sleep before the next attempt, or None to give up."""
        limit_s = self._limit_s(fault)
        # An attempt counts for at most one time-out, so that a long transfer is retried too.
        self.waited_s += min(attempt_s, TIMEOUT_S)
        if self.waited_s >= limit_s:
            return None
        if limit_s == OUTAGE_S and self.waited_s >= RETRY_FOR_S / 3:
            self._warn_of_wait(fault)
        longest_s = min(_LONGEST_PAUSE_S, RETRY_FOR_S / 5)
        self._pause_s = min(2 * self._pause_s or longest_s / 30, longest_s)
        sleep_s = min(self._pause_s * _JITTER.uniform(0.5, 1), limit_s - self.waited_s)
        self.waited_s += sleep_s
        return sleep_s

    def note_progress(self) -> None:
        """The request has worked, or a good part of it has. A later fault begins a new wait."""
        if self.waited_s and _warned_at.pop(self._where, 0.0):
            say(f"{self._where} answers again.")
        self.waited_s = self._pause_s = 0.0

    def _limit_s(self, fault: Fault) -> float:
        if fault.cause is Cause.TRANSIENT:
            return OUTAGE_S if self._server_is_known and not self._is_optional() else RETRY_FOR_S
        if fault.may_be_transient:
            return OUTAGE_S if self._had_credentials and not self._is_optional() else RETRY_FOR_S / 3
        return 0.0

    def _warn_of_wait(self, fault: Fault) -> None:
        """One line now and then, however many requests wait."""
        now = time.monotonic()
        if now - _warned_at.get(self._where, -math.inf) >= 2 * RETRY_FOR_S:
            _warned_at[self._where] = now
            warn(
                f"Waiting for {self._where}: {fault.cause.value} ({fault.detail}). "
                f"Trying for {OUTAGE_S - self.waited_s:.0f} s more."
            )


def retrying(
    attempt: Callable[[], Result], diagnose: Callable[[Exception], Fault], backoff: Backoff
) -> Result | Fault:
    """The result of the first attempt that works, or the fault that ended the attempts."""
    while True:
        began = time.monotonic()
        try:
            result = attempt()
        except DataLayerError:
            raise
        except Exception as error:
            fault = diagnose(error)
        else:
            backoff.note_progress()
            return result
        if (sleep_s := backoff.pause_after(fault, time.monotonic() - began)) is None:
            return fault
        time.sleep(sleep_s)
