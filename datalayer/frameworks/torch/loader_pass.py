"""One loop over a stream's DataLoader, and the count of the batches that it has handed out."""

import dataclasses
import weakref
from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader

from datalayer.errors import UsageError
from datalayer.frameworks.torch import lightning
from datalayer.frameworks.torch.iterators import batches_of
from datalayer.order.base import Span
from datalayer.streaming.engine import StreamEngine
from datalayer.streaming.passes import Passes
from datalayer.streaming.read_plan import Steps


@dataclasses.dataclass
class LoaderProgress:
    """What a loader remembers from one pass to the next."""

    position: int | None = None
    """Where the batches that were handed out end. None stands for the start of the next pass."""
    was_resumed: bool = False
    passes_begun: int = 0
    current: "weakref.ref[LoaderPass] | None" = None
    """The pass that `position` follows."""
    interrupted: "weakref.ref[LoaderPass] | None" = None
    """An unfinished pass that a later one has replaced as `current`."""

    def current_pass(self) -> "LoaderPass | None":
        return self.current() if self.current else None


class LoaderPass:
    """A pass begins only at its first batch, because Lightning makes iterators and drops them."""

    def __init__(self, loader: DataLoader, stream: StreamEngine, progress: LoaderProgress) -> None:
        self._loader, self._stream, self._progress = loader, stream, progress
        self._batches: Iterator[Any] | None = None
        self._batches_read = self._passes_seen = 0
        self.has_stopped = self._is_replaced = False

    def __iter__(self) -> "LoaderPass":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if self.has_stopped:
            raise StopIteration
        if self._batches is None:
            self._batches = self._begin()
        if self._is_replaced:
            raise UsageError(
                "A second loop over this loader ran inside this one, and has moved the loader's place and "
                "epoch. Make a second stream and loader for the inner loop."
            )
        if self._passes_seen != self._progress.passes_begun:
            self._passes_seen = self._progress.passes_begun
            with self._stream.passes.changing() as passes:
                passes.peeks = 0  # Peeks with a batch between them are not in a row.
        if self.is_at_end:
            self.has_stopped = True
            self._record(self._batches_read)
            raise StopIteration
        if self._loader.persistent_workers and self._number != self._progress.passes_begun:
            raise UsageError(
                "Another loop over this loader has begun, and persistent workers serve one at a time. Make a "
                "second stream and loader for the other loop."
            )
        try:
            batch = next(self._batches)
        except BaseException as error:
            # PyTorch would go on after the batch that failed, and that one would be lost.
            self._batches = iter(_refuse_to_go_on, None)
            if isinstance(error, StopIteration):
                raise UsageError(
                    f"The loader met a StopIteration after {self._batches_read:,} of "
                    f"{self._steps.own_count:,} batches, which would end the pass unnoticed. Look for a "
                    "next() in the collate_fn or worker_init_fn."
                ) from error
            raise
        self._batches_read += 1
        self._record(self._batches_read - self._held_back)
        if self.is_at_end:
            next(self._batches, None)  # Ends the workers.
        return batch

    @property
    def is_at_end(self) -> bool:
        return self._batches is not None and self._batches_read == self._steps.own_count

    def _begin(self) -> Iterator[Any]:
        loader, stream, fetcher = self._loader, self._stream, lightning.fetcher()
        stream.ranks.refuse_default_in_a_group()
        other = self._progress.current_pass()
        is_inside_another = other is not None and not other.has_stopped and fetcher is None
        self._is_inside_another = is_inside_another
        with stream.passes.changing() as passes:
            self._steps, self._mark = self._plan(passes, fetcher), passes.mark
            # In these cases, counting a peek would skip records, or put the ranks in different epochs.
            peeks_matter = passes.resume_at is not None or not stream.epochs or stream.ranks.has_peers
            may_be_a_peek = fetcher is None and (peeks_matter or is_inside_another)
            if may_be_a_peek and (stream.reshuffles or not stream.epochs):
                stream.refuse_a_peek_that_would_count(passes)
            stream.plan.begin(passes, may_be_a_peek)
            self._is_counted, self._is_confirmed = passes.mark != self._mark, False
        self._held_back = lightning.batches_held_back()
        self._progress.passes_begun += 1
        self._number = self._passes_seen = self._progress.passes_begun
        if self._is_counted or not is_inside_another:
            self._become_current()
        return batches_of(loader, self._steps)

    def _become_current(self) -> None:
        """Make the loader's state follow this pass. The one that it followed cannot go on."""
        other = self._progress.current_pass()
        if other is not None and other is not self:
            other._is_replaced = True
            # A pass that gave only one batch is probably a peek whose iterator was kept.
            if self._is_inside_another and other._batches_read > 1 and not other.is_at_end:
                self._progress.interrupted = weakref.ref(other)
        self._progress.current = weakref.ref(self)

    def _plan(self, passes: Passes, fetcher: Any) -> Steps:
        sampler, plan, is_resumed = self._loader.sampler, self._stream.plan, passes.resume_at is not None
        # With limit_train_batches, Lightning ends an epoch in the middle of a pass.
        was_left_early = lightning.begins_an_epoch(fetcher) and plan.next(passes) != plan.whole(passes)
        if was_left_early or not self._progress.was_resumed:
            plan.catch_up(passes, sampler.epoch)
        steps = Steps(self._next_span(passes), sampler.batch_size, sampler.drop_last)
        if self._stream.ranks.has_peers and not steps.is_equal:
            raise _unequal(steps)
        whole = dataclasses.replace(steps, span=plan.whole(passes))
        if is_resumed and not lightning.has_room(fetcher, steps, whole):
            raise StopIteration
        return steps

    def _next_span(self, passes: Passes) -> Span:
        """If a resume leaves fewer records than ranks, they join the start of the following pass."""
        plan, at = self._stream.plan, passes.resume_at
        if at is None or plan.epochs is None or plan.even or self._loader.sampler.drop_last:
            return plan.next(passes)
        end, whole = at + -at % plan.length, plan.whole(passes)
        if not 0 < end - at < plan.world_size:
            return plan.next(passes)
        if whole.stop == end and whole.start < at:
            if passes.fixed_start is not None:  # set_epoch has named the interrupted pass.
                raise StopIteration
            passes.count += 1
            whole = plan.whole(passes)
        return dataclasses.replace(whole, start=at) if whole.start == end else plan.next(passes)

    def _record(self, handed_out: int) -> None:
        stream, is_finished = self._stream, handed_out == self._steps.own_count
        is_whole = self.has_stopped if self._is_inside_another else is_finished
        if not self._is_confirmed and (handed_out > 1 or is_whole):
            with stream.passes.changing() as passes:
                passes.confirm(self._mark)
            self._is_counted = self._is_confirmed = True
            self._become_current()
        if self._progress.current_pass() is not self:
            return
        end = stream.plan_of_all_ranks.end_of(self._steps.span) if is_finished else None
        self._progress.position = self._steps.position(handed_out) if end is None else end
        if self._is_counted and stream.epochs is None:  # The next loop goes on from here.
            with stream.passes.changing() as passes:
                if passes.fixed_start is None:
                    passes.resume_at = self._progress.position


def _refuse_to_go_on() -> None:
    raise UsageError(
        "An earlier batch of this pass failed. To go on with that batch, call "
        "loader.load_state_dict(loader.state_dict()) and begin a new loop."
    )


def _unequal(steps: Steps) -> UsageError:
    span = steps.span
    return UsageError(
        f"This pass has {(span.stop or 0) - span.start:,} records, which do not make equally many batches of "
        f"{steps.batch_size:,} for {span.world_size} ranks, so some would wait for ever. Make the stream "
        "with even=True, which leaves out the odd records. If the ranks never wait for each other, use "
        "stream.to_torch()."
    )
