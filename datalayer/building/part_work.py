"""Builds the missing parts of a call, together with every other process that wants them."""

import time
from collections.abc import Iterator

import numpy as np

from datalayer.base.indices import Indices
from datalayer.base.progress import Status, say
from datalayer.building import commit
from datalayer.building.part_batch import PartBatch
from datalayer.building.part_claims import Claims
from datalayer.building.part_places import PartIndex
from datalayer.building.part_reuse import ReusableParts, reusable_parts_of
from datalayer.building.receipts import Receipt, Receipts
from datalayer.building.writing import Writer
from datalayer.errors import StorageError
from datalayer.format.manifest import Shard
from datalayer.records.values import Array
from datalayer.revisions.call import Call
from datalayer.revisions.catalog import Catalog
from datalayer.revisions.parts import Parts
from datalayer.shards.base import ShardProvider
from datalayer.stores import interrupts
from datalayer.stores.shared_fs import SharedFsStore

# A batch is what a kill loses. It lasts long enough that storing it takes a small share of the time.
BATCH_S = 2.0
_LONGEST_BATCH_S = 60.0
_WORK_PER_STORING = 10
# A factory's parts may cost more than time. Where storing is cheap, they get at least this many batches.
_CHEAP_BATCHES = 32
_CHEAP_BYTES = 2**18
# Until a part has been timed, a claim is for this share of them.
_FIRST_SHARE = 1 / 256
_LONGEST_POLL_S = 0.5
# For the caller's own workers in a folder, where a look costs little.
_WORKER_POLL_S = 0.03


class PartWork:
    """Builds batches of parts in one process. It can be pickled, for a worker."""

    def __init__(self, catalog: Catalog, provider: ShardProvider, call: Call, index: PartIndex) -> None:
        self._catalog, self._provider, self._call, self._index = catalog, provider, call, index
        caller = commit.new_build_id()
        # Where values cannot be compared, no other call's parts will do.
        self.id = caller * 2 if call.must_run else call.id
        self.claims = Claims(catalog.store, call.key, index, self.id, caller)
        self._receipts = Receipts(catalog.store, call.key)
        self.reusables: dict[str, ReusableParts | None] = {}
        """By a receipt's location. None for a damaged one."""
        self.is_missing = np.zeros(len(index.ids), bool)
        self._unusable: set[Shard] = set()
        self._writer: Writer | None = None
        self._batch: PartBatch | None = None
        self._batch_s, self._part_s = BATCH_S, 0.0

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"offers": dict.fromkeys(self.reusables), "_writer": None}

    def start(self, is_missing: Array, unusable: set[Shard]) -> None:
        """These parts are wanted, unless a receipt has them outside those shards."""
        self.is_missing, self._unusable = is_missing.copy(), unusable
        for location, reusable in self.reusables.items():
            if reusable:
                self._note(location, reusable)
        self._read_receipts()

    def parts_left(self) -> int:
        batch = self._batch
        return max(0, int(self.is_missing.sum()) - (len(batch) if batch else 0))

    def status(self) -> Status:
        writer = self._writer
        if writer and self._batch and self._batch.max_at_once > 1:  # Small parts bypass the writer's meter.
            return Status("reading")
        return writer.status() if writer else Status("starting")

    def run(self, wait: bool) -> None:
        """Build the parts that nobody else is building. With `wait`, wait for the rest too."""
        pause_s, has_waited = 0.02, False
        while self.is_missing.any():
            build = commit.new_build_id()
            self._writer = writer = Writer(self._provider, self._call.key, build, self._call.options.write)
            try:
                if len(first := self._claim(self._first_claim_size(), writer)):
                    self._build(first, writer)
                    continue
            finally:
                self._batch = None
                self.claims.release()
            if not wait or not self.is_missing.any():
                return
            if self.claims.others and not has_waited:
                has_waited = True
                say(f"Waiting for {self._call.key}, which {self.claims.others[0].holder} is building.")
            is_cheap = (
                isinstance(self._catalog.store, SharedFsStore) and not self.claims.has_seen_other_callers
            )
            time.sleep(pause_s := min(pause_s * 1.5, _WORKER_POLL_S if is_cheap else _LONGEST_POLL_S))

    def _claim(self, limit: int, writer: Writer) -> Indices:
        """Take a lease on some missing parts. There are none if others have all that are left."""
        while self._wanted().any():
            self.claims.look()
            builders = max(self._call.options.workers, len({each.holder for each in self.claims.others}) + 1)
            share = limit if builders == 1 else max(1, int(self._wanted().sum()) // (2 * builders))
            run = self.claims.free_run(self._wanted(), min(limit, share))
            if len(run) and not self.claims.take(run, writer.build, writer.status):
                continue
            # Somebody may have finished them meanwhile. Receipts are deleted after the manifest appears.
            self._read_receipts()
            if self._call.choose(self._catalog.revisions(self._call.key).newest_first):
                self.is_missing[:] = False
            if not len(run) or self.is_missing[run[0]]:
                return run[self.is_missing[run]]
            self.claims.release_last()
        return np.zeros(0, np.int64)

    def _wanted(self) -> Array:
        is_wanted = self.is_missing.copy()
        is_wanted[self._batch.places if self._batch else []] = False
        return is_wanted

    def _first_claim_size(self) -> int:
        if not self._part_s:
            return max(1, int(self.is_missing.sum() * _FIRST_SHARE))
        return min(self._parts_within(self._batch_s), self._cheap_batch_parts() or len(self.is_missing))

    def _parts_within(self, seconds: float) -> int:
        return max(1, int(seconds / self._part_s))

    def _cheap_batch_parts(self) -> int | None:
        count = len(self.is_missing)
        is_cheap = count <= _CHEAP_BATCHES or isinstance(self._catalog.store, SharedFsStore)
        return -(-count // _CHEAP_BATCHES) if is_cheap and isinstance(self._call.parts, Parts) else None

    def _runs(self, run: Indices, batch: PartBatch, writer: Writer) -> Iterator[list[int]]:
        """The places of the next few parts to build, again and again, until the batch is full."""
        began, cheap_parts, claiming_s = time.monotonic(), self._cheap_batch_parts(), 0.0
        while len(run):
            done = len(batch)
            yield run[: batch.max_at_once].tolist()
            run, now = run[len(batch) - done :], time.monotonic()
            self._part_s = max((now - began - claiming_s) / len(batch), 1e-7)
            left_s = began + self._batch_s - now
            limit = self._parts_within(left_s)
            if cheap_parts and (cheap_parts == 1 or batch.plain_bytes < _CHEAP_BYTES):
                limit = min(limit, cheap_parts - len(batch))
            if left_s <= 0 or limit <= 0:
                return
            if not len(run):
                run = self._claim(limit, writer)
                claiming_s += time.monotonic() - now

    def _build(self, first: Indices, writer: Writer) -> None:
        store, key = self._catalog.store, self._call.key
        self._batch = batch = PartBatch(self._call, self._index, writer)
        try:
            receipt = batch.write(self._runs(first, batch, writer))
        except BaseException as error:
            with interrupts.cleaning_up():
                was_aborted = commit.is_aborted(store, key, writer.build)
                commit.discard(store, key, writer.build)
                # In a folder, the clean-up that aborts a build also deletes the shard that it had staged.
                if was_aborted and type(error) is StorageError:
                    return
            raise
        try:
            if receipt:
                self._add(self._receipts.add(self.id, receipt), receipt, is_own=True)
            else:
                with interrupts.cleaning_up(after=batch.failure):
                    commit.discard(store, key, writer.build)
        finally:
            if batch.failure:
                raise batch.failure
        storing_s = time.monotonic() - batch.read_at
        self._batch_s = min(max(BATCH_S, _WORK_PER_STORING * storing_s), _LONGEST_BATCH_S)

    def _read_receipts(self) -> None:
        for location in self._receipts.builds(self.id):
            if location not in self.reusables:
                self._add(location, self._receipts.read(location), is_own=False)

    def _add(self, location: str, receipt: Receipt | None, is_own: bool) -> None:
        self.reusables[location] = None
        if receipt:
            self._note(location, reusable_parts_of(receipt, self._call, self._index, is_own))

    def _note(self, location: str, reusable: ReusableParts) -> None:
        reusable = reusable._replace(is_usable=reusable.is_usable & ~reusable.stored.lies_in(self._unusable))
        self.reusables[location] = reusable
        self.is_missing[reusable.places[reusable.is_usable]] = False
