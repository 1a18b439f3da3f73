"""A Stream as a PyTorch DataLoader.

The main process plans each pass, asks the workers for its batches, and counts what it hands out.
"""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch.utils.data import DataLoader, DistributedSampler

from datalayer.errors import DataLayerError, UsageError
from datalayer.frameworks.torch import lightning
from datalayer.frameworks.torch.accelerate import AcceleratedLoader
from datalayer.frameworks.torch.batches import LoaderDataset, Request
from datalayer.frameworks.torch.loader_pass import LoaderPass, LoaderProgress
from datalayer.frameworks.torch.tensors import unchanged
from datalayer.streaming import state as stream_state
from datalayer.streaming.engine import StreamEngine
from datalayer.streaming.read_plan import Steps

_USE_A_SAMPLER = "Choose records with ref.subset() or datalayer.mix(), or give your sampler DataLoader(ref)."
_REFUSED = {
    "shuffle": "Leave it out, and make the stream with ref.stream(shuffle={given}).",
    "sampler": _USE_A_SAMPLER,
    "batch_sampler": _USE_A_SAMPLER,
}


def make_loader(stream: StreamEngine, batch_size: int, pad: Any, options: dict[str, Any]) -> "StreamLoader":
    known = set(inspect.signature(DataLoader.__init__).parameters) - {"self", "dataset"}
    if unknown := sorted(set(options) - known):
        usable = ", ".join(sorted(known - set(_REFUSED) - {"batch_size", "in_order"} | {"pad"}))
        raise UsageError(f"to_torch_loader() has no option {unknown[0]}. It takes {usable}.")
    for name, remedy in _REFUSED.items():
        given = options.pop(name, None)
        if given is not None and (given is not False or stream.shuffle):
            remedy = remedy.format(given=given)
            raise UsageError(f"to_torch_loader() got {name}=, but the stream decides the order. {remedy}")
    if not options.get("in_order", True):
        raise UsageError(
            "to_torch_loader() got in_order=False, but a state could then not tell which batches were "
            "handed out. Leave it out, and raise prefetch_factor to even out slow batches."
        )
    collate_fn = options.pop("collate_fn", None)
    if collate_fn is not None and pad is not None:
        raise UsageError(
            "to_torch_loader() got pad= and collate_fn=, but a collate_fn makes the batch itself, from a "
            "list of records. Pad there, or leave it out and change the records with stream.map()."
        )
    return StreamLoader(
        dataset=LoaderDataset(stream, as_records=collate_fn is not None, pad=pad),
        sampler=StepSampler(stream, batch_size, bool(options.pop("drop_last", False))),
        collate_fn=collate_fn or unchanged,
        **options,
    )


class StepSampler(DistributedSampler):  # type: ignore[misc]
    """Asks for the batches of a pass. Lightning leaves a DistributedSampler alone, and tells it the epoch."""

    def __init__(self, stream: StreamEngine, batch_size: int, drop_last: bool) -> None:
        self.stream, self.batch_size, self.drop_last = stream, batch_size, drop_last
        self.epoch = 0
        self.requests: Callable[[], Iterator[Request]] | None = None
        """Gives those of the pass that is being begun."""

    def __iter__(self) -> Iterator[Request]:
        if self.requests is None:
            raise UsageError(
                "Something has rebuilt the loader of to_torch_loader() from its parts, which loses its "
                "place. Iterate over the loader itself, or give that library stream.to_torch()."
            )
        return self.requests()

    def __len__(self) -> int:
        if self.stream.epochs is None:
            raise UsageError("A stream with epochs=None is endless, so its loader has no length.")
        with self.stream.passes.changing() as passes:
            return Steps(self.stream.plan.whole(passes), self.batch_size, self.drop_last).own_count

    def set_epoch(self, epoch: int) -> None:
        """A loader that is behind this epoch skips ahead to it, unless it has loaded a state."""
        self.epoch = epoch


class StreamLoader(AcceleratedLoader, DataLoader):  # type: ignore[misc]
    """Made by `Stream.to_torch_loader`. Its length is that of a whole pass, after a resume too."""

    def __init__(self, dataset: LoaderDataset, sampler: StepSampler, **options: Any) -> None:
        # Lightning makes a copy for predicting, from the attributes.
        super().__init__(dataset, sampler=sampler, **options | {"batch_size": None, "drop_last": False})
        for name in ("batch_size", "drop_last"):  # Set afterwards, so that PyTorch does not batch again.
            object.__setattr__(self, name, getattr(sampler, name))
        self.stream = dataset.stream
        self._progress = LoaderProgress()

    def __iter__(self) -> Iterator[Any]:
        return self._for_accelerate(LoaderPass(self, self.stream, self._progress))

    def __len__(self) -> int:
        if (loop := lightning.fit_loop()) is not None:  # It asks before it makes an iterator.
            self._follow_lightning(loop)
        return len(self.sampler)

    def __getstate__(self) -> dict[str, Any]:
        progress = dataclasses.replace(self._progress, current=None, interrupted=None)
        return vars(self) | {"_progress": progress, "_iterator": None, "_accelerator": None}

    def set_epoch(self, epoch: int) -> None:
        """As `Stream.set_epoch`."""
        self.stream.set_epoch(epoch)
        self._progress.position = None

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was handed out, as JSON. It is the same on all ranks."""
        progress, current = self._progress, self._progress.current_pass()
        if progress.interrupted and progress.interrupted() and (current is None or current.has_stopped):
            raise UsageError(
                "A second loop over this loader ran while an earlier one was unfinished, so state_dict() "
                "cannot tell which of them is the training loop. Make a second stream and loader for the "
                "inner loop. If you are done with the earlier loop, delete its iterator."
            )
        position = self.stream.next_position() if progress.position is None else progress.position
        return stream_state.state_at(self.stream, position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from there, with any number of ranks and workers and any batch size."""
        position = stream_state.position_in(state, self.stream)
        self.stream.resume_at(position)
        self._progress.position, self._progress.was_resumed = position, True
        self._progress.current = self._progress.interrupted = None

    def _follow_lightning(self, loop: Any) -> None:
        """Load the state that Lightning ignores when it resumes with a new epoch, if it is needed."""
        state, is_endless = lightning.unloaded_state(loop, self), self.stream.epochs is None
        if state is None or not (is_endless or lightning.was_in_mid_epoch(loop)):
            return
        try:
            self.load_state_dict(state)
        except UsageError as error:  # A TypeError, which Lightning would take for having no length.
            raise DataLayerError(str(error)) from None
        plan = self.stream.plan_of_all_ranks
        with self.stream.passes.changing() as passes:
            if not is_endless and plan.next(passes) != plan.whole(passes):
                raise lightning.would_skip_the_rest(loop)
