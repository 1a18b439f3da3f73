"""Lets one process build while the others wait.

The lease only saves duplicate work. Two builders at once are safe (see `commit`), so it needs no
synchronised clocks and no lock server: it is the highest-numbered of some create-if-absent objects.
"""

import contextlib
import getpass
import os
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

import pydantic

from datalayer.base.progress import Progress, Status, say
from datalayer.errors import StorageError
from datalayer.format.manifest import Digest
from datalayer.format.paths import DatasetKey
from datalayer.shards.integrity import boot_id
from datalayer.stores import interrupts, retries
from datalayer.stores.base import Store

TAKEOVER_AFTER_S = 30.0
_RENEW_INTERVAL_S = 2.0  # GCS allows one write a second to an object.
_LONGEST_POLL_S = 1.0


class Claim(pydantic.BaseModel, frozen=True):
    """The run of a call's parts that a lease is for."""

    work: str
    caller: str
    first_part: Digest
    length: pydantic.PositiveInt


class LeaseRecord(pydantic.BaseModel, frozen=True):
    """The content of a lease."""

    build: str = ""
    holder: str = "an unknown process"
    process_space: str = ""
    pid: pydantic.PositiveInt = 1
    count: int = 0
    status: Status = Status("starting")
    claim: Claim | None = None

    @classmethod
    def parse(cls, data: bytes) -> "LeaseRecord":
        try:
            return cls.model_validate_json(data)
        except pydantic.ValidationError:
            return cls()

    def holder_is_dead(self) -> bool:
        """True only if the holder ran on this machine, in our PID namespace, and has ended."""
        if not self.process_space or self.process_space != _process_space():
            return False
        try:
            os.kill(self.pid, 0)
        except (OSError, OverflowError) as error:
            return isinstance(error, ProcessLookupError)
        # A killed worker stays in the table of processes until its parent waits for it.
        with contextlib.suppress(OSError):
            return Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"Z")
        return False


class WatchClock:
    """Seconds for which leases have been watched. In an outage nobody can renew one, so it hardly counts."""

    def __init__(self) -> None:
        self._watched_s, self._read_at = 0.0, time.monotonic()

    def read(self) -> float:
        """To be called after each look at the leases."""
        now = time.monotonic()
        self._watched_s += min(now - self._read_at, TAKEOVER_AFTER_S / 6)
        self._read_at = now
        return self._watched_s


class Lease:
    """The lease on one piece of work: a call, or a run of its parts. It is renewed while it is entered."""

    def __init__(
        self, store: Store, key: DatasetKey, work_id: str, build: str, claim: Claim | None = None
    ) -> None:
        self._store, self._key = store, key
        self._folder = f"{key.folder}/leases/{work_id}"
        self._record = LeaseRecord(
            build=build, holder=_holder(), process_space=_process_space(), pid=os.getpid(), claim=claim
        )
        self.location = ""
        self.waited = False
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, name="datalayer-lease", daemon=True)
        self.status: Callable[[], Status] = lambda: self._record.status

    def acquire(self, is_done: Callable[[], bool]) -> bool:
        """Wait for the lease. Return False if `is_done()` first."""
        seen: tuple[str, bytes] | None = None
        seen_at, pause_s, other = 0.0, 0.02, LeaseRecord()
        clock = WatchClock()
        with contextlib.ExitStack() as waiting:
            while not is_done():
                leases = [entry.key for entry in self._store.entries(self._folder) if _number(entry.key)]
                newest = max(leases, key=_number, default=None)
                data = self._store.read(newest) if newest else None
                if newest and data is not None:
                    other = LeaseRecord.parse(data)
                    if not self.waited and not other.holder_is_dead():
                        self.waited = True
                        say(f"Waiting for {self._key}, which {other.holder} is building.")
                        waiting.enter_context(Progress(f"Waiting for {self._key.name}", lambda: other.status))  # noqa: B023
                    if seen != (newest, data):
                        seen, seen_at = (newest, data), clock.read()
                    if not other.holder_is_dead() and clock.read() - seen_at < TAKEOVER_AFTER_S:
                        time.sleep(pause_s := min(pause_s * 1.5, _LONGEST_POLL_S))
                        continue
                    say(f"Taking over the build of {self._key}: {other.holder} has stopped.")
                elif newest:
                    continue
                if self._take(_number(newest or "") + 1, leases):
                    return True
        return False

    def take_after(self, stale: Iterable[str]) -> bool:
        """Take the lease, unless somebody holds it whose lease is not at one of these locations."""
        numbers = (_number(location) for location in stale if location.startswith(self._folder))
        return self._take(max(numbers, default=0) + 1, [])

    def __enter__(self) -> "Lease":
        self._renewer.start()
        return self

    def __exit__(self, *error: Any) -> None:
        self._released.set()
        with interrupts.cleaning_up():  # Left behind, it expires.
            interrupts.unless_stalled(self._renewer.join)
            self._store.delete(self.location)

    def _take(self, number: int, older: list[str]) -> bool:
        self.location = f"{self._folder}/{number:06d}.json"
        if not self._store.create(self.location, self._record.model_dump_json().encode()):
            return False
        for key in older:
            self._store.delete(key)
        return True

    def _keep_renewing(self) -> None:
        while not self._released.wait(_RENEW_INTERVAL_S):
            self._record = self._record.model_copy(
                update={"count": self._record.count + 1, "status": self.status()}
            )
            with retries.short_retries(), contextlib.suppress(StorageError):  # At worst somebody takes over.
                self._store.write(self.location, self._record.model_dump_json().encode())


def leases_of(store: Store, key: DatasetKey, but: Collection[str] = ()) -> dict[str, LeaseRecord]:
    """A dataset's leases, by their keys in the store."""
    entries = store.entries(f"{key.folder}/leases")
    found = {
        entry.key: store.read(entry.key) for entry in entries if _number(entry.key) and entry.key not in but
    }
    return {location: LeaseRecord.parse(data) for location, data in found.items() if data is not None}


def _number(key: str) -> int:
    name = key.rpartition("/")[2].removesuffix(".json")
    return int(name) if name.isdecimal() else 0


def _holder() -> str:
    try:
        user = f"{getpass.getuser()}@"
    except (KeyError, OSError):  # A container's user may have no name.
        user = ""
    return f"process {os.getpid()} of {user}{socket.gethostname()}"


def _process_space() -> str:
    """The same for processes that see each other's ids. Empty if that cannot be told."""
    try:
        return f"{socket.gethostname()} {boot_id()} {os.readlink('/proc/self/ns/pid')}" if boot_id() else ""
    except OSError:
        return ""
