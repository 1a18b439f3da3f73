"""A Stream as a PyTorch DataLoader.

The main process plans each pass, asks the workers for its batches one by one, and counts what it hands out.
"""

import inspect
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.data import DataLoader, DistributedSampler

from datalayer.errors import DataLayerError, UsageError
from datalayer.frameworks.torch import lightning as torch_lightning
from datalayer.frameworks.torch.accelerate import AcceleratedLoader
from datalayer.frameworks.torch.loader_pass import LoaderPass
from datalayer.frameworks.torch.tensors import Batches, Request, as_it_is
from datalayer.streaming import state as stream_state
from datalayer.streaming.engine import StreamEngine
from datalayer.streaming.read_plan import Steps

_USE_A_SAMPLER = "Choose records with ref.subset() or datalayer.mix(), or give your sampler DataLoader(ref)."
_REFUSED = {
    "shuffle": "Leave it out, and make the stream with ref.stream(shuffle={given}).",
    "sampler": _USE_A_SAMPLER,
    "batch_sampler": _USE_A_SAMPLER,
}


def make_loader(stream: StreamEngine, batch_size: int, options: dict[str, Any]) -> "StreamLoader":
    known = set(inspect.signature(DataLoader.__init__).parameters) - {"self", "dataset"}
    if unknown := sorted(set(options) - known):
        usable = ", ".join(sorted(known - set(_REFUSED) - {"batch_size", "in_order"}))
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
    return StreamLoader(
        dataset=Batches(stream, as_records=collate_fn is not None),
        sampler=StepSampler(stream, batch_size, bool(options.pop("drop_last", False))),
        collate_fn=collate_fn or as_it_is,
        **options,
    )


class StepSampler(DistributedSampler):  # type: ignore[misc]
    """Asks for the batches of a pass. Lightning leaves a DistributedSampler alone, and tells it the epoch."""

    def __init__(self, stream: StreamEngine, batch_size: int, drop_last: bool) -> None:
        self.stream, self.batch_size, self.drop_last = stream, batch_size, drop_last
        self.epoch = 0
        self.steps: Steps | None = None
        """The pass that is being begun."""

    def __iter__(self) -> Iterator[Request]:
        steps = self.steps
        if steps is None:
            raise UsageError(
                "Something has rebuilt the loader of to_torch_loader() from its parts, which loses its "
                "place. Iterate over the loader itself, or give that library stream.to_torch()."
            )
        return (Request(steps, step) for step in range(steps.own_count))

    def __len__(self) -> int:
        if self.stream.epochs is None:
            raise UsageError("A stream with epochs=None is endless, so its loader has no length.")
        with self.stream.passes.changing() as passes:
            return Steps(self.stream.plan.whole(passes), self.batch_size, self.drop_last).own_count

    def set_epoch(self, epoch: int) -> None:
        """A loader that is behind this epoch catches up, unless a state has told it its place."""
        self.epoch = epoch


class StreamLoader(AcceleratedLoader, DataLoader):  # type: ignore[misc]
    """Made by `Stream.to_torch_loader`. Its length is that of a whole pass, after a resume too."""

    def __init__(self, dataset: Batches, sampler: StepSampler, **options: Any) -> None:
        # Lightning makes a copy for predicting, from the attributes.
        super().__init__(dataset, sampler=sampler, **options | {"batch_size": None, "drop_last": False})
        for name in ("batch_size", "drop_last"):  # For those who ask. PyTorch must not batch again.
            object.__setattr__(self, name, getattr(sampler, name))
        self.stream = dataset.stream
        self._position: int | None = None
        """Where the batches that were handed out end. None stands for the start of the next pass."""
        self._was_resumed = False
        self._current: weakref.ref[LoaderPass] | None = None
        """The pass that `_position` follows."""
        self._passes_begun = 0
        self._left_open: weakref.ref[LoaderPass] | None = None
        """An unfinished pass whose place a later one has taken."""

    def __iter__(self) -> Iterator[Any]:
        return self._for_accelerate(LoaderPass(self))

    def __len__(self) -> int:
        if (loop := torch_lightning.fit_loop()) is not None:  # It asks before it makes an iterator.
            self._follow_lightning(loop)
        return len(self.sampler)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_current": None, "_left_open": None, "_iterator": None, "_accelerator": None}

    def set_epoch(self, epoch: int) -> None:
        """As `Stream.set_epoch`."""
        self.stream.set_epoch(epoch)
        self._position = None

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was handed out, as JSON. It is the same on all ranks."""
        current = self._current() if self._current else None
        if self._left_open and self._left_open() and (current is None or current.has_stopped):
            raise UsageError(
                "A second loop over this loader ran while an earlier one was unfinished, so state_dict() "
                "cannot tell which of them is the training loop. Make a second stream and loader for the "
                "inner loop. If you are done with the earlier loop, delete its iterator."
            )
        position = self.stream.next_position() if self._position is None else self._position
        return stream_state.state_at(self.stream, position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from there, with any number of ranks and workers and any batch size."""
        position = stream_state.position_in(state, self.stream)
        self.stream.resume_at(position)
        self._position, self._current, self._was_resumed = position, None, True
        self._left_open = None

    def _follow_lightning(self, loop: Any) -> None:
        """After an epoch's end, Lightning tells only the number of the next, which may not be the place."""
        state, is_endless = torch_lightning.unloaded_state(loop, self), self.stream.epochs is None
        if state is None or not (is_endless or torch_lightning.was_in_mid_epoch(loop)):
            return
        try:
            self.load_state_dict(state)
        except UsageError as error:  # A TypeError, which Lightning would take for having no length.
            raise DataLayerError(str(error)) from None
        plan = self.stream.plan_of_all_ranks
        with self.stream.passes.changing() as passes:
            if not is_endless and plan.next(passes) != plan.whole(passes):
                raise torch_lightning.would_skip_the_rest(loop)
