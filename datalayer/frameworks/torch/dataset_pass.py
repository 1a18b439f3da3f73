"""One pass over a stream's IterableDataset in one process, and what a DataLoader's workers share of it."""

import dataclasses
import os
from dataclasses import dataclass
from typing import Any

from datalayer.errors import UsageError
from datalayer.frameworks.torch import loader_hooks
from datalayer.order.base import Span
from datalayer.streaming.engine import StreamEngine
from datalayer.streaming.passes import Passes

_PASSES_REMEMBERED = 8


@dataclass
class DatasetPass:
    """Without a span, it has not been read from yet."""

    stream: StreamEngine
    span: Span | None = None
    records: int = 0
    ended: bool = False
    turn: int | None = None
    """How many records a worker gives before the next one does."""
    mark: list[int | None] | None = None
    """Set until the pass is known to be more than a peek."""
    loader: list[int] | None = None
    """In a worker, which pass of which DataLoader this is."""

    def begin(self, passes: Passes, is_watched: bool) -> Span:
        """`is_watched` says that the loader which spawned this worker will tell a peek from a pass."""
        self.mark, stream = passes.mark, self.stream
        can_tell = self.loader is None or is_watched or loader_hooks.is_forked_by_watched_loader
        may_be_a_peek = can_tell and (passes.resume_at is not None or stream.ranks.has_peers)
        if may_be_a_peek and stream.reshuffles:
            stream.refuse_a_peek_that_would_count(passes)
        self.span = stream.plan.begin(passes, may_be_a_peek)
        return self.span

    def join(self, worker: Any, number: int, is_watched: bool) -> None:
        """Join the pass that the loader's other workers have begun, or begin one if this is the first."""
        self.loader = [worker.seed - worker.id, worker.num_workers, number]
        with self.stream.passes.changing() as passes:
            for begun in reversed(passes.by_workers):
                if begun["loader"] == self.loader:
                    if worker.id in begun["workers"]:
                        break
                    begun["workers"].append(worker.id)
                    self.span, self.mark = Span(**begun["span"]), begun["mark"]
                    return
            span = dataclasses.asdict(self.begin(passes, is_watched))
            begun = {
                "loader": self.loader,
                "workers": [worker.id],
                "span": span,
                "mark": self.mark,
                "read": {},
                "pid": os.getpid(),
            }
            passes.by_workers = [*passes.by_workers[-_PASSES_REMEMBERED:], begun]

    def report(self, worker: int, records: int) -> None:
        """Tell the main process that a worker has given at most this many records."""
        with self.stream.passes.changing() as passes:
            for begun in reversed(passes.by_workers):
                if begun["loader"] == self.loader:
                    begun["read"][str(worker)] = records
                    break

    def confirm(self) -> None:
        if self.mark is not None:
            with self.stream.passes.changing() as passes:
                passes.confirm(self.mark)
            self.mark = None

    def position(self, records: int | None) -> int:
        """Where to go on after this rank has trained on so many `records`, or on all that were read."""
        if (span := self.span) is None:
            return self.stream.next_position()
        read = min(self.records, span.count)
        done = read if records is None else int(records)
        if done > read:
            raise UsageError(
                f"records is {done:,}, but only {read:,} have been read in this pass, which began at "
                f"position {span.start:,}. Count from the start of the pass, or from the resume if that "
                "came later. Or use stream.to_torch_loader(), which counts for you."
            )
        position = span.start + done * span.world_size
        if span.stop is None or (position < span.stop and not (self.ended and records is None)):
            return position
        return self.stream.plan_of_all_ranks.end_of(span)


def latest_pass_of_workers(stream: StreamEngine) -> DatasetPass | None:
    """As far as the workers have reported it."""
    with stream.passes.changing() as passes:
        latest = passes.by_workers[-1] if passes.by_workers else None
    return (
        None if latest is None else DatasetPass(stream, Span(**latest["span"]), sum(latest["read"].values()))
    )


def confirm_pass_of(stream: StreamEngine, worker_pids: list[int]) -> None:
    with stream.passes.changing() as passes:
        if own := [begun for begun in passes.by_workers if begun["pid"] in worker_pids]:
            passes.confirm(own[-1]["mark"])
