"""A Stream as a PyTorch IterableDataset.

A DataLoader asks its workers for a batch each in turn. So worker w of N reads batches w, w + N, ... of the
pass, and the loader gives what it would give without workers.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset, get_worker_info

from datalayer.base.arguments import whole_number
from datalayer.base.indices import Indices
from datalayer.errors import UsageError
from datalayer.frameworks.torch import accelerate, lightning, loader_hooks
from datalayer.frameworks.torch.collation import adapt_calling_loader
from datalayer.frameworks.torch.dataset_pass import DatasetPass, confirm_pass_of, latest_pass_of_workers
from datalayer.frameworks.torch.tensors import Batcher
from datalayer.order.base import Span
from datalayer.streaming import state as stream_state
from datalayer.streaming.engine import StreamEngine

# Telling the main process what has been read costs as much as reading many single records.
_RECORDS_PER_REPORT = 32


class TorchDataset(IterableDataset):  # type: ignore[misc]
    """Made by `Stream.to_torch`."""

    def __init__(
        self, stream: StreamEngine, batch_size: int | None, drop_remainder: bool, pad: Any = None
    ) -> None:
        if batch_size is None and pad is not None:
            raise UsageError("to_torch() got pad=, but only batches are padded. Give it a batch_size too.")
        self._batcher = None if batch_size is None else Batcher(stream, pad)
        self.stream = stream
        self.record_schema = stream.schema if batch_size is None and not stream.chain else None
        self._batch_size, self._drop_remainder = batch_size, drop_remainder
        self._progress: DatasetPass | None = None
        self._loaded: DatasetPass | None = None
        self._passes_as_worker = 0
        self._was_resumed = self._is_under_accelerate = self._is_watched = False
        loader_hooks.listen(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_is_watched": loader_hooks.watch_starting_loader()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        loader_hooks.listen(self)

    def __len__(self) -> int:
        if (loop := lightning.fit_loop()) is not None:
            self._follow_lightning(loop)
        records, size = len(self.stream), self._batch_size or 1
        if loop is not None:
            with self.stream.passes.changing() as passes:  # Lightning keeps this length for every epoch.
                records = self.stream.plan.whole(passes).count
        return records // size if self._drop_remainder else -(-records // size)

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        if accelerate.check_wrapped_stream(self.stream):
            self._is_under_accelerate = True
        if not self._is_under_accelerate:
            self.stream.ranks.refuse_default_in_a_group()
        self._progress = progress = self._loaded or DatasetPass(self.stream)
        if worker is None:
            return self._read(progress, 0, 1)
        # At once, so that a worker takes part in the count even if it is never asked for a batch.
        if progress.span is None:
            self._passes_as_worker += 1
            progress.join(worker, self._passes_as_worker, self._is_watched)
        self._loaded = None
        return self._read(progress, worker.id, worker.num_workers)

    def set_epoch(self, epoch: int) -> None:
        """As `Stream.set_epoch`. It reaches persistent workers too."""
        if not accelerate.check_wrapped_stream(self.stream):
            self.stream.set_epoch(epoch)
            return
        # Accelerate calls this by itself, and counts from 0 even after a resume.
        self._is_under_accelerate = True
        self.stream.catch_up(epoch)

    def state_dict(self, records: int | None = None) -> dict[str, Any]:
        """Where to go on after this rank has trained on this many `records` of the latest pass.

        Without workers, or under torchdata's StatefulDataLoader, they are counted for you.
        """
        if records is not None and whole_number("records", records, 0) == 0:
            raise UsageError(
                "records is 0, which may mean the latest pass or one that workers are about to begin. Take "
                "the state after a batch, or between passes with all the records of the last one."
            )
        if self._is_under_accelerate:
            accelerate.check_count_is_known(self.stream, records)
        state = stream_state.description(self.stream)
        progress, worker = self._progress or self._loaded or DatasetPass(self.stream), get_worker_info()
        if worker is not None and progress.span is not None:
            return state | {
                "worker": worker.id,
                "span": dataclasses.asdict(progress.span),
                "records": progress.records,
                "turn": progress.turn,
            }
        if (latest := latest_pass_of_workers(self.stream)) is not None:
            if records is None:
                raise UsageError(
                    "A DataLoader's workers read ahead, so state_dict() cannot tell what was trained on. "
                    "Pass records=, the number that this rank has trained on in this pass, or use "
                    "stream.to_torch_loader(), which counts for you."
                )
            progress = latest
        return state | {"position": progress.position(records)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from there. The number of ranks and of workers may have changed."""
        self._progress, self._was_resumed = None, True
        if not (isinstance(state, Mapping) and "worker" in state):
            self.stream.resume_at(stream_state.position_in(state, self.stream))
            return
        stream_state.check_fits(state, self.stream)
        span, worker = Span(**state["span"]), get_worker_info()
        ours = (worker and worker.id, self.stream.rank, self.stream.world_size)
        if ours != (state["worker"], span.rank, span.world_size):
            raise UsageError(
                f"This is the state of worker {state['worker']} of rank {span.rank} of {span.world_size}. "
                "Load it into a StatefulDataLoader with the same rank, world_size and num_workers."
            )
        self._loaded = DatasetPass(self.stream, span, state["records"], turn=state["turn"])
        if span.stop is not None:
            self.stream.resume_at(self.stream.plan.end_of(span))

    def _follow_lightning(self, loop: Any) -> None:
        if not (self._was_resumed or self.stream.start or lightning.restores_loaders(loop)):
            lightning.refuse_resume_in_mid_epoch(loop)
            self.stream.catch_up(lightning.next_epoch(loop))

    def confirm_pass(self, worker_pids: list[int]) -> None:
        confirm_pass_of(self.stream, worker_pids)

    def _read(self, progress: DatasetPass, worker: int, workers: int) -> Iterator[Any]:
        if self.stream.chain is None:
            adapt_calling_loader(self.stream.schema, self.stream.source.schema)
        item = self._batch_size or 1
        turn = item * loader_hooks.loaders_batch_size()
        if workers > 1 and progress.turn not in (None, turn):
            raise UsageError(
                f"This state was saved with batches of {progress.turn} records, but they now have {turn}. To "
                "change that, resume from the dataset's own state_dict(records=...) and not the loader's."
            )
        progress.turn = turn
        if progress.span is None:
            with self.stream.passes.changing() as passes:
                progress.span, passes.by_workers = progress.begin(passes, self._is_watched), []
        span, stream = progress.span, self.stream
        count = span.count - span.count % item * self._drop_remainder
        step = item if stream.chain else max(1, stream.records_at_once // item) * item

        def each_read() -> Iterator[Indices]:
            for first in itertools.count(progress.records, step):
                turns, within = np.divmod(np.arange(first, first + step), turn)
                places = (turns * workers + worker) * turn + within
                if not len(places := places[places < count]):
                    return
                yield places

        reported = 0
        for selection in stream.read(span, each_read()):
            if self._batcher is None:
                items = selection.records(slice(0, selection.count))
            else:
                bounds = [*range(0, selection.count, item), selection.count]
                items = [tree.build(fields) for tree, fields in self._batcher(selection, bounds)]
            del selection
            for found in items:
                if progress.loader is not None and progress.records >= reported:
                    reported = progress.records + (turn if turn > 1 else _RECORDS_PER_REPORT)
                    progress.report(worker, reported)
                progress.records += item
                if count <= turn or (progress.records > turn and progress.loader is None):
                    progress.confirm()
                yield found
        progress.ended = True
        if not count:
            progress.confirm()
