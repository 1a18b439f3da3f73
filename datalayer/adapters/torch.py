"""A Stream as a PyTorch IterableDataset.

A DataLoader asks its workers for a batch each in turn. So worker w of N reads batches w, w + N, ... of the
pass, and the loader gives what it would give without workers.
"""

import dataclasses
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset, get_worker_info

from datalayer.arguments import whole_number
from datalayer.errors import UsageError
from datalayer.order import Span
from datalayer.stream import Stream

_PASSES_REMEMBERED = 8


@dataclass
class _Progress:
    """A pass in this process. Without a span, it has not been read from yet."""

    span: Span | None = None
    records: int = 0
    ended: bool = False
    turn: int | None = None
    """The records that a worker gives before the next one does."""


class TorchDataset(IterableDataset):  # type: ignore[misc]
    """Made by `Stream.to_torch`."""

    def __init__(self, stream: Stream, batch_size: int | None, drop_remainder: bool) -> None:
        self.stream = stream
        self._batch_size, self._drop_remainder = batch_size, drop_remainder
        self._progress: _Progress | None = None
        self._loaded: _Progress | None = None
        self._passes_as_worker = 0

    def __len__(self) -> int:
        records, size = len(self.stream), self._batch_size or 1
        return records // size if self._drop_remainder else -(-records // size)

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        self._progress = progress = self._loaded or _Progress()
        if worker is None:
            return self._read(progress, 0, 1)
        # At once, so that a worker takes part in the count even if it is never asked for a batch.
        progress.span, self._loaded = progress.span or self._join(worker), None
        return self._read(progress, worker.id, worker.num_workers)

    def set_epoch(self, epoch: int) -> None:
        """As `Stream.set_epoch`. It reaches persistent workers too."""
        self.stream.set_epoch(epoch)

    def state_dict(self, records: int | None = None) -> dict[str, Any]:
        """Where to go on after this rank has trained on so many `records` of the latest pass.

        Without workers, or under torchdata's StatefulDataLoader, they are counted for you.
        """
        if records is not None and whole_number("records", records, 0) == 0:
            raise UsageError(
                "records is 0, which may mean the latest pass or one that workers are about to begin. Take "
                "the state after a batch, or between passes with all the records of the last one."
            )
        state: dict[str, Any] = {"order": self._identity()}
        progress, worker = self._progress or self._loaded or _Progress(), get_worker_info()
        if worker is not None and progress.span is not None:
            return state | {
                "worker": worker.id,
                "span": dataclasses.asdict(progress.span),
                "records": progress.records,
                "turn": progress.turn,
            }
        with self.stream._passes.changing() as passes:
            latest = passes.by_workers[-1] if passes.by_workers else None
        if latest is not None:
            if records is None:
                raise UsageError(
                    "A DataLoader's workers read ahead, so state_dict() cannot tell what was trained on. "
                    "Pass records=, the number that this rank has trained on in this pass, or use "
                    "torchdata's StatefulDataLoader."
                )
            progress = _Progress(Span(**latest["span"]))
        if progress.span is not None:
            span = progress.span
            done = progress.records if records is None else whole_number("records", records, 1, span.count)
            position = span.start + done * span.world_size
            if span.stop is None or (position < span.stop and not (progress.ended and records is None)):
                return state | {"position": position}
            return state | {"position": self.stream._plan.end_of(span)}
        return state | {"position": self.stream.next_span().start}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from there. The number of ranks and of workers may have changed."""
        if not isinstance(state, Mapping) or state.get("order") != self._identity():
            found = state.get("order") if isinstance(state, Mapping) else state
            raise UsageError(
                f"This state is for {found!r:.200}, but the stream has {self._identity()!r}. Open the same "
                "revision, with the same shuffle and seed, and for a windowed shuffle the same shard_size."
            )
        self._progress = None
        if "worker" not in state:
            self.stream._resume_at(whole_number("position", state.get("position"), 0))
            return
        span, worker = Span(**state["span"]), get_worker_info()
        ours = (worker and worker.id, self.stream.rank, self.stream.world_size)
        if ours != (state["worker"], span.rank, span.world_size):
            raise UsageError(
                f"This is the state of worker {state['worker']} of rank {span.rank} of {span.world_size}. "
                "Load it into a StatefulDataLoader with the same rank, world_size and num_workers."
            )
        self._loaded = _Progress(span, state["records"], turn=state["turn"])
        if span.stop is not None:
            self.stream._resume_at(self.stream._plan.end_of(span))

    def _identity(self) -> str:
        return f"revision {self.stream.ref.revision}, {self.stream.order.identity}"

    def _join(self, worker: Any) -> Span:
        """The pass that this worker's fellows have begun, or a new one if it is the first."""
        self._passes_as_worker += 1
        loader = [worker.seed - worker.id, worker.num_workers, self._passes_as_worker]
        with self.stream._passes.changing() as passes:
            for begun in reversed(passes.by_workers):
                if begun["loader"] == loader:
                    if worker.id in begun["workers"]:
                        break
                    begun["workers"].append(worker.id)
                    return Span(**begun["span"])
            span = self.stream._plan.begin(passes)
            begun = {"loader": loader, "workers": [worker.id], "span": dataclasses.asdict(span)}
            passes.by_workers = [*passes.by_workers[-_PASSES_REMEMBERED:], begun]
            return span

    def _read(self, progress: _Progress, worker: int, workers: int) -> Iterator[Any]:
        item = self._batch_size or 1
        turn = item * (_loaders_batch_size() if workers > 1 else 1)
        if workers > 1 and progress.turn not in (None, turn):
            raise UsageError(
                f"This state was saved with batches of {progress.turn} records, but they now have {turn}. To "
                "change that, resume from the dataset's own state_dict(records=...) and not the loader's."
            )
        progress.turn = turn
        if progress.span is None:
            with self.stream._passes.changing() as passes:
                progress.span, passes.by_workers = self.stream._plan.begin(passes), []
        span, stream = progress.span, self.stream
        count = span.count - span.count % item * self._drop_remainder
        step = max(1, stream._records_at_once // item) * item
        while True:
            turns, within = np.divmod(np.arange(progress.records, progress.records + step), turn)
            places = (turns * workers + worker) * turn + within
            if not len(places := places[places < count]):
                break
            selection = stream._select_at(span, places)
            if self._batch_size is None:
                items = selection.records(slice(0, len(places)))
            else:
                items = [
                    selection.batch(slice(low, min(low + item, len(places))))
                    for low in range(0, len(places), item)
                ]
            del selection
            for found in items:
                progress.records += item
                yield found
        progress.ended = True


def _loaders_batch_size() -> int:
    """How many items the DataLoader that is calling `_read` takes from a worker in one turn.

    PyTorch does not tell a dataset. If this finds nothing, every record still comes once, in other batches.
    """
    caller = sys._getframe(1).f_back
    indices = caller.f_locals.get("possibly_batched_index") if caller else None
    return len(indices) if isinstance(indices, list) and indices else 1
