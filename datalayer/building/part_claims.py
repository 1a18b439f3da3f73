"""Shares the parts of a call out among its builders. Each holds leases on runs of the call's list."""

import contextlib
from collections.abc import Callable

import numpy as np

from datalayer.base.hashing import digest
from datalayer.base.indices import Indices
from datalayer.base.progress import Status, say
from datalayer.building import lease
from datalayer.building.lease import Claim, Lease, LeaseRecord
from datalayer.building.part_places import PartIndex
from datalayer.format.part_table import digests_of, texts_of
from datalayer.format.paths import DatasetKey
from datalayer.records.values import Array
from datalayer.stores.base import Store


class Claims:
    """A lease is named after the first part of its run, so of two builders that start there one wins.

    Runs may still overlap now and then, which costs only the work. `caller` is shared with workers.
    """

    def __init__(self, store: Store, key: DatasetKey, index: PartIndex, work: str, caller: str) -> None:
        self._store, self._key, self._index, self._work, self._caller = store, key, index, work, caller
        self._clock = lease.WatchClock()
        self._held: list[Lease] = []
        self._first_seen: dict[tuple[str, LeaseRecord], float] = {}
        self._stale: dict[str, LeaseRecord] = {}
        self.others: list[LeaseRecord] = []
        """The live leases of other processes, at the last look."""
        self.has_seen_other_callers = False

    def look(self) -> None:
        leases = lease.leases_of(self._store, self._key, but={each.location for each in self._held})
        now = self._clock.read()
        ours = [item for item in leases.items() if item[1].claim and item[1].claim.work == self._work]
        self._first_seen = {item: self._first_seen.get(item, now) for item in ours}
        self._stale = {
            location: record
            for (location, record), seen_at in self._first_seen.items()
            if record.holder_is_dead() or now - seen_at >= lease.TAKEOVER_AFTER_S
        }
        self.others = [record for location, record in ours if location not in self._stale]
        live = (record for location, record in leases.items() if location not in self._stale)
        self.has_seen_other_callers |= any(map(self.is_of_another_caller, live))

    def is_of_another_caller(self, record: LeaseRecord) -> bool:
        """Whether a lease is that of a live process, other than the caller and its workers."""
        return not (record.claim and record.claim.caller == self._caller) and not record.holder_is_dead()

    def free_run(self, is_wanted: Array, limit: int) -> Indices:
        """The first wanted parts that nobody holds, as far as the next that somebody does."""
        is_held = np.zeros(len(is_wanted), bool)
        claims = [record.claim for record in self.others if record.claim]
        starts = self._index.places(digests_of(claim.first_part for claim in claims))
        for start, claim in zip(starts.tolist(), claims, strict=True):
            is_held[start : start + claim.length] = start >= 0
        free = np.flatnonzero(is_wanted & ~is_held)[:limit]
        if not len(free):
            return free
        held = np.flatnonzero(is_held[free[0] : free[-1]])
        return free[: np.searchsorted(free, free[0] + held[0])] if len(held) else free

    def take(self, run: Indices, build: str, status: Callable[[], Status]) -> bool:
        (first,) = texts_of(self._index.ids[run[:1]])
        claim = Claim(
            work=self._work, caller=self._caller, first_part=first, length=int(run[-1] - run[0]) + 1
        )
        new = Lease(self._store, self._key, digest(self._work, first), build, claim)
        new.status = status
        if not new.take_after(self._stale):
            return False
        self._held.append(new.__enter__())
        for holder in {record.holder for record in self._stale.values()}:
            say(f"Taking over parts of {self._key}: {holder} has stopped.")
        while self._stale:
            self._store.delete(self._stale.popitem()[0])
        return True

    def release_last(self) -> None:
        self._held.pop().__exit__()

    def release(self) -> None:
        with contextlib.ExitStack() as stack:
            while self._held:
                stack.push(self._held.pop())
