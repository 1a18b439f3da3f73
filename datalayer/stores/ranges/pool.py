"""One thread for each server keeps the link to it full, with the ranges of all callers in turn."""

import collections
import copy
import math
import os
import resource
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from datalayer.base.files import wrap_os_errors
from datalayer.stores import retries
from datalayer.stores.ranges.job import RangeJob
from datalayer.stores.ranges.pacing import Pacing
from datalayer.stores.ranges.routes import Link, Route
from datalayer.stores.ranges.transfers import Reply, Transfer, Transfers
from datalayer.stores.retries import Backoff, Cause, Fault

IDLE_S = 3.0
"""How long the thread and its connections wait for more work."""
_MAX_CONNECTIONS = 512
_MAX_BYTES_IN_FLIGHT = 64 << 20
_ERROR_BYTES = 4096
_CHECK_EVERY_S = 0.02
_SLOWEST_BYTES_PER_S = 1024

_lock = threading.Lock()
_pools: "dict[Link, _Pool]" = {}


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _pools.clear()


os.register_at_fork(after_in_child=_after_fork)


def fetch(job: RangeJob, route: Route, name_of: Callable[[str], str], backoff: Backoff) -> int | None:
    """Fetch the job's missing rows. Stops at one that is refused or keeps failing, and returns it."""
    paths = {key: route.path(name_of(key)) for key in set(job.keys)}
    call = _Call(job, route, paths, backoff, collections.deque(job.missing_rows()))
    with _lock:
        with wrap_os_errors("connect to", retries.without_secrets(route.link.origin, ())):
            pool = _pools[route.link] = _pools.get(route.link) or _Pool(route.link)
        pool.calls.append(call)
        pool.transfers.wake()
    call.ended.wait()
    return call.failed_row


@dataclass(slots=True, eq=False, repr=False)
class _Call:
    job: RangeJob
    route: Route
    paths: dict[str, str]
    backoff: Backoff
    unsent: collections.deque[int]
    under_way: int = 0
    failed_row: int | None = None
    ended: threading.Event = field(default_factory=threading.Event)


@dataclass(slots=True, eq=False, repr=False)
class _Range:
    """A row that is under way: it has one transfer, two if it was late, or none while it pauses."""

    call: _Call
    row: int
    size_bytes: int
    transfers: dict[Transfer, tuple[float, int]] = field(default_factory=dict)
    """When each was last seen to move, and how much it had by then."""
    sent_at: float = 0.0
    is_hedged: bool = False
    backoff: Backoff | None = None


class _Pool:
    def __init__(self, link: Link) -> None:
        open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        connections = _MAX_CONNECTIONS if open_files < 0 else min(max(open_files // 4, 1), _MAX_CONNECTIONS)
        self.calls: collections.deque[_Call] = collections.deque()
        self.transfers = Transfers(link, connections)
        self._link, self._pacing = link, Pacing(connections)
        self._under_way: dict[_Range, float] = {}
        """When to send each again. One that pauses keeps its place, so a failing server gets no more."""
        self._range_of: dict[Transfer, _Range] = {}
        self._bytes_in_flight = 0
        threading.Thread(target=self._run, name="datalayer-ranges", daemon=True).start()

    def _run(self) -> None:
        try:
            self._serve()
        finally:
            with _lock:
                self._retire()
            for call in (*self.calls, *(each.call for each in self._under_way)):
                call.ended.set()
            self.transfers.close()

    def _retire(self) -> None:
        if _pools.get(self._link) is self:
            del _pools[self._link]

    def _serve(self) -> None:
        check_at = 0.0
        while self._under_way or self.calls or self._wait_for_calls():
            self._send_more()
            for transfer, error in self.transfers.advance(_CHECK_EVERY_S):
                # A second request for the same range may have finished first, and ended this one.
                if transfer in self._range_of:
                    self._finish(transfer, transfer.reply(error))
            if (now := time.monotonic()) >= check_at:
                check_at = now + _CHECK_EVERY_S
                self._check(now)

    def _wait_for_calls(self) -> bool:
        end = time.monotonic() + IDLE_S
        while not self.calls and (left_s := end - time.monotonic()) > 0:
            self.transfers.advance(left_s)
        with _lock:
            if not self.calls:
                self._retire()
            return bool(self.calls)

    def _send_more(self) -> None:
        while self.calls:
            call = self.calls[0]
            if call.job.is_closed or not call.unsent:
                self.calls.popleft()
                if not call.under_way:
                    call.ended.set()
            elif len(self._under_way) >= self._pacing.limit:
                self._pacing.is_reached = True
                return
            elif self._bytes_in_flight >= _MAX_BYTES_IN_FLIGHT:
                return
            else:
                row = call.unsent.popleft()
                wanted = _Range(call, row, call.job.sizes[row])
                call.under_way += 1
                self._bytes_in_flight += wanted.size_bytes
                self._send(wanted)

    def _send(self, wanted: _Range) -> None:
        call, now = wanted.call, time.monotonic()
        self._under_way[wanted] = math.inf
        path, span = call.paths[call.job.keys[wanted.row]], call.job.span(wanted.row)
        transfer = self.transfers.start(
            path, call.route.headers(path), span, wanted.size_bytes + _ERROR_BYTES
        )
        if not wanted.transfers:
            wanted.sent_at, wanted.is_hedged = now, False
        wanted.transfers[transfer] = now, 0
        self._range_of[transfer] = wanted

    def _finish(self, transfer: Transfer, reply: Reply) -> None:
        wanted = self._range_of[transfer]
        job, row, status = wanted.call.job, wanted.row, reply.status
        if status == 206:
            is_right = job.is_answered_by(row, reply.content_range)
        else:
            is_right = status == 200 and not job.starts[row] and not reply.content_range
        if is_right and len(reply.body) == wanted.size_bytes:
            job.deliver(row, reply.body)
            self._pacing.note_reply(reply.latency_s, time.monotonic() - wanted.sent_at, wanted.size_bytes)
            self._settle(wanted)
            return
        if status in (429, 503):
            self._pacing.note_throttled()
        self._fail(transfer, reply.is_broken or retries.cause_of_status(status) is Cause.TRANSIENT)

    def _fail(self, transfer: Transfer, may_be_transient: bool) -> None:
        wanted = self._end(transfer)
        if wanted.transfers:
            return
        call, now = wanted.call, time.monotonic()
        backoff = wanted.backoff = wanted.backoff or copy.copy(call.backoff)
        attempt_s, pause_s = now - wanted.sent_at, None
        # Only a short failure is retried here. In an outage, the SDK retries one request for each caller.
        if (
            may_be_transient
            and call.failed_row is None
            and backoff.waited_s + attempt_s < retries.RETRY_FOR_S / 10
        ):
            pause_s = backoff.pause_after(Fault(Cause.TRANSIENT, "a failed request"), attempt_s)
        if pause_s is not None:
            self._under_way[wanted] = now + pause_s
            return
        if call.failed_row is None:
            call.failed_row = wanted.row
            call.unsent.clear()
        self._settle(wanted)

    def _check(self, now: float) -> None:
        """Drop what nobody waits for, and send again what has paused, has stalled or is late."""
        for wanted, due in list(self._under_way.items()):
            if wanted.call.job.is_closed or (due < math.inf and wanted.call.failed_row is not None):
                self._settle(wanted)
            elif due <= now:
                self._send(wanted)
            elif now - wanted.sent_at >= retries.TIMEOUT_S:
                self._end_stalled(wanted, now)
        single = [each for each in self._under_way if each.transfers and not each.is_hedged]
        ages_s, sizes = [now - each.sent_at for each in single], [each.size_bytes for each in single]
        for index in self._pacing.late(ages_s, sizes, _CHECK_EVERY_S):
            single[index].is_hedged = True
            self._send(single[index])

    def _end_stalled(self, wanted: _Range, now: float) -> None:
        for transfer, (moved_at, had_bytes) in list(wanted.transfers.items()):
            if now - moved_at >= retries.TIMEOUT_S:
                has_bytes = transfer.received_bytes()
                wanted.transfers[transfer] = now, has_bytes
                if has_bytes - had_bytes < _SLOWEST_BYTES_PER_S * retries.TIMEOUT_S:
                    self._fail(transfer, may_be_transient=True)

    def _end(self, transfer: Transfer) -> _Range:
        self.transfers.end(transfer)
        wanted = self._range_of.pop(transfer)
        del wanted.transfers[transfer]
        return wanted

    def _settle(self, wanted: _Range) -> None:
        for transfer in list(wanted.transfers):
            self._end(transfer)
        del self._under_way[wanted]
        self._bytes_in_flight -= wanted.size_bytes
        call = wanted.call
        call.under_way -= 1
        if not call.under_way and not call.unsent:
            call.ended.set()
