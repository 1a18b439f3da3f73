"""Reads ranges of a bucket: through the pool while that works, and through the SDK when it does not.

The SDK gets the one range that the pool gave up on. So it follows redirects, renews credentials, waits out
outages and words errors just as for any other request, and the pool then goes on with the rest.
"""

import contextlib
import functools
import io
import math
import time
from collections.abc import Callable
from typing import Any, Protocol

from datalayer.base.progress import warn
from datalayer.base.threads import all_in_parallel
from datalayer.errors import explain_missing
from datalayer.stores.base import IncompleteObject
from datalayer.stores.downloads import Body, Download, Target
from datalayer.stores.ranges.job import RangeJob
from datalayer.stores.ranges.routes import Route
from datalayer.stores.retries import Backoff, Cause, Fault, Result

ROUTE_LIFE_S = 10.0
"""The SDKs renew a credential minutes before it ends, and S3 accepts a signature for 15 minutes."""
_SDK_THREADS = 16
_FAILURES_TO_AVOID_POOL, _AVOID_POOL_S = 3, 60.0


class Bucket(Protocol):
    """What this needs of a BucketStore."""

    address: Any

    def _route(self, client: Any) -> Route | None: ...

    def _get(
        self, client: Any, name: str, start: int, last: int | None = None
    ) -> contextlib.AbstractContextManager[Body | None]: ...

    def _fetch(self, key: str, target: Target, backoff: Backoff) -> bool: ...

    def _request(
        self,
        action: str,
        key: str,
        attempt: Callable[[Any], Result],
        *expected: Cause,
        backoff: Backoff | None = None,
    ) -> Result | Fault: ...

    def _backoff(self, was_listed: bool = False) -> Backoff: ...

    def _where(self, key: str) -> str: ...


class BucketReader:
    """Belongs to one store in one process."""

    def __init__(self) -> None:
        self._route: Route | None = None
        self._route_ends_at = -math.inf
        self._pool_failures = 0
        """How many times in a row the pool brought nothing, although the SDK then worked at once."""

    def read(self, bucket: Bucket, job: RangeJob) -> None:
        while missing := len(job.missing):
            route = self._current_route(bucket, job.keys[0])
            fetch = route and _pool_fetch(bucket.address.scheme)
            if not route or not fetch:
                all_in_parallel(functools.partial(_by_sdk, bucket, job), job.missing_rows(), _SDK_THREADS)
                return
            row = fetch(job, route, bucket.address.name, bucket._backoff(was_listed=True))
            brought_nothing = len(job.missing) == missing
            if not brought_nothing:
                self._pool_failures = 0
            if job.missing:
                attempts: list[bool] = []
                try:
                    _by_sdk(bucket, job, job.missing_rows()[0] if row is None else row, attempts)
                finally:  # The SDK may now have other credentials, or another region.
                    self._route_ends_at = -math.inf
                self._pool_failures += brought_nothing and attempts == [True]

    def _current_route(self, bucket: Bucket, key: str) -> Route | None:
        if self._pool_failures >= _FAILURES_TO_AVOID_POOL:
            _warn_once(
                f"Requests to {bucket._where('')} fail through libcurl and work through the cloud SDK, which "
                "is slower. Check the proxy and the certificates."
            )
            self._route, self._route_ends_at, self._pool_failures = None, time.monotonic() + _AVOID_POOL_S, 0
        if time.monotonic() >= self._route_ends_at:
            route = bucket._request("read", key, bucket._route, backoff=bucket._backoff(was_listed=True))
            self._route = route if isinstance(route, Route) and route.can_be_sent else None
            self._route_ends_at = time.monotonic() + ROUTE_LIFE_S
        return self._route


def _by_sdk(bucket: Bucket, job: RangeJob, row: int, attempts: list[bool] | None = None) -> bool:
    """Deliver one row, or raise. `attempts` gets, for each request, whether it brought the range."""
    key, start, size_bytes = job.keys[row], job.starts[row], job.sizes[row]
    outcomes, backoff = [] if attempts is None else attempts, bucket._backoff(was_listed=True)

    def attempt(client: Any) -> None:
        outcomes.append(False)
        data = io.BytesIO()
        with bucket._get(client, bucket.address.name(key), start, start + size_bytes - 1) as body:
            if body is None or not job.is_answered_by(row, body.content_range):
                return
            Download(data, lambda: None).attempt(
                lambda _: contextlib.nullcontext(Body(body.pieces, False, None))
            )
        if data.tell() == size_bytes:
            job.deliver(row, data.getvalue())
            outcomes[-1] = True

    if job.is_closed or row not in job.missing:
        return True
    fault = bucket._request("read", key, attempt, Cause.ABSENT, backoff=backoff)
    if fault is not None:
        raise IncompleteObject.at(bucket._where(key), key, is_absent=True)
    if row in job.missing and not job.is_closed:
        _from_whole_object(bucket, job, key)
    return True


def _from_whole_object(bucket: Bucket, job: RangeJob, key: str) -> None:
    """The server gave other bytes than were asked for: the object is short, or it does not serve ranges."""
    content = io.BytesIO()
    if not bucket._fetch(key, content, bucket._backoff(was_listed=True)):
        raise IncompleteObject.at(bucket._where(key), key, is_absent=True)
    whole = memoryview(content.getvalue())
    for row in job.missing_rows():
        if job.keys[row] == key:
            if (end := job.starts[row] + job.sizes[row]) > len(whole):
                raise IncompleteObject.at(bucket._where(key), key, is_absent=False)
            job.deliver(row, whole[job.starts[row] : end])
    _warn_once(
        f"The server of {bucket._where('')} did not send the range of bytes that was asked for, so whole "
        "files are fetched, which is slow. Have it, and any proxy on the way, honour the Range header."
    )


@functools.cache
def _pool_fetch(scheme: str) -> Callable[[RangeJob, Route, Callable[[str], str], Backoff], int | None] | None:
    try:
        from datalayer.stores.ranges.pool import fetch
    except ImportError:
        warn(explain_missing("Reading a bucket at full speed", "pycurl", "s3" if scheme == "s3" else "gcs"))
        return None
    return fetch


@functools.cache
def _warn_once(message: str) -> None:
    warn(message)
