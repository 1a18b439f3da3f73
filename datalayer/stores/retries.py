"""Why a request to a bucket failed, whether to try it again, and what to tell the user.

The SDKs' own retries are off. They give up on a 409 and on a body that is cut off, and they hide that a
conditional write was sent twice, which makes its winner believe that it lost.
"""

import enum
import http.client
import random
import re
import socket
import ssl
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from datalayer.errors import DataLayerError

RETRY_FOR_S = 15.0
TIMEOUT_S = 8.0
"""How long a server may send nothing."""
_FIRST_PAUSE_S = 0.1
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


def retrying(attempt: Callable[[], Result], diagnose: Callable[[Exception], Fault]) -> Result | Fault:
    """The result of the first attempt that works, or the fault that ended the attempts."""
    left_s, pause_s = RETRY_FOR_S, min(_FIRST_PAUSE_S, RETRY_FOR_S / 100)
    while True:
        began = time.monotonic()
        try:
            return attempt()
        except DataLayerError:
            raise
        except Exception as error:
            fault = diagnose(error)
        # An attempt counts for at most one time-out, so that a long transfer is retried too.
        left_s -= min(time.monotonic() - began, TIMEOUT_S)
        if fault.cause is not Cause.TRANSIENT or left_s <= 0:
            return fault
        sleep_s = min(pause_s * _JITTER.uniform(0.5, 1), left_s)
        time.sleep(sleep_s)
        left_s -= sleep_s
        pause_s = min(pause_s * 2, _LONGEST_PAUSE_S)
