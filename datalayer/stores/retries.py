"""Why a request to a bucket failed, whether to try it again, and what to tell the user."""

import enum
import random
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from datalayer.errors import DataLayerError

RETRY_FOR_S = 15.0
SILENCE_LIMIT_S = 8.0
_FIRST_PAUSE_S = 0.1
_LONGEST_PAUSE_S = 3.0
_PASSING_STATUSES = (408, 409, 429, 500, 502, 503, 504)
_USER_IN_URL = re.compile(r"(?<=://)\S*@")
# Not the module's own generator: a retry must not move a sequence that the user has seeded.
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
    """A failure, parted from the SDK's exception, which may hold signed headers or a password."""

    cause: Cause
    detail: str


def cause_of_status(status: int) -> Cause:
    if status in _PASSING_STATUSES:
        return Cause.TRANSIENT
    known = {401: Cause.WRONG_CREDENTIALS, 403: Cause.DENIED, 412: Cause.EXISTS, 501: Cause.UNSUPPORTED}
    return known.get(status, Cause.OTHER)


def connection_fault(error: Exception) -> Fault:
    """The SDKs bury the socket's error under several of their own, and only the text keeps it."""
    text = str(error).lower()
    if "certificate_verify_failed" in text or "wrong_version_number" in text:
        return Fault(Cause.UNTRUSTED, type(error).__name__)
    for sign, meaning in (
        ("timed out", "a time-out"),
        ("timeout on", "a time-out"),
        ("incomplete", "a reply that was cut off"),
        ("refused", "a refused connection"),
        ("resolve", "an unknown host name"),
        ("could not connect", "no connection"),
    ):
        if sign in text:
            return Fault(Cause.TRANSIENT, meaning)
    return Fault(Cause.TRANSIENT, "a broken connection")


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
        # Time beyond the silence limit went on moving bytes, and a slow transfer deserves its retries too.
        left_s -= min(time.monotonic() - began, SILENCE_LIMIT_S)
        if fault.cause is not Cause.TRANSIENT or left_s <= 0:
            return fault
        sleep_s = min(pause_s * _JITTER.uniform(0.5, 1), left_s)
        time.sleep(sleep_s)
        left_s -= sleep_s
        pause_s = min(pause_s * 2, _LONGEST_PAUSE_S)
